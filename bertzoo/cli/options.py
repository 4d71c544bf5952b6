"""The options that several commands share."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from bertzoo.data.corpus import DocumentKind
from bertzoo.data.layout import Layout

DEFAULT_MODEL = "bert-base-uncased"

Model = Annotated[str, Option(help="A preset, a Hugging Face id, a folder or a .keras file.")]
Dtype = Annotated[str, Option(help="float32, mixed_bfloat16, mixed_float16, int8 or auto.")]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
NoAnswer = Annotated[
    bool, Option("--no-answer", help="Allow the empty answer, for a published SQuAD 2.0 model.")
]

MaxLength = Annotated[int | None, Option(help="Tokens in a text or window.")]
Pooling = Annotated[
    Literal["mean", "cls", "max", "last"] | None,
    Option(help="By default the model's own, or else mean."),
]
Objective = Annotated[
    Literal["sts", "nli", "contrastive", "triplet"] | None,
    Option(help="For an embedder: scored pairs, labelled pairs, matching pairs, or triples."),
]

# Training
Output = Annotated[Path, Option(help="The folder for the model, its checkpoints and its log.")]
LearningRate = Annotated[
    float | None, Option(help="The peak. For BERT-base 3e-5, or 1e-4 from scratch.")
]
Accumulate = Annotated[int | None, Option(min=1, help="Batches for each update.")]
Recompute = Annotated[bool, Option("--recompute", help="Less memory, for a third more time.")]
CheckpointEvery = Annotated[
    int | None, Option(min=1, help="Batches between checkpoints. By default, ten minutes' worth.")
]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Log to OUTPUT/tensorboard too.")]

Document = Annotated[DocumentKind, Option(help="In raw text. Blank lines part blocks.")]

# How to read a file. Each is the field of `Layout` that has its parameter's name.
Text = Annotated[
    list[str] | None,
    Option(help="The text's column, by name or by position from 0. Repeat it to join several."),
]
Pair = Annotated[list[str] | None, Option(help="The column of a pair's second text.")]
Label = Annotated[
    list[str] | None,
    Option(
        help="The column of the label, score, tags, answer or translation. Or one for each label."
    ),
]
LabelNames = Annotated[
    str | None,
    Option(metavar="NAME,NAME", help="What the labels or tags 0, 1, ... stand for, in order."),
]
Targets = Annotated[
    Path | None, Option(help="For translation: the file with the translation of each line.")
]
EmptyLabels = Annotated[
    bool, Option("--empty-labels", help="An empty cell means that no label or entity applies.")
]
Options = Annotated[list[str] | None, Option(help="The column of an option. Repeat it for each.")]
Negative = Annotated[
    list[str] | None, Option(help="The column of a text that does not match. Repeat it for each.")
]
MultiLabel = Annotated[
    str | None, Option(metavar="SEPARATOR", help="A cell holds several labels, split on this.")
]
Sheet = Annotated[str | None, Option(help="The worksheet, by name or position.")]
Encoding = Annotated[str | None, Option(help="If not UTF-8: cp949, cp1252, utf-16 and so on.")]
Separator = Annotated[str | None, Option(help="Between cells: a character, tab or none.")]
Header = Annotated[bool | None, Option(help="Whether the columns have names, if that is unclear.")]
SkipMissing = Annotated[
    bool, Option("--skip-missing", help="Pass over and count the rows that lack a text or label.")
]
Missing = Annotated[str | None, Option(help="A label that stands for a missing one.")]
ExtraCells = Annotated[
    bool, Option("--extra-cells", help="Ignore cells past the last column, which some rows have.")
]


def layout_from(arguments: dict[str, Any], task: str | None) -> Layout:
    """Gather the options above from a command's arguments."""
    fields = {field.name for field in dataclasses.fields(Layout)}
    given = {name: value for name, value in arguments.items() if name in fields and value != ()}
    if names := given.get("labels"):
        given["labels"] = [name.strip() for name in names.split(",")]
    return dataclasses.replace(Layout(**given), task=task)
