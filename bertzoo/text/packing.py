"""Several sequences to a row, so that almost nothing is computed on padding.

    token_ids     [CLS] a  b [SEP] [CLS] c [SEP]  .
    position_ids    0   1  2   3     0   1   2    0
    sequence_ids    1   1  1   1     2   2   2    0

Each sequence counts its own positions, and attention stays within one sequence id, so each gets the
answer that it would get alone. Rows are planned from lengths only, then matched to sequences.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bertzoo.text.sequences import Sequences, spans

Lengths = tuple[int, ...]  # those that share a row, longest first, or a step

# The row width at which attention takes as long as the rest of BERT-base.
_ATTENTION_BREAK_EVEN = 1500


class Shape(NamedTuple):
    rows: int
    width: int

    @property
    def size(self) -> int:
        return self.rows * self.width

    @property
    def cost(self) -> float:
        """The time that a batch of this shape takes, in tokens."""
        return self.size * (1 + self.width / _ATTENTION_BREAK_EVEN)


class Placement(NamedTuple):
    """Which sequences are in a batch, and where each starts once its rows are laid end to end."""

    shape: Shape
    members: np.ndarray
    starts: np.ndarray


def fill_rows(lengths: Iterable[int] | Counter[int], width: int) -> list[Lengths]:
    """Share the lengths among few rows. The rows with the longest come first."""
    waiting = Counter(lengths)
    del waiting[0]
    rows: list[Lengths] = []
    while waiting:
        row = _fullest_row(waiting, width)
        used = Counter(row)
        repeats = min(waiting[length] // copies for length, copies in used.items())
        rows += [row] * repeats
        waiting -= Counter({length: copies * repeats for length, copies in used.items()})
    return rows


def _fullest_row(waiting: Counter[int], width: int) -> Lengths:
    """The longest sequence, and the others that best fill the rest: a subset sum."""
    lengths = sorted(waiting, reverse=True)
    longest, free = lengths[0], width - lengths[0]
    sums, tried = 1, []  # bit n of `sums` says that some of those tried add up to n
    for length in lengths:
        for _ in range(min(waiting[length] - (length == longest), free // length)):
            tried.append((length, sums))
            sums |= (sums << length) & ((2 << free) - 1)
        if sums >> free:
            break
    chosen, left = [], sums.bit_length() - 1
    for length, sums_without in reversed(tried):
        if not (sums_without >> left) & 1:
            chosen.append(length)
            left -= length
    return (longest, *reversed(chosen))


def place(lengths: np.ndarray, batches: Sequence[tuple[Shape, list[Lengths]]]) -> list[Placement]:
    """Give each planned spot to a sequence of its length. Members are indices of `lengths`."""
    spots = np.fromiter(chain.from_iterable(row for _, rows in batches for row in rows), int)
    members = np.empty(len(spots), int)
    shortest_first = np.argsort(lengths, kind="stable")
    members[np.argsort(spots, kind="stable")] = shortest_first[lengths[shortest_first] > 0]
    placements, first = [], 0
    for shape, rows in batches:
        counts = np.array([len(row) for row in rows], int)
        last = first + counts.sum()
        before = np.cumsum(spots[first:last]) - spots[first:last]
        row_shifts = np.arange(len(rows)) * shape.width - before[np.cumsum(counts) - counts]
        placements.append(Placement(shape, members[first:last], before + row_shifts.repeat(counts)))
        first = last
    return placements


def pack(
    placement: Placement, sequences: Sequences, slots: int, **per_token: np.ndarray
) -> dict[str, np.ndarray]:
    """The backbone's packed inputs. `first_tokens` has one slot a member, then -1s.

    Further arrays with an entry for each token of `sequences` are packed in the same way.
    """
    (rows, width), members, starts = placement
    lengths = sequences.lengths[members]
    positions = spans(np.zeros_like(lengths), lengths)
    tokens = sequences.starts[members].repeat(lengths) + positions
    places = np.divmod(starts.repeat(lengths) + positions, width)
    columns = {name: array[tokens] for name, array in (sequences.arrays | per_token).items()}
    columns["position_ids"] = positions.astype(np.int32)
    columns["sequence_ids"] = np.arange(1, len(lengths) + 1, dtype=np.int32).repeat(lengths)
    inputs = {"first_tokens": np.full(slots, -1, np.int32)}
    inputs["first_tokens"][: len(starts)] = starts
    for name, values in columns.items():
        inputs[name] = np.zeros((rows, width, *values.shape[1:]), values.dtype)
        inputs[name][places] = values
    return inputs
