"""Files with one text per line: plain text, fastText's labelled format, or parallel text."""

import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from bertzoo.data.lines import read_text_lines
from bertzoo.data.table import Row, Table

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def read_plain(path: Path, encoding: str | None, keeps_blank_lines: bool) -> Table:
    """Blank lines are skipped, unless `keeps_blank_lines`: then each is a missing text."""

    def rows() -> Iterator[Row]:
        for number, line in enumerate(read_text_lines(path, encoding), start=1):
            if line.strip() or keeps_blank_lines:
                yield Row(number, [line.strip()])

    return Table(path, ["text"], rows, roles={"text": [0]})


def is_fasttext(path: Path, encoding: str | None) -> bool:
    """Whether the first line begins with a label, or else each of the first lines has one."""
    top = list(islice(filter(str.strip, read_text_lines(path, encoding)), 10))
    has_labels = len(top) > 1 and all(map(_FASTTEXT_LABEL.search, top))
    return has_labels or "".join(top).lstrip().startswith("__label__")


def read_fasttext(path: Path, encoding: str | None) -> Table:
    """The labels are lists if any line has several."""
    lines = read_plain(path, encoding, keeps_blank_lines=False).rows
    is_multi = any(len(_FASTTEXT_LABEL.findall(row.cells[0])) > 1 for row in lines())

    def rows() -> Iterator[Row]:
        for number, (line,), *_ in lines():
            labels, text = _FASTTEXT_LABEL.findall(line), _FASTTEXT_LABEL.sub("", line).strip()
            yield Row(number, [text, labels if is_multi and labels else "".join(labels)])

    return Table(path, ["text", "label"], rows, roles={"text": [0]})


def read_parallel(source: Path, target: Path, encoding: str | None) -> Table:
    paths = source, target

    def rows() -> Iterator[Row]:
        files = [read_text_lines(path, encoding) for path in paths]
        for number, lines in enumerate(zip_longest(*files), start=1):
            cells = [(line or "").strip() for line in lines]
            if not any(cells):
                continue
            if None in lines:
                short = paths[lines.index(None)].name
                raise ValueError(f"{short} ends before line {number}, and the other file does not.")
            yield Row(number, cells)

    return Table(source, ["text", "target"], rows, task="translation", roles={"text": [0]})
