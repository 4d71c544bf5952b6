"""Warnings, hints and progress bars."""

import difflib
import inspect
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_SHOW_BARS = ContextVar("show_bars", default=True)


class UntrainedWarning(UserWarning):
    """A model was loaded with a new head, which `fit` must train."""


class TruncationWarning(UserWarning):
    """A text was cut to fit the model."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, every time. Python would hide a repeat, as in a loop."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("bertzoo.", "keras.")):
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, category, *place, registry=None)


def did_you_mean(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence with the near matches. If none is near: `otherwise`, or else every choice."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower_case):
        return f"Did you mean {' or '.join(by_lower_case[match] for match in near)}?"
    return otherwise or f"Choose from: {', '.join(choices)}."


def check_choice(kind: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"There is no {kind} {value!r}. {did_you_mean(str(value), choices)}")


@contextmanager
def bars_shown(verbose: int | str) -> Iterator[None]:
    """Within this, Keras's `verbose` decides: 0 and 2 have no bars."""
    with _SHOW_BARS.set(verbose not in (0, 2) and _SHOW_BARS.get()):
        yield


def progress_bar(total: int | None, unit: str, title: str = "") -> Any:
    """A bar on stderr that appears after two seconds, and only where someone is watching."""
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        unit=unit,
        desc=title,
        delay=2,
        leave=False,
        disable=not (_SHOW_BARS.get() and watched),
    )
