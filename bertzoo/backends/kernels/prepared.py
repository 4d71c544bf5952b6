"""Tensors in the form that a kernel reads fastest, kept for as long as they stay the same."""

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from bertzoo.backends import Tensor

_KNOWN: dict[int, tuple[Hashable, Any, weakref.ref[Any]]] = {}
_CASTS = ContextVar[dict[int, Tensor] | None]("casts", default=None)


def prepared(owner: Any, state: Hashable, prepare: Callable[[], Any]) -> Any:
    """The result of `prepare`, which runs again only if `state` differs. `owner` keeps it."""
    key = id(owner)
    entry = _KNOWN.get(key)
    if entry is None or entry[0] != state:
        entry = _KNOWN[key] = state, prepare(), weakref.ref(owner, lambda _: _KNOWN.pop(key, None))
    return entry[1]


def forget(weight: Tensor) -> None:
    _KNOWN.pop(id(weight), None)


@contextmanager
def keeping_casts(casts: dict[int, Tensor]) -> Iterator[None]:
    """Within this the weights do not change, so `cast_weight` keeps its results in `casts`."""
    with _CASTS.set(casts):
        yield


def cast_weight(weight: Tensor, dtype: Any) -> Tensor:
    if (casts := _CASTS.get()) is None:
        return weight.to(dtype)
    if (key := id(weight)) not in casts:
        casts[key] = weight.to(dtype), weight  # so that the id stays its own
    return casts[key][0]
