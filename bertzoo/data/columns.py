"""Which column is which: by the user's word, by a usual name, or as the only one that fits."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NoReturn

from bertzoo.data.table import Row, Table, is_blank
from bertzoo.notices import warn

Column = str | int
Columns = Column | Sequence[Column]

_TEXT_NAMES = {
    "text",
    "sentence",
    "document",
    "review",
    "word",
    "words",
    "token",
    "tokens",
    "텍스트",
    "문장",
}
_PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("1string", "2string"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "sentence"),
    ("query", "passage"),
    ("anchor", "positive"),
    ("query", "positive"),
    ("text", "pair"),
)
_LABEL_NAMES = {
    *("label", "labels", "goldlabel", "target", "class", "score", "answer", "answers"),
    *("tag", "tags", "nertags", "upos", "레이블", "라벨"),
}
KNOWN_NAMES = _TEXT_NAMES | _LABEL_NAMES | {name for pair in _PAIR_NAMES for name in pair}

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def plain_name(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold()) or name


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_NUMBER.fullmatch(cell))


def is_position(column: Column) -> bool:
    return bool(re.fullmatch(r"-?\d+", str(column)))


def listed(columns: Columns | None) -> list[Column]:
    return [] if columns is None else [columns] if isinstance(columns, Column) else list(columns)


class Chooser:
    """Chooses columns from a table's first rows. No column is chosen twice without being asked."""

    def __init__(self, table: Table, sample: list[Row]) -> None:
        self.table, self.names = table, [plain_name(name) for name in table.names]
        self.values = [
            [row.cells[at] for row in sample if at < len(row.cells) and not is_blank(row.cells[at])]
            for at in range(len(table.names))
        ]
        self.taken: set[int] = set()
        self.free = [at for at, values in enumerate(self.values) if 2 * len(values) >= len(sample)]

    def given(self, columns: Columns | None) -> list[int]:
        """The positions of columns that the user gave by name, or by position from 0."""
        return self._take([self._position(column) for column in listed(columns)])

    def texts(self, alone: bool) -> tuple[list[int], list[int]]:
        """The text column and, unless `alone`, the second of a pair if the table is of pairs."""
        if not alone:
            for pair in _PAIR_NAMES:
                if set(pair) <= {self.names[at] for at in self.free}:
                    return self.given(pair[0]), self.given(pair[1])
        found = [at for at in self.free if self.names[at] in _TEXT_NAMES]
        if any(map(self._is_prose, self.free)):  # then a "words" or "tokens" of numbers is a count
            found = [at for at in found if not all(map(is_number, self.values[at]))]
        unnamed = [at for at in self.free if self.names[at] not in _LABEL_NAMES]
        found = found or [at for at in unnamed if self._is_prose(at)]
        found = found or [at for at in unnamed if not all(map(is_number, self.values[at]))]
        if len(found) != 1:
            self._refuse("text", found, "--text, and the second text of a pair with --pair")
        self._take(found)
        if not alone and (
            unused := [at for at in unnamed if at in self.free and self._is_prose(at)]
        ):
            warn(
                f"The text is {self.table.names[found[0]]!r} alone. To use "
                f"{self.table.names[unused[0]]!r} too, name both with --text or --pair."
            )
        return found, []

    def named_labels(self) -> list[int]:
        named = [at for at, name in enumerate(self.names) if name in _LABEL_NAMES]
        return [at for at in named if at not in self.taken]

    def negatives(self) -> list[int]:
        named = [
            at for at, name in enumerate(self.names) if re.fullmatch(r"(hard)?negatives?\d*", name)
        ]
        return self._take([at for at in named if at not in self.taken])

    def label(self, is_text: bool = False) -> list[int]:
        found = self.named_labels() or [
            at
            for at in self.free
            if (self._is_prose(at) if is_text else not (self._is_id(at) or self._is_prose(at)))
        ]
        if len(found) != 1:
            self._refuse("label", found, "--label")
        return self._take(found)

    def options(self) -> list[int]:
        found = [at for at, name in enumerate(self.names) if re.match("option|choice|ending", name)]
        if not found:
            self._refuse("options", found, "--options, once for each")
        return self._take(found)

    def _take(self, positions: list[int]) -> list[int]:
        self.taken.update(positions)
        self.free = [at for at in self.free if at not in positions]
        return positions

    def _position(self, column: Column) -> int:
        names = self.table.names
        found = [at for at, name in enumerate(names) if name == column]
        if not found and is_position(column):
            found = [int(column) % len(names)] if -len(names) <= int(column) < len(names) else []
        elif not found:
            found = [at for at, name in enumerate(self.names) if name == plain_name(str(column))]
        if len(found) > 1:
            raise ValueError(f"{column!r} names columns {found}. Choose one by its position.")
        if found:
            return found[0]
        raise ValueError(f"{self.table.path.name} has no column {column!r}. {self._describe()}")

    def _is_prose(self, at: int) -> bool:
        values = [str(value) for value in self.values[at]]
        wordy = sum(" " in value.strip() or not value.isascii() for value in values)
        is_varied = len(set(values)) > min(len(values) / 4, 20)
        is_long = sum(map(len, values)) > 20 * len(values)
        return 2 * wordy > len(values) and (is_varied or is_long)

    def _is_id(self, at: int) -> bool:
        values = [str(value) for value in self.values[at]]
        named_so = re.search(r"(^|[\W_])(id|index|idx)$", self.table.names[at], re.IGNORECASE)
        is_key = len(set(values)) == len(values) > 5 and not any("." in value for value in values)
        counts_rows = len(values) > 3 and values == list(map(str, range(len(values))))
        return bool(named_so) or is_key or counts_rows

    def _refuse(self, role: str, found: list[int], flag: str) -> NoReturn:
        doubt = (
            f"several columns could be the {role}" if found else f"no column looks like the {role}"
        )
        raise ValueError(
            f"In {self.table.path.name}, {doubt}. Choose with {flag}. {self._describe()}"
        )

    def _describe(self) -> str:
        columns = [
            f"{at} {name}" if name != str(at) else f"{at} ({str(next(iter(values), ''))[:24]!r})"
            for at, (name, values) in enumerate(zip(self.table.names, self.values, strict=True))
        ]
        return f"The columns are: {', '.join(columns)}."
