"""The base of the layers that make up a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras

InputShape = tuple[int | None, ...]
_DIRECT = ContextVar("direct", default=False)


@contextmanager
def direct_calls() -> Iterator[None]:
    """Within this, calling a `Sublayer` is calling its `call`. It changes no result.

    Keras converts and casts the inputs of every call. Inside a model the outer call has done so,
    and on a short text, doing it again for each layer takes longer than the arithmetic.
    """
    with _DIRECT.set(True):
        yield


class Sublayer(keras.Layer):
    """An ordinary Keras layer, except within `direct_calls`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self.call if _DIRECT.get() else super().__call__)(*args, **kwargs)

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return x_shape
