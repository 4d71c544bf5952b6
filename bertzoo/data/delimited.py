"""CSV and TSV, read so that no row is ever merged with another.

Many published TSV files use `"` as an ordinary character. A reader that treats it as a quote
silently merges rows, so the quoting is chosen by its effect on the whole file.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from bertzoo.data.lines import format_suffix, read_lines
from bertzoo.data.names import usual_names
from bertzoo.data.table import Row
from bertzoo.notices import warn

_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\0"
_LONGEST_CELL = 2**26  # characters


def read_delimited(
    path: Path, encoding: str | None, separator: str | None
) -> Callable[[], Iterator[Row]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator = {"\\t": "\t", "tab": "\t", "none": _NO_SEPARATOR}.get(separator or "", separator)
    mark = separator or _find_separator(path, encoding)
    if len(mark) != 1:
        raise ValueError(f"The separator must be one character, tab or none, not {mark!r}.")

    def rows(quoted: bool, spaced: bool, strict: bool = True) -> Iterator[Row]:
        return _parse(read_lines(path, encoding), mark, quoted, spaced, strict)

    spaced = mark in ",;|" and _is_spaced(rows)
    is_plain_text = mark == _NO_SEPARATOR and format_suffix(path) not in (".csv", ".tsv")
    quoted = not is_plain_text and _uses_quotes(path, mark, lambda quoted: rows(quoted, spaced))
    return lambda: rows(quoted, spaced)


def _parse(
    lines: Iterable[str], separator: str, quoted: bool, spaced: bool, strict: bool
) -> Iterator[Row]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=strict
    )
    number = 1
    try:
        for cells in reader:
            if cells == [""] or any(map(str.strip, cells)):  # the first is a missing value, as ""
                yield Row(number, cells, None, reader.line_num - number)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number} is not valid CSV: {error}") from None


def _find_separator(path: Path, encoding: str | None) -> str:
    """The separator that splits most of the first rows into the same number of cells.

    Later rows that do not fit it are errors, so a wrong guess cannot go unnoticed.
    """
    sample = list(islice(read_lines(path, encoding), 500))
    if _has_one_name(sample):
        return _NO_SEPARATOR
    fits: dict[str, float] = {}
    # Prose has a comma on most lines, which does not make it a table.
    for separator in "\t" if format_suffix(path) == ".txt" else _SEPARATORS:
        for quoted in (True, False):
            rows = list(_parse(sample, separator, quoted, separator != "\t", strict=False))
            widths = Counter(len(row.cells) for row in rows)
            width, count = (widths.most_common(1) or [(1, 0)])[0]
            is_all_quoted = not quoted and all(row.cells[0].startswith('"') for row in rows[1:])
            if width > 1 and 2 * count >= len(rows) and not is_all_quoted:
                is_named = any(len(r.cells) == width and usual_names(r.cells) for r in rows[:11])
                fit = count / len(rows) + (len(rows[0].cells) == width) + 2 * is_named
                fits[separator] = max(fits.get(separator, 0.0), fit + (separator == "\t") / 2)
    return max(fits, key=fits.__getitem__, default=_NO_SEPARATOR)


def _has_one_name(lines: list[str]) -> bool:
    """Whether the header, at the top or under a title, names a single column."""
    top = [re.split(f"[{_SEPARATORS}]", line) for line in lines[:6]]
    headers = [
        cells
        for at, cells in enumerate(top)
        if usual_names(cells) and not (at and lines[at - 1].strip())
    ]
    return bool(headers) and len(headers[-1]) == 1


def _is_spaced(rows: Callable[..., Iterator[Row]]) -> bool:
    """Whether a space after the separator is only padding. In RFC 4180 it belongs to the cell."""
    widths, padded = Counter[int](), Counter[bool]()
    for row in rows(True, False, strict=False):
        widths[len(row.cells)] += 1
        is_header = widths.total() < 12 and len(row.cells) > 1 and usual_names(row.cells[1:])
        if is_header and all(cell[:1] in " " for cell in row.cells[1:]):
            return True
        padded.update(cell[0] == " " for cell in row.cells[1:2] if cell)
    if not padded[False]:
        return True
    if len(widths) == 1:
        return False
    # If skipping spaces evens out the row widths, padding was hiding the opening quotes.
    return len({len(row.cells) for row in rows(True, True, strict=False)}) < len(widths)


def _uses_quotes(path: Path, separator: str, rows: Callable[[bool], Iterator[Row]]) -> bool:
    """Whether `"` quotes cells, as it does in the files of spreadsheets and pandas."""
    plain = Counter(len(row.cells) for row in rows(False))
    [(width, count)] = plain.most_common(1) or [(0, 0)]
    try:
        quoted = Counter(len(row.cells) for row in rows(True))
    except ValueError as error:
        if separator in ("\t", _NO_SEPARATOR) or count == plain.total():
            return False
        raise ValueError(f"{path.name}, {error}. A quote inside quotes must be doubled.") from None
    whole_lines = sum(lines for cells, lines in plain.items() if cells >= width)
    if len(quoted) == 1 < len(plain):
        return True  # only with quoting are all rows as wide as the header
    if width < 2 or quoted.total() >= whole_lines or quoted[width] >= count:
        return True
    # Quotes join lines that would each be a valid row. In a TSV that is an accident; in a CSV it
    # is what a spreadsheet writes for prose with line breaks.
    if separator != "\t" and count == plain.total():
        warn(f"Quotes in {path.name} join lines: its {count} lines are {quoted.total()} rows.")
    return separator != "\t"
