"""Reading a folder with one text per file and, if it is labelled, one subfolder per label."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bertzoo.data.layout import Layout
from bertzoo.data.lines import format_suffix, read_text_lines
from bertzoo.data.table import Row, Table

# Metadata files from operating systems and archives, and a data set's README and licence.
_NOT_DATA = re.compile(
    r"(.*/)?(\.|__MACOSX/|Thumbs\.db$|desktop\.ini$)|(readme|licen[cs]e)(\.[^/]*)?$", re.IGNORECASE
)


def read_folder(path: Path, layout: Layout, labelled: bool, other_formats: set[str]) -> Table:
    found = (
        Path(folder, name).relative_to(path).as_posix()
        for folder, _, names in os.walk(path, followlinks=True)
        for name in names
    )
    files = sorted(name for name in found if not _NOT_DATA.match(name))
    if not files:
        raise ValueError(f"There are no files in {path}.")
    for name in files:
        if format_suffix(Path(name)) in other_formats:
            raise ValueError(
                f"{path / name} is not a text file, and in a folder each file is one text. "
                "Move it out of the folder, or pass that file instead of the folder."
            )
        if labelled and name.count("/") > 1:
            raise ValueError(
                f"{path} has nested folders, such as {Path(name).parent}, so it is unclear which "
                "is the label. Pass the folder that has one subfolder for each label."
            )
    has_labels = any("/" in name for name in files)
    if labelled and not has_labels:
        raise ValueError(f"{path} has no labels. Put each label's files in a subfolder of its own.")

    strip = str.rstrip if layout.task == "tagging" else str.strip  # offsets count from the start

    def rows() -> Iterator[Row]:
        for number, name in enumerate(files, 1):
            lines = (line.rstrip("\r\n") for line in read_text_lines(path / name, layout.encoding))
            label = [name.rpartition("/")[0]] * has_labels
            yield Row(number, [name, strip("\n".join(lines)), *label])

    names = ["file", "text", *["label"] * has_labels]
    return Table(path, names, rows, roles={"text": [1]}, files=files)
