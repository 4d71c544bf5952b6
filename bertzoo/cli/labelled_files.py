"""Reading a file for a model, and saying what was read."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bertzoo.cli.printing import say
from bertzoo.data.labelled import LabelledFile
from bertzoo.data.layout import Layout
from bertzoo.data.reading import FileReader
from bertzoo.data.targets import label_key
from bertzoo.text.inputs import examples_named_by


def read_labelled(path: Path, layout: Layout, trained_on: Any = None) -> LabelledFile:
    file = LabelledFile(path, layout, trained_on)
    say(f"Read {len(file.x):,} examples from {path.name}: {file.reader.describe()}")
    if counts := file.label_counts():
        shown = ", ".join(f"{label} ({count:,})" for label, count in counts.most_common(20))
        say(f"{len(counts)} labels: {shown}{', ...' * (len(counts) > 20)}")
    return file


def unlabelled_texts(path: Path, layout: Layout, model: Any) -> list[Any]:
    """The file's different texts, or pairs, from the columns that the model reads."""
    reader = FileReader(path, replace(layout, task="classification"), trained_on=model.columns)
    check_pairs(reader, model)
    return list(dict.fromkeys(x for _, x in reader.with_text()))


def check_pairs(reader: FileReader, model: Any) -> None:
    """A model must get what it was trained on, unless the user has named the second text."""
    takes_pairs, name = getattr(model, "takes_pairs", None), reader.table.path.name
    if takes_pairs and not reader.pair:
        raise ValueError(
            f"The model was trained on pairs. Name their columns in {name} with --text and --pair."
        )
    if takes_pairs is False and reader.pair and not reader.layout.pair:
        raise ValueError(
            f"The model was trained on single texts, and {name} has pairs. Choose one with --text."
        )


def fit_to(file: LabelledFile, model: Any) -> None:
    """Spell the labels as the model does."""
    labels = model.labels or []
    spellings = {label_key(label): label for label in labels}

    def spelt(label: Any) -> Any:
        if isinstance(label, list):
            return [*map(spelt, label)]
        return label if label in labels else spellings.get(label_key(label), label)

    file.y = spelt(file.y) if spellings else file.y
    model.adapt_file(file)


@contextmanager
def naming_lines(model: Any, *files: LabelledFile | None) -> Iterator[None]:
    """If the model refuses an example within this, find it again, and name its line in the file."""
    try:
        yield
    except ValueError, TypeError:
        for file in filter(None, files):
            with examples_named_by(file.where), warnings.catch_warnings(action="ignore"):
                model.data.check(file.x, file.y)
        raise
