"""A run that was stored in format 1 resumes from its numbered variables, with the same data."""

import re
from collections.abc import Iterable
from typing import Any


def stored_names(names: Iterable[str]) -> list[str]:
    """It numbered the model's variables, and the optimizer's, in the order of Keras's lists."""
    groups = [name.partition("/")[0] for name in names]
    return [f"{group}/{at - groups.index(group)}" for at, group in enumerate(groups)]


def continuation(tag: Any) -> Any:
    """The target for the later parts of a tagged word. Some had none."""
    match = re.fullmatch(r"([BIESLU])[-_].+|([BI])", tag) if isinstance(tag, str) else None
    mark = (match[1] or match[2]) if match else "I"
    return f"I{tag[1:]}" if mark == "B" else tag if mark == "I" else None


def held_out(count: int, share: float) -> set[int]:
    """`validation_split` took the last examples."""
    return set(range(int(count * (1 - share)), count))
