"""Reading a labelled file for a model, and saying what was read."""

import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertzoo.data.reading import FileReader, Layout


@dataclass
class LabelledFile:
    reader: FileReader
    x: list[Any]
    y: Any  # None if the examples need no labels
    row_numbers: list[int]

    @classmethod
    def read(cls, path: Path, layout: Layout) -> "LabelledFile":
        reader = FileReader(path, layout)
        file = cls(reader, *reader.read())
        print(
            f"Read {len(file.x):,} examples from {path.name}: {reader.describe()}", file=sys.stderr
        )
        if counts := file.label_counts():
            shown = ", ".join(f"{label} ({count:,})" for label, count in counts.most_common(20))
            print(f"{len(counts)} labels: {shown}{', ...' * (len(counts) > 20)}", file=sys.stderr)
        return file

    @property
    def has_label_lists(self) -> bool:
        return isinstance(self.y[0], list)

    def label_counts(self) -> Counter[Any]:
        if self.reader.task not in ("classification", "tagging"):
            return Counter()
        return (
            Counter(label for row in self.y for label in row)
            if self.has_label_lists
            else Counter(self.y)
        )

    def fit_to(self, model: Any) -> None:
        """Spell the labels as the model does, and have it check each example."""
        spellings = {str(label).casefold(): label for label in getattr(model, "labels", None) or []}

        def spelt(label: Any) -> Any:
            return (
                [*map(spelt, label)]
                if isinstance(label, list)
                else spellings.get(str(label).casefold(), label)
            )

        self.y = spelt(self.y) if spellings else self.y
        try:
            with warnings.catch_warnings(action="ignore"):  # the real run will give them
                model.check(self.x, self.y)
        except (ValueError, TypeError) as error:
            raise ValueError(re.sub(r"(y )?at position (\d+)", self._place, str(error))) from None

    def _place(self, position: re.Match[str]) -> str:
        where = self.reader.table.where(self.row_numbers[int(position[2])])
        return where if position[1] else f"in {where}"
