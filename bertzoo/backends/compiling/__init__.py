"""Turning a model's methods into fast functions."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor, for_this_backend
from bertzoo.backends.distribution import distribution

Function = Callable[[dict[str, Tensor]], Any]
CachedStep = Callable[[dict[str, Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]
StartDecoding = Callable[[list[Tensor]], Function]  # from an empty KV cache to a step's function


class Compiler:
    compiles = True  # whether a new input shape costs a compilation

    @property
    def compiles_training(self) -> bool:
        return self.compiles

    def inference(self, model: keras.Model, function: Function) -> Function:
        """A fast form of `function`, which reads the weights that `model` had at `refresh`."""
        raise NotImplementedError

    def refresh(self, function: Function) -> None:
        """Called as each job starts, since the weights may have changed."""

    def decoding(self, model: keras.Model, function: CachedStep) -> StartDecoding:
        """A fast form of `function`, for one run over fixed weights. It keeps the cache itself."""
        raise NotImplementedError

    def fetch(self, outputs: Tensor, rows: int | None = None) -> Callable[[], np.ndarray]:
        """Start to copy the first `rows` to the host. The result waits for them."""
        if rows and distribution.accelerators():  # a slice of each new size would be compiled
            outputs = outputs[: 1 << (rows - 1).bit_length()]
        return lambda: ops.convert_to_numpy(outputs)[:rows]

    def prepare_to_fit(self, model: keras.Model) -> None:
        """Called once the model and its optimizer are built."""

    def as_inputs(self, *numbers: float) -> Sequence[Any]:
        """Numbers that differ from run to run, in a form that needs no new compilation."""
        return numbers


compiler = for_this_backend(Compiler)
