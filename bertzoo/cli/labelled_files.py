"""Reading a file for a model, and saying what was read."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from bertzoo.cli.printing import say
from bertzoo.data.labelled import LabelledFile
from bertzoo.data.layout import Layout
from bertzoo.data.reading import FileReader
from bertzoo.data.targets import label_key
from bertzoo.text.entities import bio_tags
from bertzoo.text.spans import Span


def read_labelled(path: Path, layout: Layout, trained_on: Any = None) -> LabelledFile:
    file = LabelledFile(path, layout, trained_on)
    say(f"Read {len(file.x):,} examples from {path.name}: {file.reader.describe()}")
    if counts := _label_counts(file):
        shown = ", ".join(f"{label} ({count:,})" for label, count in counts.most_common(20))
        say(f"{len(counts)} labels: {shown}{', ...' * (len(counts) > 20)}")
    return file


def labels_for_a_model(file: LabelledFile) -> list[Any] | None:
    found = sorted(_label_counts(file))
    if file.task == "tagging" and isinstance(file.x[0], str):
        return sorted(bio_tags(found))
    if _has_numbered_tags(file) and re.search("ner|entit|iob|bio", _label_column(file).lower()):
        raise _numbers_need_names(file)
    is_named = file.label_names and set(found) <= set(file.label_names)
    return file.label_names if is_named else found or None


def is_multi_label(file: LabelledFile) -> bool:
    """Annotation tools write a single label as a list too."""
    is_asked_for = file.layout.multi_label or file.layout.empty_labels or file.reader.label[1:]
    return bool(is_asked_for) or any(isinstance(row, list) and len(row) > 1 for row in file.y)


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
    """Spell the labels as the model does, and have it check each example."""
    labels = getattr(model, "labels", None) or []
    spellings = {label_key(label): label for label in labels}

    def spelt(label: Any) -> Any:
        if isinstance(label, list):
            return [*map(spelt, label)]
        return label if label in labels else spellings.get(label_key(label), label)

    def place(position: re.Match[str]) -> str:
        where = file.where(int(position[2]))
        return where if position[1] else f"in {where}"

    file.y = spelt(file.y) if spellings else file.y
    if _has_numbered_tags(file) and isinstance(labels[0], str) and not model.numbered_tags:
        raise _numbers_need_names(file)
    if getattr(model, "multi_label", None) is False:
        file.require_a_label()
    if getattr(model, "multi_label", False) and not isinstance(file.y[0], list):
        if not set(file.y) <= set(labels):
            raise ValueError(
                "This model is multi-label. Name the labels' separator with --multi-label."
            )
        file.y = [[label] for label in file.y]
    try:
        with warnings.catch_warnings(action="ignore"):  # the real run will give them
            model.check(file.x, file.y)
    except (ValueError, TypeError) as error:
        raise ValueError(re.sub(r"(y )?at position (\d+)", place, str(error))) from None


def _label_counts(file: LabelledFile) -> Counter[Any]:
    if file.task not in ("classification", "tagging"):
        return Counter()
    labels = (each for row in file.y for each in (row if isinstance(row, list) else [row]))
    return Counter(each.label if isinstance(each, Span) else each for each in labels)


def _has_numbered_tags(file: LabelledFile) -> bool:
    return file.task == "tagging" and any(isinstance(tag, int) for row in file.y for tag in row)


def _label_column(file: LabelledFile) -> str:
    return file.table.names[file.reader.label[0]]


def _numbers_need_names(file: LabelledFile) -> ValueError:
    return ValueError(
        f"The tags in {_label_column(file)!r} of {file.table.path.name} are numbers, which do not "
        "show where entities begin. Name them in order, as in --labels O,B-PER,I-PER."
    )
