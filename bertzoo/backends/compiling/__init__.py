"""Turning a model's methods into fast functions. By default they run as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor, for_this_backend

Function = Callable[[dict[str, Tensor]], Any]
CachedStep = Callable[[dict[str, Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]
StartDecoding = Callable[[list[Tensor]], Function]  # from an empty KV cache to a step's function


class Compiler:
    compiles = True  # whether a new input shape costs a compilation

    @property
    def compiles_training(self) -> bool:
        return self.compiles

    def inference(self, model: keras.Model, function: Function) -> Function:
        """A fast form of `function`, which reads the weights that `model` has at each call."""
        return lambda inputs: function({k: ops.convert_to_tensor(v) for k, v in inputs.items()})

    def decoding(self, model: keras.Model, function: CachedStep) -> StartDecoding:
        """A fast form of `function`, for one run over fixed weights. It keeps the cache itself."""

        def start(cache: list[Tensor]) -> Function:
            def step(inputs: dict[str, Tensor]) -> Tensor:
                outputs, cache[:] = function(inputs, cache)
                return outputs

            return self.inference(model, step)

        return start

    def prepare_to_fit(self, model: keras.Model) -> None:
        """Called once the model and its optimizer are built."""

    def as_inputs(self, *numbers: float) -> Sequence[Any]:
        """Numbers that differ from run to run, in a form that needs no new compilation."""
        return numbers


compiler = for_this_backend(Compiler)
