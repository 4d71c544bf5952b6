"""The texts of a file to embed or search: a table's column, or plain lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bertzoo.data.lines import format_suffix, has_tabs, read_lines
from bertzoo.data.reading import FileReader, Layout
from bertzoo.notices import warn


class NumberedText(NamedTuple):
    number: int  # of its line or row, where a person finds it in the file
    text: str


def read_texts(path: Path, layout: Layout) -> Iterator[NumberedText]:
    """A .txt file is one text a line, unless it has tabs or `layout` says that it has columns."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    has_columns = layout.text or layout.separator or layout.header is not None
    if (
        format_suffix(path) in (".txt", "")
        and not has_columns
        and not has_tabs(path, layout.encoding)
    ):
        return _lines(path, layout.encoding)
    reader = FileReader(path, layout, labelled=False)
    if reader.pair:
        raise ValueError(f"{path.name} has pairs: {reader.describe()}. Choose one with --text.")
    return (NumberedText(example.row.number, example.x) for example in reader)


def _lines(path: Path, encoding: str | None) -> Iterator[NumberedText]:
    count = last = 0
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if "\0" in line:
            raise ValueError(f"{path} is binary, or UTF-16 without --encoding. It is not text.")
        if line.strip():
            count, last = count + 1, number
            yield NumberedText(number, line.strip())
    if not count:
        raise ValueError(f"{path.name} is empty.")
    if last > count:
        warn(f"Skipped {last - count:,} blank lines of {path.name}. They have no vector.")
