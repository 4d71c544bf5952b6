"""Which batch shapes to use. Each new shape triggers a compilation, so there must be few."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from bertzoo.text.packing import Lengths, Placement, Shape, fill_rows, place

_SHORT_JOBS = (16, 32, 64)  # the widths for a job that fits in a single row
_WIDTHS = (32, 64, 128, 256, 384, 512)
_MOST_TRAINING_SHAPES = 3
_SAMPLED_STEPS = 24


def plan_inference(
    lengths: np.ndarray, budget: int, narrowest: int = 128, compiles: bool = True
) -> list[Placement]:
    """Batches of at most `budget` tokens. If the backend `compiles`, only a few shapes are used."""
    waiting, total = Counter(lengths[lengths > 0].tolist()), int(lengths.sum())
    if 0 < total <= _SHORT_JOBS[-1]:
        width = min(width for width in _SHORT_JOBS if width >= total) if compiles else total
        return place(lengths, [(Shape(1, width), fill_rows(waiting, width))])
    batches: list[tuple[Shape, list[Lengths]]] = []
    allowed = [width for width in _WIDTHS if width >= narrowest]
    if not compiles:
        allowed = [*range(narrowest, 128, 16), *range(128, 513, 32)]
    while waiting:
        width, rows = _cheapest_rows(waiting, [*allowed, _long_width(max(waiting), compiles)])
        full = max(1, budget // width)
        # Wide rows cost more, so plan again once the sequences that need them are placed.
        needed = sum(row[0] > max(width // (4 if compiles else 2), narrowest) for row in rows)
        rows = rows[: -(-(needed or len(rows)) // full) * full]
        waiting -= Counter(chain.from_iterable(rows))
        if compiles:
            batches += _split_into_batches(rows, Shape(full, width), max(budget // 16, total // 25))
        else:
            parts = (rows[first : first + full] for first in range(0, len(rows), full))
            batches += [(Shape(len(part), width), part) for part in parts]
    return place(lengths, batches)


def inference_shapes(budget: int, narrowest: int, longest: int) -> list[Shape]:
    """All that `plan_inference` gives a backend that compiles, for sequences up to `longest`."""
    widths = {width for width in _WIDTHS if width >= narrowest}
    widths |= {_long_width(length, True) for length in range(_WIDTHS[-1], longest + 1)}
    shapes = {Shape(1, width) for width in _SHORT_JOBS}
    for width in widths:
        shapes |= {Shape(max(1, budget // width // 4**power), width) for power in range(8)}
    return sorted(shapes)


def _long_width(longest: int, compiles: bool) -> int:
    """For a sequence over the usual widths: 768, 1024, 1536 and so on, if shapes must be few."""
    step = 1 << max((longest - 1).bit_length() - 2, 0) if compiles else 32
    return max(-(-longest // step) * step, _WIDTHS[-1])


def _cheapest_rows(waiting: Counter[int], allowed: Sequence[int]) -> tuple[int, list[Lengths]]:
    longest = max(waiting)
    widths = [width for width in allowed if width >= longest]
    if longest <= allowed[0] and waiting.total() < 64:
        widths = widths[:1]  # too small a job to justify another shape
    total, least = sum(length * count for length, count in waiting.items()), np.inf
    for width in widths[:4]:
        if Shape(-(-total // width), width).cost < least:  # else even full rows would cost more
            rows = fill_rows(waiting, width)
            if (cost := Shape(len(rows), width).cost) < least:
                least, best = cost, (width, rows)
    return best


def _split_into_batches(
    rows: list[Lengths], full: Shape, slack: int
) -> list[tuple[Shape, list[Lengths]]]:
    """Full batches, then quarter-sized ones and so on, unless that saves under `slack` tokens."""
    batches, count, first = [], full.rows, 0
    while left := len(rows) - first:
        if (count - left) * full.width > slack:
            count = max(1, count // 4)
            continue
        batches.append((Shape(count, full.width), rows[first : first + count]))
        first += min(count, left)
    return batches


def plan_training(
    steps: Sequence[Lengths], epochs: float, compile_cost: float, column_cost: float = 0
) -> list[Shape]:
    """Up to three shapes, cheapest first, such that each step's lengths fit one of them.

    Another shape is added only if it saves more than `compile_cost` tokens over the run. Each
    column of a shape costs `column_cost` tokens more.
    """

    def cost(shape: Shape) -> float:
        return shape.cost + column_cost * shape.width

    sample, shares = _sample(steps)
    widths = _candidate_widths(sample)
    rows = np.array([[_rows_needed(step, width) for step in sample] for width in widths])
    costs = {
        shape: np.where(needed <= shape.rows, cost(shape), np.inf)
        for width, needed in zip(widths, rows, strict=True)
        for shape in (Shape(int(count), width) for count in np.unique(needed[needed < np.inf]))
    }
    shapes: list[Shape] = []
    current = np.full(len(sample), np.inf)
    while len(shapes) < _MOST_TRAINING_SHAPES:
        best = min(costs, key=lambda shape: np.minimum(current, costs[shape]) @ shares)
        improved = np.minimum(current, costs[best])
        if (current - improved) @ shares <= max(compile_cost / epochs, 0.03 * improved @ shares):
            break
        shapes.append(best)
        current = improved
    for step in set(steps):  # the sample may have missed a step that packs badly
        if all(_rows_needed(step, shape.width) > shape.rows for shape in shapes):
            shapes[0] = Shape(int(_rows_needed(step, shapes[0].width)), shapes[0].width)
    return sorted(shapes, key=cost)


def shape_for(shares: Sequence[Lengths], shapes: Sequence[Shape]) -> Shape:
    """The first shape that holds each share of a step, or else one with more rows."""
    for shape in shapes:
        needed = max(_rows_needed(share, shape.width) for share in shares)
        if needed <= shape.rows:
            return shape
        if needed < np.inf:
            taller = Shape(int(needed), shape.width)
    return taller


def place_step(lengths: np.ndarray, shape: Shape) -> Placement:
    """Put one step's sequences in a shape that holds them, keeping their order.

    A sequence of length 0 is a placeholder for an absent one, and starts at -1.
    """
    [placed] = place(lengths, [(shape, fill_rows(lengths.tolist(), shape.width))])
    starts = np.full(len(lengths), -1)
    starts[placed.members] = placed.starts
    return Placement(placed.shape, np.arange(len(lengths)), starts)


def _rows_needed(step: Lengths, width: int) -> float:
    return np.inf if max(step, default=0) > width else max(1, len(fill_rows(step, width)))


def _sample(steps: Sequence[Lengths]) -> tuple[list[Lengths], np.ndarray]:
    """A few steps, with the extreme ones among them, and how many steps each represents."""
    ordered = sorted(steps, key=sum, reverse=True)
    extremes = [max(steps, key=lambda step: max(step, default=0)), *ordered[:4]]
    rest = ordered[4:]
    usual = rest[:: -(-len(rest) // _SAMPLED_STEPS)] if rest else []
    shares = [1.0] * len(extremes) + [len(rest) / len(usual) for _ in usual]
    return extremes + usual, np.array(shares)


def _candidate_widths(steps: Sequence[Lengths]) -> list[int]:
    longest = [max(step, default=1) for step in steps]
    widest = min(max(*map(sum, steps), 1), max(2 * max(longest), 256))
    multiples_of_8 = np.ceil(np.append(np.geomspace(min(longest), widest, 24), max(longest)) / 8)
    return np.unique(8 * multiples_of_8).astype(int).tolist()
