"""Compiling with `jax.jit`."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import keras

from bertzoo.backends import Tensor
from bertzoo.backends import compiling as plain
from bertzoo.backends.distribution.jax import is_on_cpu
from bertzoo.backends.kernels.jax import TRANSPOSED, is_lone_row
from bertzoo.backends.kernels.prepared import prepared

_FEW_TOKENS = 64


class Compiler(plain.Compiler):
    def inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        weights = _Weights(model)

        @jax.jit
        def pure(values: list[Tensor], inputs: dict[str, Tensor]) -> Any:
            with weights.scope(values, inputs):
                return function(inputs)

        return lambda inputs: pure(weights.read(inputs), inputs)

    def decoding(self, model: keras.Model, function: plain.CachedStep) -> plain.StartDecoding:
        weights = _Weights(model)

        @functools.partial(jax.jit, donate_argnums=2)  # so the cache is written in place
        def pure(values: list[Tensor], inputs: dict[str, Tensor], cache: list[Tensor]) -> Any:
            with weights.scope(values, inputs):
                return function(inputs, cache)

        def start(cache: list[Tensor]) -> plain.Function:
            def step(inputs: dict[str, Any]) -> Tensor:
                outputs, cache[:] = pure(weights.read(inputs), inputs, cache)
                return outputs

            return step

        return start


class _Weights:
    """A model's weights, with the large kernels in the form that is fastest for a batch."""

    def __init__(self, model: keras.Model) -> None:
        self.variables, self.dtype = model.weights, model.compute_dtype
        self.large = {id(each.kernel) for each in model.backbone.projections()}

    def read(self, inputs: dict[str, Any]) -> list[Tensor]:
        form = "transposed" if self._are_few(inputs) else self.dtype
        copied = self.large if form != "float32" else ()
        return [
            _copy(it.value, form) if id(it) in copied else _local(it.value) for it in self.variables
        ]

    @contextmanager
    def scope(self, values: list[Tensor], inputs: dict[str, Any]) -> Iterator[None]:
        """Within this, the variables have the values that `read` gave."""
        transposed = self.large if self._are_few(inputs) else ()
        pairs = zip(self.variables, values, strict=True)
        mapping = [(it, value.T if id(it) in transposed else value) for it, value in pairs]
        with keras.StatelessScope(mapping), TRANSPOSED.set(bool(transposed)):
            yield

    def _are_few(self, inputs: dict[str, Any]) -> bool:
        """For so few tokens, a CPU multiplies fastest by transposed float32 kernels."""
        tokens = inputs["token_ids"].size if "token_ids" in inputs else 0
        is_float32 = self.dtype == "float32" or is_lone_row(tokens)
        return is_float32 and 0 < tokens <= _FEW_TOKENS and is_on_cpu()


def _copy(kernel: Tensor, form: str) -> Tensor:
    """It is "transposed", or has that dtype. Generation alternates between the two."""
    if form not in (copies := prepared(kernel, "copies", dict)):
        copies[form] = _local(kernel).T if form == "transposed" else _local(kernel).astype(form)
    return copies[form]


def _local(value: Tensor) -> Tensor:
    """One device's copy of a replicated weight, so that inference needs no other process."""
    sharding = value.sharding
    is_copied = sharding.num_devices > 1 and sharding.is_fully_replicated
    return value.addressable_data(0) if is_copied else value
