"""Text to translate, a sentence a line, and perhaps a file of its translations, line for line."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from bertzoo.data.lines import read_lines
from bertzoo.data.table import Row, Table
from bertzoo.notices import warn


def read_parallel(paths: list[Path], encoding: str | None) -> Table:
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")

    def rows() -> Iterator[Row]:
        files, count, last = [read_lines(path, encoding) for path in paths], 0, 0
        for number, lines in enumerate(zip_longest(*files), start=1):
            cells = [(line or "").strip() for line in lines]
            if not any(cells):
                continue
            if None in lines:
                short = paths[lines.index(None)].name
                raise ValueError(f"{short} ends before line {number}, and the other file does not.")
            count, last = count + 1, number
            yield Row(number, cells)
        if len(paths) == 1 and last > count:
            warn(f"Skipped {last - count:,} blank lines of {paths[0].name}. They have no result.")

    return Table(paths[0], ["text", "target"][: len(paths)], rows(), task="translation")
