"""Users' text as it is shown in a terminal, which is never handed a control code."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

# Control codes but for tab and newline, and those that reverse the direction of writing.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def aligned(rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """Lines whose columns are aligned as a terminal shows them, where Hangul is two cells wide."""
    from rich.cells import cell_len

    cells = [
        [f"{cell:.3f}" if isinstance(cell, float) else as_text(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        yield "  ".join(padded).rstrip()


def one_line(message: object) -> str:
    return as_text(" ".join(str(message).split()))


def as_text(text: str) -> str:
    """With each control code written out, as JSON writes it."""
    return _CONTROL.sub(lambda code: f"\\u{ord(code[0]):04x}", text)
