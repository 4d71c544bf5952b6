"""Results on stdout."""

import json
from collections.abc import Iterable, Mapping
from typing import Any


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        print(json.dumps(record, ensure_ascii=False))


def print_columns(rows: Iterable[Iterable[Any]]) -> None:
    """Columns aligned as a terminal shows them, where Hangul is two cells wide."""
    from rich.cells import cell_len

    cells = [
        [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def print_metrics(metrics: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print_json([metrics])
    else:
        print_columns(
            (name, f"{value:.4f}" if isinstance(value, float) else value)
            for name, value in metrics.items()
        )


def one_line(message: object) -> str:
    return " ".join(str(message).split())
