"""What every reader yields: named columns and numbered rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from bertzoo.data.cells import NUMBER, PRINTED, is_structured

_MOST_COUNTED = 10_000  # distinct values of a column, so that memory stays flat
_WORDY = re.compile(r"\S\s+\S|[^\x00-\x7f]")


class Row(NamedTuple):
    number: int  # its line, row or record number in the file
    cells: list[Any]  # text as it was written, or lists where the format has them
    record: dict[str, Any] | None = None  # with its own types, where the format has them
    extra_lines: int = 0  # the further lines that its multi-line cells span


@dataclass
class Profile:
    """Statistics of a column, counted over every row."""

    filled: int = 0
    numbers: int = 0
    structured: int = 0  # lists and objects, printed ones too
    wordy: int = 0
    characters: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # keyed by each value's prefix

    def add(self, cells: Iterable[Any]) -> None:
        texts = list(filter(None, map(str.strip, map(str, cells))))  # a list counts as its string
        self.filled += len(texts)
        self.numbers += _count(NUMBER.fullmatch, texts)
        self.structured += _count(is_structured, filter(PRINTED.match, texts))
        self.wordy += _count(_WORDY.search, texts)
        self.characters += sum(map(len, texts))
        has_room = len(self.counts) < _MOST_COUNTED
        beginnings = [text[:200] for text in texts]
        self.counts.update(beginnings if has_room else filter(self.counts.__contains__, beginnings))

    @property
    def is_numeric(self) -> bool:
        return self.numbers == self.filled > 0

    @property
    def is_structured(self) -> bool:
        return 2 * self.structured >= self.filled > 0

    @property
    def is_prose(self) -> bool:
        is_varied = len(self.counts) > min(self.filled / 4, 20)
        return 2 * self.wordy > self.filled and (is_varied or self.characters > 20 * self.filled)


def _count(test: Callable[[str], Any], texts: Iterable[str]) -> int:
    return len(list(filter(test, texts)))


@dataclass
class Table:
    path: Path
    names: list[str]  # without a header: "0", "1", ...
    rows: Callable[[], Iterable[Row]]  # each call is a new pass, so no file has to fit in memory
    unit: str = "line"  # what a row's number counts
    task: str | None = None  # if the format implies a task
    roles: dict[str, list[int]] = field(default_factory=dict)  # columns implied by the format
    tag_names: dict[int, list[str]] = field(default_factory=dict)  # for columns of integer tags
    files: list[str] | None = None  # for a folder, the file of each row

    def where(self, number: int) -> str:
        if self.files:
            return str(self.path / self.files[number - 1])
        return f"{self.path.name}, {self.unit} {number}"

    @cached_property
    def profiles(self) -> list[Profile]:
        profiles = [Profile() for _ in self.names]
        for chunk in batched((row.cells for row in self.rows()), 1024, strict=False):
            for profile, cells in zip(profiles, zip_longest(*chunk, fillvalue=""), strict=False):
                profile.add(cells)
        return profiles
