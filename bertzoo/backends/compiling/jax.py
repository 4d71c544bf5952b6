"""Compiling with `jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import keras

from bertzoo.backends import Tensor
from bertzoo.backends import compiling as plain
from bertzoo.backends.kernels.jax import is_lone_row
from bertzoo.backends.kernels.prepared import prepared


class Compiler(plain.Compiler):
    def inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        weights, read = model.weights, _weight_reader(model)

        @jax.jit
        def pure(values: list[Tensor], inputs: dict[str, Tensor]) -> Any:
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return function(inputs)

        return lambda inputs: pure(read(), inputs)

    def decoding(self, model: keras.Model, function: plain.CachedStep) -> plain.StartDecoding:
        weights, read = model.weights, _weight_reader(model)

        @functools.partial(jax.jit, donate_argnums=2)  # so the cache is written in place
        def pure(values: list[Tensor], inputs: dict[str, Tensor], cache: list[Tensor]) -> Any:
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return function(inputs, cache)

        def start(cache: list[Tensor]) -> plain.Function:
            def step(inputs: dict[str, Any]) -> Tensor:
                values = read(cast=not is_lone_row(inputs["token_ids"].size))
                outputs, cache[:] = pure(values, inputs, cache)
                return outputs

            return step

        return start


def _weight_reader(model: keras.Model) -> Callable[..., list[Tensor]]:
    """The weights' current values. With `cast`, the large ones are in the compute dtype."""
    weights, dtype = model.weights, model.compute_dtype
    large = {id(each.kernel) for each in model.backbone.projections() if dtype != "float32"}

    def cast_once(value: Tensor) -> Tensor:
        return prepared(value, dtype, lambda: _local(value).astype(dtype))

    return lambda cast=True: [
        (cast_once if id(weight) in large and cast else _local)(weight.value) for weight in weights
    ]


def _local(value: Tensor) -> Tensor:
    """One device's copy of a replicated weight, so that inference needs no other process."""
    sharding = value.sharding
    is_copied = sharding.num_devices > 1 and sharding.is_fully_replicated
    return value.addressable_data(0) if is_copied else value
