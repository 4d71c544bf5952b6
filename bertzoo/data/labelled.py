"""Reading a user's file into the `x` and `y` of a task."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from bertzoo.data import annotations, targets
from bertzoo.data.cells import is_blank, is_structured, unprinted
from bertzoo.data.layout import Columns, Layout
from bertzoo.data.names import WORDS, plain_name
from bertzoo.data.reading import Example, FileReader
from bertzoo.data.table import Row
from bertzoo.notices import warn
from bertzoo.storage import AnyPath
from bertzoo.text.entities import is_entity_tag
from bertzoo.text.inputs import is_multi_hot
from bertzoo.text.spans import Span, checked_spans

_EMPTY_LABELS = "If it means that none applies, pass --empty-labels."


class LabelledFile:
    """A whole file's `x`, its `y` (None if the task needs no labels), and where each example is."""

    def __init__(
        self, path: AnyPath, layout: Layout, trained_on: Mapping[str, Any] | None = None
    ) -> None:
        self.reader = reader = FileReader(path, layout, labelled=True, trained_on=trained_on)
        self.task, self.layout, self.table = reader.task, reader.layout, reader.table
        examples = self._complete(list(reader))
        self.row_numbers = [each.row.number for each in examples]
        self.x = [each.x for each in examples]
        self.y: Any = self._y([each.row for each in examples]) if reader.label else None

    def where(self, position: int) -> str:
        return self.table.where(self.row_numbers[position])

    @property
    def label_names(self) -> list[str] | None:
        """What the numbers 0, 1, ... in the label's column stand for, if that is known."""
        own = self.table.tag_names.get(self.reader.label[0]) if self.task == "tagging" else None
        return list(own or self.layout.labels or []) or None

    def label_counts(self) -> Counter[Any]:
        """How often each label, tag or type of span occurs. Other targets are not counted."""
        if self.task not in ("classification", "tagging"):
            return Counter()
        found = (each for row in self.y for each in (row if isinstance(row, list) else [row]))
        return Counter(each.label if isinstance(each, Span) else each for each in found)

    def labels(self) -> list[Any] | None:
        """For a new model: in the order of `label_names` if those cover them, else sorted."""
        found, names = sorted(self.label_counts()), self.label_names
        return names if names and set(found) <= set(names) else found or None

    def require_a_label(self) -> None:
        """For a model that gives each text one label, an empty list is a missing label."""
        kept = [at for at, labels in enumerate(self.y) if labels != []]
        if skipped := len(self.y) - len(kept):
            if not self.layout.skip_missing:
                row = Row(self.row_numbers[self.y.index([])], [])
                raise self.reader.missing(row, "label", _EMPTY_LABELS)
            warn(f"Skipped {skipped:,} rows of {self.table.path.name} that lack a label.")
            parts = self.x, self.y, self.row_numbers
            self.x, self.y, self.row_numbers = ([part[at] for at in kept] for part in parts)

    def _complete(self, examples: list[Example]) -> list[Example]:
        """The examples that have both a text and a label."""
        name, layout, columns = self.table.path.name, self.layout, self.reader.label
        accepted = [each for each in examples if not annotations.was_rejected(each.row.record)]
        if rejected := len(examples) - len(accepted):
            warn(f"Left out {rejected:,} examples of {name} that were rejected or ignored.")
        markers = set() if layout.missing is None else {str(layout.missing)}
        if self.task not in ("translation", "question-answering"):  # any text is valid there
            cells = [each.row.cells[at] for each in accepted for at in columns]
            markers |= targets.missing_markers(cells) - set(layout.labels or ())

        def has_label(row: Row) -> bool:
            cells = [row.cells[at] for at in columns]
            may_be_empty = layout.empty_labels or (
                self.task == "tagging"
                and annotations.means_no_entities(
                    dict(zip(self.table.names, row.cells, strict=True))
                )
            )
            is_marked = any(isinstance(cell, str) and cell.strip() in markers for cell in cells)
            if cells and (is_marked or (all(map(is_blank, cells)) and not may_be_empty)):
                if not layout.skip_missing:
                    raise self.reader.missing(row, "label", self._hint())
                return False
            return True

        kept = [each for each in accepted if each.x is not None and has_label(each.row)]
        if not kept:
            raise ValueError(f"Every row of {name} lacks a text or label.")
        if skipped := len(accepted) - len(kept):
            warn(f"Skipped {skipped:,} rows of {name} that lack a text or label.")
        return kept

    def _hint(self) -> str:
        is_list = self.layout.multi_label or self.reader.label[1:] or self.task == "tagging"
        return _EMPTY_LABELS if is_list else ""

    def _y(self, rows: list[Row]) -> list[Any]:
        columns, where = self.reader.label, self.where
        if len(columns) > 1:
            names = [self.table.names[at] for at in columns]
            marks = ([row.cells[at] for at in columns] for row in rows)
            return [targets.ticked(names, each, where(at)) for at, each in enumerate(marks)]
        cells = [row.cells[columns[0]] for row in rows]
        if self.task == "translation":
            return cells
        if self.task == "question-answering":
            return self._answers(rows, cells)
        if self.task == "multiple-choice":
            return targets.as_choices(cells, [options for _, options in self.x], where)
        if any(map(is_structured, cells)):
            cells = [unprinted(cell, where(at)) for at, cell in enumerate(cells)]
        if self.task == "tagging" or (self.task is None and self._are_tags(cells)):
            self.task = "tagging"
            return self._tags(cells)
        is_open = self.task is None and not (self.layout.multi_label or self.layout.labels)
        name = self.table.names[columns[0]]
        if self.task == "regression" or (is_open and targets.are_scores(cells, name, where)):
            return targets.as_scores(cells, where)
        return self._labels(cells)

    def _labels(self, cells: list[Any]) -> list[Any]:
        layout, names = self.layout, self.label_names
        if layout.multi_label or layout.empty_labels or not all(isinstance(c, str) for c in cells):
            lists = targets.as_label_lists(cells, layout.multi_label or ",", self.where)
            marks = [[{"True": 1, "False": 0}.get(each, each) for each in row] for row in lists]
            if is_multi_hot(marks):
                lists = [[index for index, mark in enumerate(row) if mark] for row in marks]
            return targets.named(lists, names, self.where)
        lists = targets.as_labels([[cell] for cell in cells])
        return [label for (label,) in targets.named(lists, names, self.where)]

    def _are_tags(self, cells: list[Any]) -> bool:
        """Whether each cell has an entity tag for each word of its text."""
        lists = [cell.split() if isinstance(cell, str) else cell for cell in cells]
        return any(len(each) > 1 for each in lists) and all(
            isinstance(text, str) and len(text.split()) == len(tags) and is_entity_tag(tag)
            for text, tags in zip(self.x, lists, strict=True)
            for tag in tags or [""]
        )

    def _tags(self, cells: list[Any]) -> list[Any]:
        """Spans if the cells hold any. Else tags, and then `x` becomes lists of words."""
        where, cells = self.where, [cell or [] for cell in map(targets.as_records, cells)]
        items = [item for cell in cells if isinstance(cell, list) for item in cell]
        is_text = all(isinstance(text, str) for text in self.x)
        if any(isinstance(item, list | dict) for item in items) or (is_text and not any(cells)):
            pairs = enumerate(zip(self.x, cells, strict=True))
            spans = [checked_spans(text, cell, where(at)) for at, (text, cell) in pairs]
            self._check_offsets(spans)
            labels = targets.as_labels([[str(span.label) for span in each] for each in spans])
            return [
                [span._replace(label=label) for span, label in zip(*both, strict=True)]
                for both in zip(spans, targets.named(labels, self.label_names, where), strict=True)
            ]
        self.x = [targets.as_items(words, None, where(at)) for at, words in enumerate(self.x)]
        if is_text and len(self.x) > 2 and all(len(words) == 1 for words in self.x):
            raise ValueError(
                f"{self.table.path.name} has a word in each row. Name its columns `word` and "
                "`sentence_id`, so that the words can be grouped into sentences."
            )
        tags = targets.as_label_lists(cells, None, where)
        for at, (words, own) in enumerate(zip(self.x, tags, strict=True)):
            if len(words) != len(own):
                raise ValueError(f"{where(at)} has {len(words)} words but {len(own)} tags.")
        return targets.named(tags, self.label_names, where)

    def _check_offsets(self, spans: list[list[Span]]) -> None:
        """Offsets that count tokens or bytes mostly fall inside words."""
        has_tokens = not WORDS.isdisjoint(map(plain_name, self.table.names))
        inside = [
            (at, text[span.start : span.end])
            for at, (text, own) in enumerate(zip(self.x, spans, strict=True))
            for span in own
            if any(
                re.fullmatch("[A-Za-z][a-z]", text[end - 1 : end + 1])
                for end in span[: 1 + has_tokens]
            )
        ]
        if 2 * len(inside) > sum(map(len, spans)) > 1 - has_tokens:
            raise ValueError(
                f"Most spans begin or end inside a word, as {inside[0][1]!r} does in "
                f"{self.where(inside[0][0])}. Offsets must count characters, not tokens or bytes."
            )

    def _answers(self, rows: list[Row], cells: list[Any]) -> list[Any]:
        starts = [
            at for at, name in enumerate(self.table.names) if plain_name(name) == "answerstart"
        ]
        answers = []
        for at, (row, cell, (_, context)) in enumerate(zip(rows, cells, self.x, strict=True)):
            if not (isinstance(cell, str) and cell.strip() in context):  # "[1]" may be the answer
                cell = unprinted(cell, self.where(at))
            if starts and not is_blank(start := unprinted(row.cells[starts[0]], self.where(at))):
                cell = {"text": cell, "answer_start": start}
            answers.append(targets.as_answers(cell, context, self.where(at)))
        return answers


def read(
    path: AnyPath,
    text: Columns | None = None,
    pair: Columns | None = None,
    label: Columns | None = None,
    **layout: Any,
) -> tuple[list[Any], list[Any]]:
    """`x, y` for `fit`, from a table, CoNLL, SQuAD, span annotations, fastText or a folder.

    Columns are given by name or by position from 0, and are inferred where only one fits.
    `layout` takes `sheet`, `encoding`, `skip_missing` and the other fields of `Layout`.
    """
    file = LabelledFile(path, Layout(text=text, pair=pair, label=label, **layout))
    return file.x, file.y
