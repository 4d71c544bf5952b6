"""Many token sequences of unequal length, held end to end in flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

PADDED_KEYS = ("token_ids", "segment_ids", "padding_mask")


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges start .. start + length, one after another."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    return np.repeat(shifts, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Sequences:
    token_ids: np.ndarray  # (tokens,)
    segment_ids: np.ndarray  # (tokens,)
    lengths: np.ndarray  # (sequences,)
    # (tokens, 2): where each token is in its text. Empty unless asked for.
    offsets: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    # (tokens, bytes): any further inputs that a tokenizer gives its backbone, by name.
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def tokens_of(self, members: np.ndarray) -> np.ndarray:
        """Where the tokens of these sequences are in the flat arrays."""
        return spans(self.starts[members], self.lengths[members])

    def take(self, members: np.ndarray) -> Self:
        return self.take_tokens(self.tokens_of(members), self.lengths[members])

    def take_tokens(self, tokens: np.ndarray, lengths: np.ndarray) -> Self:
        """These tokens, without their offsets, as sequences of these lengths."""
        extras = {name: array[tokens] for name, array in self.extras.items()}
        return type(self)(self.token_ids[tokens], self.segment_ids[tokens], lengths, extras=extras)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """What a backbone reads of each token, by the name of its input."""
        return {"token_ids": self.token_ids, "segment_ids": self.segment_ids, **self.extras}

    def identities(self) -> list[bytes]:
        """For each sequence, a key that is the same only for an equal one."""
        table = np.column_stack(list(self.arrays.values())).astype(np.int32)
        bounds = (table[:1].nbytes * np.append(self.starts, len(table))).tolist()
        whole = table.tobytes()
        return [whole[start:end] for start, end in pairwise(bounds)]

    def distinct(self) -> tuple[Self, np.ndarray]:
        """Each sequence once, and where among those each of these is."""
        if len(self) == 1:
            return self, np.zeros(1, int)
        seen: dict[bytes, int] = {}
        firsts = [seen.setdefault(key, at) for at, key in enumerate(self.identities())]
        members, copy_of = np.unique(np.array(firsts, int), return_inverse=True)
        return self.take(members), copy_of

    def in_groups(self, counts: Any, size: int | None = None) -> tuple[Self, np.ndarray]:
        """Bring groups of these sizes to one size with empty sequences, and say which are real."""
        present = np.arange(size or max(counts, default=1)) < np.array(counts, int)[:, None]
        lengths = np.zeros(present.shape, int)
        lengths[present] = self.lengths
        return replace(self, lengths=lengths.ravel()), present

    def split(self, per_token: np.ndarray) -> list[np.ndarray]:
        """Split an array with one entry a token into one array a sequence."""
        return np.split(per_token, self.starts[1:]) if len(self) else []

    def pad(self, per_token: np.ndarray, width: int, filler: Any = 0) -> np.ndarray:
        """Spread an array with one entry a token over one row a sequence."""
        rows = np.full((len(self), width, *per_token.shape[1:]), filler, per_token.dtype)
        rows[np.arange(width) < self.lengths[:, None]] = per_token
        return rows

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        nothing = np.zeros(0, np.int32)
        names = {name for part in parts for name in part.extras}
        return cls(
            np.concatenate([nothing, *(part.token_ids for part in parts)]),
            np.concatenate([nothing, *(part.segment_ids for part in parts)]),
            np.concatenate([nothing, *(part.lengths for part in parts)]),
            np.concatenate([nothing.reshape(0, 2), *(part.offsets for part in parts)]),
            {name: np.concatenate([p.extras[name] for p in parts if p.extras]) for name in names},
        )

    @classmethod
    def from_padded(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Strip the padding from `token_ids` with optional `segment_ids` and `padding_mask`."""
        extras = {name: array for name, array in arrays.items() if name not in PADDED_KEYS}
        if "token_ids" not in arrays or any(array.ndim != 3 for array in extras.values()):
            raise ValueError(
                f"Padded arrays take the keys {', '.join(PADDED_KEYS)}, not {list(arrays)}."
            )
        token_ids = arrays["token_ids"]
        segment_ids = arrays.get("segment_ids", np.zeros_like(token_ids))
        real = arrays.get("padding_mask", np.ones_like(token_ids)).astype(bool)
        if not (token_ids.ndim == 2 and token_ids.shape == segment_ids.shape == real.shape):
            shapes = {name: array.shape for name, array in arrays.items()}
            raise ValueError(f"Padded arrays must share one shape (examples, length): {shapes}.")
        if (gaps := (real[:, 1:] & ~real[:, :-1]).any(axis=1)).any():
            raise ValueError(f"Row {gaps.argmax()} has padding before a token. Pad on the right.")
        real[:, 0] = True  # a row of padding alone still needs a position to answer from
        ids = (array[real].astype(np.int32) for array in (token_ids, segment_ids))
        extras = {name: array[real].astype(np.uint8) for name, array in extras.items()}
        return cls(next(ids), next(ids), real.sum(axis=1), extras=extras)
