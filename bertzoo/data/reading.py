"""Streaming a file's examples, and choosing the columns for the input and the label."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bertzoo.data.cells import is_blank, unprinted
from bertzoo.data.columns import Chooser, is_position
from bertzoo.data.formats import open_table
from bertzoo.data.layout import ROLES, Layout
from bertzoo.data.names import ANY_LABEL, plain_name
from bertzoo.data.table import Row, Table
from bertzoo.notices import warn
from bertzoo.storage import AnyPath

_LABEL_SETTINGS = ("multi_label", "empty_labels", "labels")


class Example(NamedTuple):
    row: Row
    x: Any  # None if the row lacks a text


class FileReader:
    """Streams every row of a file, including those without a text, so that results stay aligned.

    `trained_on` is the `columns()` of a model's training file. They are used where this file has
    them and `layout` names no others.
    """

    def __init__(
        self,
        path: AnyPath,
        layout: Layout,
        labelled: bool = False,
        trained_on: Mapping[str, Any] | None = None,
    ) -> None:
        known = [each for role in ROLES for each in layout.columns(role)]
        known += [each for role in ROLES for each in (trained_on or {}).get(role, ())]
        expected = [str(each) for each in known if not is_position(each)]
        self.table = table = open_table(Path(path).expanduser(), layout, labelled, expected)
        if not next(iter(table.rows()), None):
            raise ValueError(f"{table.path.name} is empty: it has no rows.")
        self.layout = layout = _as_in_training(layout, table, trained_on or {}, labelled)
        self.labelled = labelled
        task = layout.task or table.task or ("multiple-choice" if layout.options else None)
        if table.task not in (None, task):
            raise ValueError(f"{table.path.name} is a file for {table.task}, not for {task}.")

        chooser = Chooser(table)
        self.text, self.pair, self.negative, self.options, self.label = (
            chooser.given(layout.columns(role)) for role in ROLES
        )
        self.task = task = task or (chooser.task(self.text, self.label) if labelled else None)
        if task == "multiple-choice":
            self.options = self.options or chooser.options()
        if task == "embedding":
            self.negative = self.negative or chooser.negatives()
        needs_label = labelled and task != "embedding"
        if needs_label:
            self.label = self.label or chooser.named_label(task)
        if not self.text:
            alone = bool(self.pair) or task in ("tagging", "multiple-choice", "translation")
            self.text, second = chooser.texts(task, alone)
            self.pair = self.pair or second
        if task == "question-answering" and not self.pair:
            raise ValueError(
                "Name the question's column with --text and the context's with --pair."
            )
        if task == "embedding":
            self._check_matches(chooser)
        elif needs_label:
            self.label = self.label or chooser.only_label(task)
        may_be_lists = self.options + self.negative + self.text * (task == "tagging")
        self._lists = [at for at in may_be_lists if table.profiles[at].is_structured]

    def __iter__(self) -> Iterator[Example]:
        skipped = 0
        for row in self.table.rows():
            row = self._padded(row)
            absent = self._absent(row.cells)
            # In a single column, a missing text and an empty line look the same. In a folder of
            # documents, an empty file is no mistake.
            may_be_blank = len(row.cells) == 1 or (self.table.files and not self.labelled)
            if absent and not (self.layout.skip_missing or may_be_blank):
                raise self.missing(row, absent)
            skipped += bool(absent)
            yield Example(row, None if absent else self._x(row))
        if skipped and not self.labelled:
            unit = "files" if self.table.files else "rows"
            warn(f"Skipped {skipped:,} {unit} of {self.table.path.name} that lack a text.")

    def with_text(self) -> Iterator[Example]:
        return (example for example in self if example.x is not None)

    def chunks(self, size: int) -> Iterator[list[Example]]:
        """The rows, `size` texts at a time. The last chunk may hold only rows without a text."""
        chunk, texts, total = [], 0, 0
        for example in self:
            chunk.append(example)
            texts += example.x is not None
            if texts == size:
                yield chunk
                chunk, texts, total = [], 0, total + size
        if not total + texts:
            raise ValueError(f"Every row of {self.table.path.name} lacks a text.")
        if chunk:
            yield chunk

    def missing(self, row: Row, what: str, hint: str = "") -> ValueError:
        return ValueError(
            f"{self.table.where(row.number)} has no {what}. Fill it in, or skip such rows "
            f"with --skip-missing (skip_missing=True in Python). {hint}".strip()
        )

    def columns(self) -> dict[str, Any]:
        """The column settings that a model stores, to read later files like its training file."""
        names = self.table.names
        chosen = {role: [names[at] for at in getattr(self, role)] for role in ROLES}
        settings = {name: getattr(self.layout, name) for name in _LABEL_SETTINGS}
        return {key: it for key, it in (chosen | settings | {"count": len(names)}).items() if it}

    def describe(self) -> str:
        columns = self.columns()
        return ", ".join(
            f"{role} = {' + '.join(map(repr, columns[role]))}" for role in ROLES if role in columns
        )

    def _check_matches(self, chooser: Chooser) -> None:
        """Without labels, each row's second text is assumed to match its first."""
        if not self.pair:
            raise ValueError("Name the anchor's column with --text and the positive's with --pair.")
        if self.label or (chooser.named(ANY_LABEL) and not self.layout.pair):
            raise ValueError(
                f"{self.table.path.name} has labels, which this objective would ignore. If every "
                "pair in it is a match, name the columns with --text and --pair alone."
            )

    def _padded(self, row: Row) -> Row:
        """The row, padded or trimmed to one cell per column."""
        width = len(self.table.names)
        if len(row.cells) == width:
            return row
        if not self.layout.extra_cells and not all(map(is_blank, row.cells[width:])):
            raise ValueError(
                f"{self.table.where(row.number)} has {len(row.cells)} cells for {width} columns. "
                "If a text holds the separator, quote it. If the last cells do not matter, pass "
                "--extra-cells (extra_cells=True in Python)."
            )
        return row._replace(cells=row.cells[:width] + [""] * (width - len(row.cells)))

    def _absent(self, cells: list[Any]) -> str | None:
        roles = (("text", self.text), ("second text", self.pair), ("options", self.options))
        for role, positions in roles:
            if positions and all(is_blank(cells[at]) for at in positions):
                return role
        return None

    def _x(self, row: Row) -> Any:
        is_plain = len(self.text) == 1 and not (self.pair or self.options or self._lists)
        if is_plain and isinstance(text := row.cells[self.text[0]], str):
            return text  # fast path for the usual case, which matters in a large file
        cells, where = list(row.cells), self.table.where(row.number)
        for at in self._lists:
            cells[at] = unprinted(cells[at], where)

        def joined(positions: list[int]) -> Any:
            parts = [cells[at] for at in positions if not is_blank(cells[at])]
            if self.task == "tagging" and len(parts) == 1 and isinstance(parts[0], list):
                return parts[0]
            if not all(isinstance(part, str) for part in parts):
                raise ValueError(f"{where} has a list where a text should be.")
            return " ".join(parts)

        def flat(positions: list[int]) -> list[Any]:
            # The datasets library has choices as {"text": [...], "label": [...]}.
            given = (
                c.get("text", "") if isinstance(c := cells[at], dict) else c for at in positions
            )
            return [text for each in given for text in (each if isinstance(each, list) else [each])]

        if self.options:
            options = flat(self.options)
            while options and is_blank(options[-1]):  # this question has fewer options
                options.pop()
            return joined(self.text), options
        if self.pair:
            negatives = (text for text in flat(self.negative) if not is_blank(text))
            return joined(self.text), joined(self.pair), *negatives
        return joined(self.text)


def _as_in_training(
    layout: Layout, table: Table, trained_on: Mapping[str, Any], labelled: bool
) -> Layout:
    """`layout`, with the training file's columns for the roles that it leaves unset."""
    names = set(map(plain_name, table.names))

    own = {each for role in ROLES[:-1] for each in trained_on.get(role, ())}

    def has(column: str) -> bool:
        if is_position(column):  # a position is valid only in a file with the same layout
            pairs = zip(table.names, table.profiles, strict=True)
            prose = {name for name, profile in pairs if profile.is_prose}
            if trained_on["count"] != len(table.names) or (prose - own and own - prose):
                return False
        return plain_name(column) in names

    inputs = {role: trained_on[role] for role in ROLES[:-1] if role in trained_on}
    if layout.text is not None:  # then reuse only the second text's column
        inputs = {role: each for role, each in inputs.items() if role == "pair"}
    found = [has(column) for columns in inputs.values() for column in columns]
    if any(found) and not all(found) and layout.text is None and len(inputs["text"]) > 1:
        raise ValueError(
            f"The model was trained on the columns {' + '.join(inputs['text'])}, and "
            f"{table.path.name} lacks one of them. To read others, name them with --text."
        )
    taken = {plain_name(str(each)) for role in ROLES for each in layout.columns(role)}
    kept = inputs if all(found) else {}
    if labelled and "label" in trained_on and all(map(has, trained_on["label"])):
        kept = kept | {"label": trained_on["label"]}
    kept = {role: each for role, each in kept.items() if taken.isdisjoint(map(plain_name, each))}
    kept |= {name: trained_on[name] for name in _LABEL_SETTINGS if name in trained_on}
    unset = {
        name: it for name, it in kept.items() if getattr(layout, name) is getattr(Layout, name)
    }
    return replace(layout, **unset)
