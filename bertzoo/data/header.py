"""Detecting a table's header row, if it has one, below any title rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

from bertzoo.data.cells import is_blank, is_number
from bertzoo.data.names import ANY_LABEL, is_like_a_name, plain_name, role_names, usual_names
from bertzoo.data.table import Row, Table

Rows = Callable[[], Iterable[Row]]

_LONGEST_TITLE = 10  # rows


def with_header(
    path: Path, rows: Rows, unit: str, header: bool | None, expected: Collection[str]
) -> Table:
    """`expected` holds known column names. A row that contains one is taken as the header."""
    # A wrong width cannot go unnoticed: a row that does not fit it is an error.
    sample = list(islice(filter(_filled, rows()), 1000))
    if not sample:
        raise ValueError(f"{path.name} is empty.")
    wide = Counter(len(row.cells) for row in sample if _filled(row) > 1)
    is_one_column = not wide or 2 * wide.total() < len(sample) - _LONGEST_TITLE
    width = 1 if is_one_column else wide.most_common(1)[0][0]
    wanted, positions = set(map(plain_name, expected)), list(map(str, range(width)))

    def known(row: Row, kind: Callable[[list[str]], set[str]] = usual_names) -> set[str]:
        return kind(row.cells) | wanted & set(map(plain_name, row.cells))

    def is_surely_a_header(row: Row) -> bool:
        return len(known(row, role_names)) > 1 and not _has_sentence(row)

    top = sample[: _LONGEST_TITLE + 1]
    gaps = [at + 1 for at, (a, b) in enumerate(pairwise(top)) if b.number > _last_line(a) + 1]
    at = _first_of_the_table(top, gaps, width, known, is_surely_a_header)
    first = top[at]
    if header is not False:
        names = [cell.strip() or str(index) for index, cell in enumerate(first.cells)]
        start = _last_line(first) + 1
        table = Table(path, names, lambda: _body(rows(), start, len(names), first.cells), unit)
        is_named = header or wanted & known(first) or is_surely_a_header(first)
        if is_named or _is_header(first, table, known(first)):
            return table
    # Without a header, only an empty line distinguishes a title from an example with empty cells.
    start = top[max((gap for gap in gaps if gap <= at), default=0)].number
    return Table(path, positions, lambda: _body(rows(), start, width, []), unit)


def _first_of_the_table(
    top: list[Row],
    gaps: list[int],
    width: int,
    known: Callable[[Row], set[str]],
    is_surely_a_header: Callable[[Row], bool],
) -> int:
    """The position of the first row that is not a title."""

    def is_title(at: int) -> bool:
        """A title fills few cells, or has a different width and an empty line follows."""
        row = top[at]
        if len(row.cells) >= width and known(row) and _filled(row) > 1:
            return False
        is_apart = len(row.cells) != width and any(gap > at for gap in gaps)
        return is_apart or (2 * _filled(row) <= width and not _is_from_pandas(row))

    first = next((at for at in range(len(top)) if not is_title(at)), 0)
    if is_surely_a_header(top[first]):
        return first
    # A title may also be as wide as the table. Then only the column names below it reveal it.
    for at in range(first + 1, min(first + 3, len(top))):
        signs = is_surely_a_header(top[at]), at in gaps, not any(map(known, top[first:at]))
        if known(top[at]) and sum(signs) > 1:
            return at
    return first


def _is_header(first: Row, table: Table, names: set[str]) -> bool:
    """Raises if the evidence is ambiguous. `table` is the other rows, read with that header."""
    profiles = table.profiles
    is_unlike = bool(names) or sum(map(is_like_a_name, first.cells)) > 1
    is_like, is_doubtful = _has_sentence(first), False
    if _is_from_pandas(first):
        is_index = is_blank(first.cells[0]) and profiles[0].is_numeric
        if is_index or (first.cells[0] == "0" and not all(each.is_numeric for each in profiles)):
            return True
    for cell, profile in zip(map(str.strip, first.cells), profiles, strict=True):
        if not (cell and profile.filled):
            continue
        if 2 * profile.numbers > profile.filled and cell not in profile.counts:
            is_word = bool(re.search(r"[^\W\d]", cell)) and not _is_no_value(cell)
            if is_word and names:
                return True
            is_unlike, is_like = is_unlike or is_word, is_like or is_number(cell)
        elif cell.casefold() in map(str.casefold, profile.counts):
            is_like = True
        elif len(profile.counts) < profile.filled / 2 and len(profiles) > 1:
            # A cell such as "review" may be the label column's name, or just another label.
            is_doubtful = True
            is_only_name = sum(map(is_like_a_name, first.cells)) < 2 and plain_name(cell) in names
            is_like |= is_only_name and plain_name(cell) not in ANY_LABEL
    if is_unlike == is_like or (is_like and is_doubtful):
        raise ValueError(
            f"Is {first.cells} in {table.path.name} a header or an example? "
            "Pass --header or --no-header (header= in Python)."
        )
    return is_unlike


def _body(rows: Iterable[Row], start: int, width: int, header: list[str]) -> Iterator[Row]:
    """Skips empty rows, and headers that are repeated because files were concatenated.

    In a one-column table, an empty row before the end is a missing text.
    """
    following = start
    for row in rows:
        if row.number < start:
            continue
        if width == 1:
            yield from (Row(number, [""]) for number in range(following, row.number))
            following = _last_line(row) + 1
            yield row
        elif row.cells not in (header, [""]):
            yield row


def _is_from_pandas(row: Row) -> bool:
    """pandas leaves the index column unnamed, and numbers the columns that have no names."""
    numbered = list(map(str, range(len(row.cells))))
    return len(row.cells) > 1 and (is_blank(row.cells[0]) or row.cells == numbered)


def _is_no_value(cell: str) -> bool:
    return is_number(cell) or bool(re.fullmatch(r"(?i)nan|#?n/?a|null|none|unknown|other", cell))


def _has_sentence(row: Row) -> bool:
    return any(re.search(r"\s\S+\s+\S+\s|[.!?]$", cell.strip()) for cell in row.cells)


def _last_line(row: Row) -> int:
    return row.number + row.extra_lines


def _filled(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row.cells)
