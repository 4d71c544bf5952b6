"""A GPU's fast paths prove themselves before they are used."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from bertzoo.notices import warn

_VERDICTS: dict[Hashable, bool] = {}


def passes(name: str, agrees: Callable[[], bool]) -> bool:
    """Whether a trial against the plain path runs and agrees. If not, a warning says why."""
    try:
        reason = None if agrees() else "its results differ"
    except Exception as error:  # a driver or a library may refuse in any way
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"
    if reason:
        warn(f"{name} failed its self-check ({reason}), so a slower path does that work.")
    return not reason


def passes_once(name: str, key: Hashable, agrees: Callable[[], bool]) -> bool:
    """`passes`, with one trial for each key. After a failure, no other key is tried."""
    if (name, key) not in _VERDICTS:
        _VERDICTS[name] = _VERDICTS[name, key] = _VERDICTS.get(name, True) and passes(name, agrees)
    return _VERDICTS[name, key]


def all_close(ours: Sequence[np.ndarray], plain: Sequence[np.ndarray]) -> bool:
    """As close as two kernels are in half precision."""
    pairs = zip(ours, plain, strict=True)
    return all(np.linalg.norm(a - b) <= 0.03 * np.linalg.norm(b) for a, b in pairs)
