"""Setting examples aside for validation."""

import random
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from bertzoo.text.inputs import are_soft_labels, is_multi_hot


def choose_held_out(task: str, x: list[Any], y: Any, share: float, seed: int) -> set[int]:
    """Positions to hold out: `share` of each label's examples, and never the last of a label.

    Examples with the same text, context or query stay together, or validation would be a test of
    memory.
    """
    groups = defaultdict(list)
    for position, example in enumerate(x):
        shared = {"question-answering": -1, "search": 0}.get(task)
        is_part = shared is not None and isinstance(example, tuple)
        groups[repr(example[shared] if is_part else example)].append(position)
    labels = _label_lists(y) if task == "classification" else [[]] * len(x)
    counts = Counter(label for row in labels for label in row)
    strata = defaultdict(list)
    for group in groups.values():
        # With several labels, an example goes with its rarest.
        strata[min(labels[group[0]], key=counts.__getitem__, default=None)].append(group)

    rng, held, owed = random.Random(seed), set(), 0.0
    for stratum in strata.values():
        rng.shuffle(stratum)
        owed += share * sum(map(len, stratum))
        for group in stratum[1:]:
            if owed < len(group) / 2:
                break
            held.update(group)
            owed -= len(group)
        owed = min(owed, 1.0)  # a rare label's rounding carries over, but does not pile up
    return held


def _label_lists(y: list[Any]) -> list[list[Any]]:
    if are_soft_labels(y):
        return [[np.argmax(row)] for row in y]
    if is_multi_hot(y):
        return [np.flatnonzero(row).tolist() for row in y]
    lists = [sorted(row, key=str) if isinstance(row, set) else row for row in y]
    return [list(row) if isinstance(row, list | tuple | np.ndarray) else [row] for row in lists]
