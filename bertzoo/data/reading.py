"""From a user's file to the `x` and `y` of a task."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from bertzoo.data import targets
from bertzoo.data.columns import Chooser, Columns, is_position, listed
from bertzoo.data.formats import TABLE_SUFFIXES, open_table
from bertzoo.data.lines import format_suffix, has_tabs
from bertzoo.data.parallel import read_parallel
from bertzoo.data.table import Row, Table, is_blank
from bertzoo.notices import did_you_mean, warn
from bertzoo.storage import AnyPath
from bertzoo.text.inputs import is_multi_hot

TaskName = Literal[
    "classification",
    "regression",
    "tagging",
    "question-answering",
    "multiple-choice",
    "embedding",
    "translation",
]
FILE_TASKS = get_args(TaskName)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read a file. Columns go by name, in any letter case, or by position from 0."""

    text: Columns | None = None  # several are joined into one text
    pair: Columns | None = None
    label: Columns | None = None  # several: a column of 0 and 1 for each label
    options: Columns | None = None  # of multiple choice
    negative: Columns | None = None  # for embedding: texts that do not match the first
    targets: AnyPath | None = None  # a file with each line's translation
    task: str | None = None
    multi_label: str | None = None  # what stands between the labels in a cell
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip_missing: bool = False
    missing: str | int | None = None  # a label that stands for a missing one
    empty_labels: bool = False  # multi-label: an empty cell means that no label applies
    extra_cells: bool = False


class Example(NamedTuple):
    row: Row
    x: Any
    label: Any


class FileReader:
    """One pass over a file's examples. Only its first rows are held in memory."""

    def __init__(self, path: AnyPath, layout: Layout, labelled: bool = True) -> None:
        chosen = [layout.text, layout.pair, layout.label, layout.options, layout.negative]
        names = [each for each in chain(*map(listed, chosen)) if not is_position(each)]
        if layout.task not in (None, *FILE_TASKS):
            raise ValueError(
                f"No file is for {layout.task!r}. {did_you_mean(str(layout.task), FILE_TASKS)}"
            )
        self.layout, self.skipped = layout, 0
        self.table = table = _open(Path(path).expanduser(), layout, labelled, list(map(str, names)))
        self.task = layout.task or table.task or ("multiple-choice" if layout.options else None)
        if table.task not in (None, self.task):
            raise ValueError(f"{table.path.name} is a file for {table.task}, not for {self.task}.")
        sample = list(islice(table.rows, 1000))
        if not sample:
            raise ValueError(f"{table.path.name} has a header and no rows.")
        self._rows = chain(sample, table.rows)

        chooser = Chooser(table, sample)
        self.text, self.pair, self.label, self.options, self.negative = map(chooser.given, chosen)
        if self.task == "multiple-choice" and not self.options:
            self.options = chooser.options()
        if self.task == "embedding" and not self.negative:
            self.negative = chooser.negatives()
        if not self.text:
            alone = bool(self.pair) or self.task in ("tagging", "multiple-choice", "translation")
            self.text, second = chooser.texts(alone)
            self.pair = self.pair or second
        if self.task == "question-answering" and not self.pair:
            raise ValueError(
                "Name the question's column with --text and the context's with --pair."
            )
        if self.task == "embedding":
            self._check_matches(chooser)
        elif labelled and not self.label:
            self.label = chooser.label(is_text=self.task == "translation")
        labels = chooser.values[self.label[0]] if self.label and self.task != "translation" else []
        self._missing = targets.missing_markers(labels)
        if layout.missing is not None:
            self._missing.add(str(layout.missing))
        self._starts = [at for at, name in enumerate(chooser.names) if name == "answerstart"]

    def __iter__(self) -> Iterator[Example]:
        for row in self._rows:
            cells = self._whole(row)
            if absent := self._absent(cells):
                if not self.layout.skip_missing:
                    is_multi = absent == "label" and (self.layout.multi_label or self.label[1:])
                    raise ValueError(
                        f"{self.table.where(row.number)} has no {absent}. Fill it in, or drop such "
                        "rows with --skip-missing (skip_missing=True in Python)."
                        + " If it means that no label applies, pass --empty-labels."
                        * bool(is_multi)
                    )
                self.skipped += 1
                continue
            row = row._replace(cells=cells)
            yield Example(row, self._x(row.number, cells), self._label(row))
        if self.skipped:
            warn(
                f"Skipped {self.skipped} rows of {self.table.path.name} that lack a text or label."
            )

    def read(self) -> tuple[list[Any], Any, list[int]]:
        """`x`, `y`, and the number of each example's row."""
        x, cells, numbers = [], [], []
        for example in self:
            x.append(example.x)
            cells.append(example.label)
            numbers.append(example.row.number)
        if not x:
            raise ValueError(f"Every row of {self.table.path.name} lacks a text or label.")
        if self.task is None and isinstance(x[0], list):
            self.task = "tagging"

        def where(position: int) -> str:
            return self.table.where(numbers[position])

        if self.task == "tagging":
            x = [targets.as_items(words, None, where(at)) for at, words in enumerate(x)]
        return x, None if self.task == "embedding" else self._y(x, cells, where), numbers

    def describe(self) -> str:
        roles = {
            "text": self.text,
            "pair": self.pair,
            "negative": self.negative,
            "options": self.options,
            "label": self.label,
        }
        return ", ".join(
            f"{role} = {' + '.join(repr(self.table.names[at]) for at in positions)}"
            for role, positions in roles.items()
            if positions
        )

    def _check_matches(self, chooser: Chooser) -> None:
        """Without labels, each row's second text is taken to match its first."""
        if not self.pair:
            raise ValueError("Name the anchor's column with --text and the positive's with --pair.")
        if self.label or (chooser.named_labels() and not self.layout.pair):
            raise ValueError(
                f"{self.table.path.name} has labels, which this objective would ignore. If every "
                "pair in it is a match, name the columns with --text and --pair alone."
            )

    def _whole(self, row: Row) -> list[Any]:
        """The row's cells, one for each column."""
        width = len(self.table.names)
        if not self.layout.extra_cells and not all(map(is_blank, row.cells[width:])):
            raise ValueError(
                f"{self.table.where(row.number)} has {len(row.cells)} cells for {width} columns. "
                "If a text holds the separator, quote it. If the last cells do not matter, pass "
                "--extra-cells (extra_cells=True in Python)."
            )
        return row.cells[:width] + [""] * (width - len(row.cells))

    def _absent(self, cells: list[Any]) -> str | None:
        for role, positions in (
            ("text", self.text),
            ("second text", self.pair),
            ("options", self.options),
        ):
            if positions and all(is_blank(cells[at]) for at in positions):
                return role
        labels = [cells[at] for at in self.label]
        is_empty = all(map(is_blank, labels)) and not self.layout.empty_labels
        is_marked = any(isinstance(each, str) and each.strip() in self._missing for each in labels)
        return "label" if labels and (is_empty or is_marked) else None

    def _label(self, row: Row) -> Any:
        cells = [row.cells[at] for at in self.label]
        if len(cells) > 1:
            names = [self.table.names[at] for at in self.label]
            return targets.ticked(names, cells, self.table.where(row.number))
        if cells and self._starts and self.task == "question-answering":
            return [{"text": cells[0], "answer_start": row.cells[self._starts[0]]}]
        return next(iter(cells), None)

    def _x(self, number: int, cells: list[Any]) -> Any:
        def joined(positions: list[int]) -> Any:
            parts = [cells[at] for at in positions if not is_blank(cells[at])]
            if len(parts) == 1:
                return parts[0]
            if not all(isinstance(part, str) for part in parts):
                raise ValueError(f"{self.table.where(number)} has a list where a text should be.")
            return " ".join(parts)

        if self.options:
            options = [cells[at] for at in self.options]
            while is_blank(options[-1]):  # this question has fewer
                options.pop()
            return joined(self.text), options[0] if isinstance(options[0], list) else options
        negatives = [cells[at] for at in self.negative]
        negatives = [
            text
            for cell in negatives
            for text in (cell if isinstance(cell, list) else [cell])
            if not is_blank(text)
        ]
        return (
            (joined(self.text), joined(self.pair), *negatives) if self.pair else joined(self.text)
        )

    def _y(self, x: list[Any], cells: list[Any], where: targets.Where) -> list[Any]:
        if self.task == "translation":
            return cells
        if self.task == "question-answering":
            pairs = enumerate(zip(x, cells, strict=True))
            return [
                targets.as_answers(cell, context, where(at)) for at, ((_, context), cell) in pairs
            ]
        if self.task == "multiple-choice":
            return targets.as_choices(cells, [options for _, options in x], where)
        if self.task == "regression" or (self.task is None and targets.are_scores(cells)):
            return targets.as_scores(cells, where)
        if self.task == "tagging":
            return targets.as_label_lists(cells, None, where)
        layout = self.layout
        if layout.multi_label or layout.empty_labels or not all(isinstance(c, str) for c in cells):
            lists = targets.as_label_lists(cells, layout.multi_label or ",", where)
            if is_multi_hot(lists):
                return [[index for index, mark in enumerate(row) if mark] for row in lists]
            return lists
        return [label for (label,) in targets.as_labels([[cell] for cell in cells])]


def _open(path: Path, layout: Layout, labelled: bool, asked_for: list[str]) -> Table:
    if layout.targets:
        return read_parallel([path, Path(layout.targets).expanduser()], layout.encoding)
    has_columns = layout.text or layout.separator or format_suffix(path) in TABLE_SUFFIXES
    if (
        layout.task == "translation"
        and not has_columns
        and path.is_file()
        and not has_tabs(path, layout.encoding)
    ):
        if labelled:
            raise ValueError(
                f"{path.name} has one language. Name the other's file with --targets, or for a "
                "validation file with --validation-targets."
            )
        return read_parallel([path], layout.encoding)
    task = layout.task if labelled else None
    settings = layout.sheet, layout.encoding, layout.separator, layout.header
    return open_table(path, task, *settings, asked_for)


def read(
    path: AnyPath,
    text: Columns | None = None,
    pair: Columns | None = None,
    label: Columns | None = None,
    **layout: Any,
) -> tuple[list[Any], list[Any]]:
    """`x, y` for `fit`, from CSV, TSV, JSON Lines, Parquet, Excel, CoNLL(-U) or SQuAD JSON.

    Columns go by name or by position from 0, and are found by themselves where only one fits.
    `layout` takes `sheet`, `encoding`, `skip_missing` and the other fields of `Layout`.
    """
    return FileReader(path, Layout(text=text, pair=pair, label=label, **layout)).read()[:2]
