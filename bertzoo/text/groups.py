"""Examples that are several texts, each of which goes through the model by itself."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from bertzoo.text.inputs import at_position, is_missing
from bertzoo.text.sequences import Sequences


def as_groups(x: Any, least: int, most: int, rule: str) -> Any:
    """A list of checked tuples of texts or, for padded arrays (B, texts, L), their sequences."""
    if isinstance(x, Mapping):
        shape = x["token_ids"].shape
        if len(shape) != 3 or not least <= shape[1] <= most:
            raise ValueError(f"Padded arrays are (examples, texts, length). An example {rule}.")
        return Sequences.from_padded({name: np.concatenate(x[name]) for name in x})
    for position, group in enumerate(x):
        if not isinstance(group, tuple | list) or not least <= len(group) <= most:
            raise ValueError(
                f"An example {rule}. The one {at_position(position)} is {group!r:.60}."
            )
        for text in group:
            if not isinstance(text, str):
                fault = "missing" if is_missing(text) else "not a string"
                raise ValueError(f"A text {at_position(position)} is {fault} ({text!r:.60}).")
    return x


def number_texts(texts: Iterable[Hashable]) -> np.ndarray:
    """Numbers from 1, the same for the same text."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(text, len(numbers) + 1) for text in texts], np.int32)
