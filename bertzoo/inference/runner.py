"""Inference: pack the sequences, run a compiled function, and put the results back in order."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import hardware
from bertzoo.backends.compiling import CachedStep, Function, StartDecoding, compiler
from bertzoo.notices import progress_bar
from bertzoo.text.packing import Placement, pack
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.shapes import plan_inference

Method = Callable[..., Any]  # a model or one of its methods, which takes a dict of tensors


def check_finite(outputs: np.ndarray) -> np.ndarray:
    """The outputs, unless an answer made from them would be NaN or arbitrary."""
    if not np.isfinite(outputs).all():
        raise FloatingPointError(
            "The model's outputs are not finite. If its training diverged, load it again and lower "
            "the learning rate. If it runs in float16, use bfloat16 or float32."
        )
    return outputs


class Runner:
    """Runs a model's methods. `options` are fixed arguments, compiled in."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self._compiled: dict[Hashable, Any] = {}

    def compiled(self, method: Method, **options: Any) -> Function:
        if (key := (method, *options.items())) not in self._compiled:
            self._compiled[key] = compiler.inference(self.model, lambda x: method(x, **options))
        return self._compiled[key]

    def decoder(self, method: CachedStep) -> StartDecoding:
        """For a method that takes a KV cache too, and returns it."""
        if method not in self._compiled:
            self._compiled[method] = compiler.decoding(self.model, method)
        return self._compiled[method]

    def outputs(self, batches: Any, count: int) -> Iterator[tuple[Any, Any, Any]]:
        """The targets, logits and weights of the first `count` training batches, one by one."""
        with progress_bar(count, "batch") as bar:
            for step in range(count):
                inputs, targets, weights = batches.share(step, 0)
                logits = self.compiled(self.model)(inputs)
                yield targets, keras.tree.map_structure(ops.convert_to_numpy, logits), weights
                bar.update()

    def per_sequence(
        self, method: Method, sequences: Sequences, *shape: int, absent: Any = 0, **options: Any
    ) -> np.ndarray:
        """(sequences, *shape), from a method that returns one row a slot.

        Duplicates run once. An empty sequence only fills up a group: its result is `absent`.
        """
        distinct, copy_of = sequences.distinct()
        results = np.full((len(distinct), *shape), absent, np.float32)
        if (bar := options.get("bar")) is not None:
            bar.update(len(sequences) - len(distinct))
        for placement, outputs in self.batches(method, distinct, **options):
            results[placement.members] = outputs[: len(placement.members)]
        return check_finite(results)[copy_of]

    def per_token(
        self,
        method: Method,
        sequences: Sequences,
        *shape: int,
        wanted: np.ndarray | None = None,
        **options: Any,
    ) -> np.ndarray:
        """(tokens, *shape), from a method that returns (B, L, *shape). `wanted` masks tokens."""
        wanted = np.ones(len(sequences.token_ids), bool) if wanted is None else wanted
        result_rows = np.cumsum(wanted) - 1
        results = np.empty((wanted.sum(), *shape), np.float32)
        for placement, outputs in self.batches(method, sequences, **options):
            tokens = sequences.tokens_of(placement.members)
            places = spans(placement.starts, sequences.lengths[placement.members])
            keep = wanted[tokens]
            results[result_rows[tokens[keep]]] = outputs.reshape(-1, *shape)[places[keep]]
        return check_finite(results)

    def batches(
        self,
        method: Method,
        sequences: Sequences,
        budget: int | None = None,
        bar: Any = None,
        **options: Any,
    ) -> Iterator[tuple[Placement, np.ndarray]]:
        """`bar` is that of a longer job, if this is a part of one."""
        function = self.compiled(method, **options)
        # A sequence counts as two tokens at least, so half as many slots as tokens are enough.
        lengths = np.where(sequences.lengths == 1, 2, sequences.lengths)
        usual, narrowest = hardware.inference_batch(int(lengths.sum()))
        placements = plan_inference(lengths, budget or usual, narrowest, compiler.compiles)
        running: list[tuple[Placement, Any]] = []
        with progress_bar(len(sequences), "text") if bar is None else nullcontext(bar) as bar:
            for placement in placements:
                size = placement.shape.size  # a head's work grows with the slots
                slots = size // 8 if len(placement.members) <= size // 8 else size // 2
                inputs = pack(placement, sequences, slots)
                # Start this batch before waiting for the one before, so the device never idles.
                running.append((placement, function(inputs)))
                while len(running) > (placement is not placements[-1]):
                    finished, outputs = running.pop(0)
                    yield finished, ops.convert_to_numpy(outputs)
                    bar.update(len(finished.members))
