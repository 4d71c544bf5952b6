"""What was stored in format 1: a model answers as it did, and a run resumes with the same data."""

import re
from collections.abc import Iterable
from typing import Any


def stored_names(names: Iterable[str]) -> list[str]:
    """It numbered the model's variables, and the optimizer's, in the order of Keras's lists."""
    groups = [name.partition("/")[0] for name in names]
    return [f"{group}/{at - groups.index(group)}" for at, group in enumerate(groups)]


def task_options(task: str) -> dict[str, Any]:
    """Those that a stored model has if it does not state them: it truncated a long text."""
    return {"truncate": True} if task in ("classification", "regression") else {}


def continuation(tag: Any) -> Any:
    """The target for the later parts of a tagged word. Some had none."""
    match = re.fullmatch(r"([BIESLU])[-_].+|([BI])", tag) if isinstance(tag, str) else None
    mark = (match[1] or match[2]) if match else "I"
    return f"I{tag[1:]}" if mark == "B" else tag if mark == "I" else None


def held_out(count: int, share: float) -> set[int]:
    """`validation_split` took the last examples."""
    return set(range(int(count * (1 - share)), count))
