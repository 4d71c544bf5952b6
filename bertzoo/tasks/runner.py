"""Inference: pack the sequences, run a compiled function, and put the results back in order."""

from collections.abc import Hashable, Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import backend, hardware
from bertzoo.backends.plain import Decoder, Function
from bertzoo.notices import progress_bar
from bertzoo.text.packing import Placement, pack
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.shapes import plan_inference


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

    def compiled(self, method: str, **options: Any) -> Function:
        key = (method, *options.items())
        if key not in self._compiled:
            function = getattr(self.model, method)
            self._compiled[key] = backend().compile_inference(
                self.model, lambda inputs: function(inputs, **options)
            )
        return self._compiled[key]

    def decoder(self, method: str) -> Decoder:
        """For a method that takes a cache too, and returns it."""
        if method not in self._compiled:
            self._compiled[method] = backend().compile_decoder(
                self.model, getattr(self.model, method)
            )
        return self._compiled[method]

    def per_sequence(
        self, method: str, sequences: Sequences, *shape: int, **options: Any
    ) -> np.ndarray:
        """(sequences, *shape), from a method that returns one row a slot. Repeats run once."""
        distinct, copy_of = sequences.distinct()
        results = np.empty((len(distinct), *shape), np.float32)
        if (bar := options.get("bar")) is not None:
            bar.update(len(sequences) - len(distinct))
        for placement, outputs in self.batches(method, distinct, **options):
            results[placement.members] = outputs[: len(placement.members)]
        return check_finite(results)[copy_of]

    def per_token(
        self,
        method: str,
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
        method: str,
        sequences: Sequences,
        budget: int | None = None,
        bar: Any = None,
        **options: Any,
    ) -> Iterator[tuple[Placement, np.ndarray]]:
        """`bar` is that of a longer job, if this is a part of one."""
        function = self.compiled(method, **options)
        # A sequence counts as two tokens at least, so half as many slots as tokens are enough.
        lengths = np.maximum(sequences.lengths, 2)
        budget = budget or hardware.tokens_per_batch()
        narrowest = hardware.narrowest_row(int(lengths.sum()))
        placements = plan_inference(lengths, budget, narrowest, backend().compiles)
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
