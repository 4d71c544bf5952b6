"""Compiling with `tf.function` and XLA."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from bertzoo.backends import Tensor
from bertzoo.backends import compiling as plain
from bertzoo.backends.compiling import xla_programs
from bertzoo.backends.distribution import distribution

_USUAL_WIDTH = 512  # attention splits a wider row into blocks, for which it must know the width


class Compiler(plain.Compiler):
    @property
    def compiles_training(self) -> bool:
        return distribution.replicas().count == 1  # Keras has no XLA across replicas

    def inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        # One trace serves every shape, and XLA then compiles for each. Long rows are the exception.
        usual = xla_programs.compiled(function, specs=_any_size)
        long = xla_programs.compiled(function)

        def run(inputs: dict[str, Any]) -> Any:
            is_long = "token_ids" in inputs and inputs["token_ids"].shape[-1] > _USUAL_WIDTH
            return long(keras.tree.map_structure(tf.constant, inputs)) if is_long else usual(inputs)

        return run

    def decoding(self, model: keras.Model, function: plain.CachedStep) -> plain.StartDecoding:
        @xla_programs.compiled
        def step(inputs: dict[str, Tensor], cache: list[tf.Variable]) -> Tensor:
            outputs, written = function(inputs, [each.read_value() for each in cache])
            for variable, value in zip(cache, written, strict=True):
                variable.assign(value)  # XLA writes a variable in place, but not a tensor
            return outputs

        def start(cache: list[Tensor]) -> plain.Function:
            variables = list(map(tf.Variable, cache))
            return lambda inputs: step(inputs, variables)

        return start

    def as_inputs(self, *numbers: float) -> Sequence[Any]:
        if not self.compiles_training:
            return numbers
        return [tf.Variable(float(number), trainable=False) for number in numbers]

    def prepare_to_fit(self, model: keras.Model) -> None:
        if self.compiles_training and model.jit_compile and not model.train_function:
            # As Keras's own, which would leave one more program in memory for each `fit`.
            strategy = model.distribute_strategy
            step = xla_programs.compiled(
                lambda data: strategy.run(model.train_step, (data,)),
                reduce_retracing=model.max_length <= _USUAL_WIDTH,
            )
            model.train_function = lambda batches: step(next(batches))


def _any_size(inputs: dict[str, Any]) -> dict[str, tf.TensorSpec]:
    """Ids may come in any shape. Vectors and rows of bytes keep their width."""
    return {
        name: tf.TensorSpec(
            [None] * (array.ndim - 1) + [None if array.dtype.kind in "ib" else array.shape[-1]],
            array.dtype,
        )
        for name, array in inputs.items()
    }
