"""Tensors in the form that a kernel reads fastest, kept for as long as they stay the same."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from bertzoo.backends import Tensor

_KNOWN: dict[int, tuple[Hashable, Any, weakref.ref[Any]]] = {}


def prepared(owner: Any, state: Hashable, prepare: Callable[[], Any]) -> Any:
    """The result of `prepare`, which runs again only if `state` differs. `owner` keeps it."""
    key = id(owner)
    entry = _KNOWN.get(key)
    if entry is None or entry[0] != state:
        entry = _KNOWN[key] = state, prepare(), weakref.ref(owner, lambda _: _KNOWN.pop(key, None))
    return entry[1]


def forget(weight: Tensor) -> None:
    _KNOWN.pop(id(weight), None)
