"""The user's options for reading a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from bertzoo.notices import did_you_mean
from bertzoo.storage import AnyPath

Column = str | int
Columns = Column | Sequence[Column]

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
# Embedding objectives whose files look like another task's.
OBJECTIVE_FILES = {"sts": "regression", "nli": "classification"}
ROLES = ("text", "pair", "negative", "options", "label")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read a file. Columns are given by name (case-insensitive) or by position from 0."""

    text: Columns | None = None  # several are joined into one text
    pair: Columns | None = None
    label: Columns | None = None  # several: a column of 0 and 1 for each label
    options: Columns | None = None  # for multiple choice
    negative: Columns | None = None  # for embedding: texts that do not match the first
    targets: AnyPath | None = None  # a file with each line's translation
    task: str | None = None
    labels: Sequence[str] | None = None  # the names of labels or tags that are written 0, 1, ...
    multi_label: str | None = None  # the separator between the labels in a cell
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip_missing: bool = False
    missing: str | int | None = None  # a label value that means "missing"
    empty_labels: bool = False  # an empty cell means that no label, or no entity, applies
    extra_cells: bool = False

    def __post_init__(self) -> None:
        if self.task not in (None, *FILE_TASKS):
            hint = did_you_mean(str(self.task), FILE_TASKS)
            raise ValueError(f"Cannot read a file for the task {self.task!r}. {hint}")

    def columns(self, role: str) -> list[Column]:
        """The columns that were given for one of `ROLES`."""
        given = getattr(self, role)
        return [] if given is None else [given] if isinstance(given, Column) else list(given)
