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
from bertzoo.text.packing import Placement, Shape, pack
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.shapes import inference_shapes, plan_inference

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
        self._packed: dict[Function, Sequences] | None = None  # see `keep_to_few_shapes`

    def compiled(self, method: Method, **options: Any) -> Function:
        if (key := (method, *options.items())) not in self._compiled:
            self._compiled[key] = compiler.inference(self.model, lambda x: method(x, **options))
        compiler.refresh(self._compiled[key])
        return self._compiled[key]

    def keep_to_few_shapes(self) -> None:
        """From now on, every job uses those of a small one, and `warm_up` knows its method."""
        self._packed = {}

    def warm_up(self) -> None:
        """Compile each of those methods for every shape, so that no later job has to."""
        budget, narrowest = hardware.inference_batch(0)
        shapes = inference_shapes(budget, narrowest, self.model.max_length)
        for function, sample in (self._packed or {}).items():
            for shape in shapes if hardware.prefers_few_shapes() else [Shape(2, 32)]:
                inputs = pack(Placement(shape, *np.zeros((2, 1), int)), sample, shape.size // 2)
                for _ in range(1 if compiler.compiles else 2):  # the second call is recorded
                    compiler.fetch(function(inputs))()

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
        results = np.empty((len(distinct), *shape), np.float32)
        results[distinct.lengths == 0] = absent
        if (bar := options.get("bar")) is not None:
            bar.update(len(sequences) - len(distinct))
        for placement, outputs in self.batches(method, distinct, by_slot=True, **options):
            results[placement.members] = check_finite(outputs)
        return results if len(distinct) == len(sequences) else results[copy_of]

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
        by_slot: bool = False,
        **options: Any,
    ) -> Iterator[tuple[Placement, np.ndarray]]:
        """`bar` is that of a longer job, if this is a part of one. `by_slot` drops empty slots."""
        function = self.compiled(method, **options)
        # A sequence counts as two tokens at least, so half as many slots as tokens are enough.
        lengths = np.where(sequences.lengths == 1, 2, sequences.lengths)
        is_fixed = self._packed is not None
        usual, narrowest = hardware.inference_batch(0 if is_fixed else int(lengths.sum()))
        if self._packed is not None and len(sequences) and function not in self._packed:
            self._packed[function] = sequences.take_tokens(np.arange(1), np.ones(1, int))
        few = hardware.prefers_few_shapes()
        placements = plan_inference(lengths, budget or usual, narrowest, few)
        running: list[tuple[Placement, Any]] = []
        with progress_bar(len(sequences), "text") if bar is None else nullcontext(bar) as bar:
            for placement in placements:
                size, count = placement.shape.size, len(placement.members)
                # A head's work grows with the slots.
                slots = size // 8 if count <= size // 8 and not is_fixed else size // 2
                outputs = function(pack(placement, sequences, slots if few else count))
                # Start this batch before waiting for the one before, so the device never idles.
                running.append((placement, compiler.fetch(outputs, count if by_slot else None)))
                while len(running) > (placement is not placements[-1]):
                    finished, fetched = running.pop(0)
                    yield finished, fetched()
                    bar.update(len(finished.members))
