"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from bertzoo.data.corpus import DocumentKind
from bertzoo.data.layout import Layout

DEFAULT_MODEL = "bert-base-uncased"
DEFAULT_EMBEDDER = "all-MiniLM-L6-v2"

Model = Annotated[str, Option(help="A preset, a Hugging Face id, a folder or a .keras file.")]
Dtype = Annotated[
    str, Option(help="float32, mixed_bfloat16, mixed_float16, int8 (quantized) or auto.")
]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
NoAnswer = Annotated[
    bool, Option("--no-answer", help="Allow the empty answer, for a published SQuAD 2.0 model.")
]

MaxLength = Annotated[
    int | None, Option(help="Tokens per window or passage. A classifier truncates to it.")
]
Pooling = Annotated[
    Literal["mean", "cls", "max", "last", "pooler"] | None,
    Option(help="By default the model's own. A classifier may also take BERT's pooler."),
]
Objective = Annotated[
    Literal["sts", "nli", "contrastive", "triplet"] | None,
    Option(help="For an embedder: scored pairs, labelled pairs, matching pairs, or triples."),
]
Rerank = Annotated[str | None, Option(help="A reranker for the first 50 hits.", metavar="MODEL")]

# Training
Output = Annotated[Path, Option(help="The folder for the model, its checkpoints and its log.")]
LearningRate = Annotated[
    float | None, Option(help="The peak rate. By default it suits the model and the data.")
]
Accumulate = Annotated[int | None, Option(min=1, help="Gradient accumulation: batches per update.")]
Recompute = Annotated[
    bool, Option("--recompute", help="Gradient checkpointing: less memory, a third more time.")
]
CheckpointEvery = Annotated[
    int | None, Option(min=1, help="Batches between checkpoints. By default, every ten minutes.")
]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Log to OUTPUT/tensorboard too.")]

Document = Annotated[DocumentKind, Option(help="In raw text. Blank lines separate blocks.")]

Text = Annotated[
    list[str] | None,
    Option(help="The text's column, by name or by position from 0. Repeat it to join several."),
]
Encoding = Annotated[str | None, Option(help="If not UTF-8: cp949, cp1252, utf-16 and so on.")]


def _flag(name: str, help: str) -> Any:
    return Annotated[bool, Option(name, help=help)]


def _value(kind: Any, help: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, Option(help=help, metavar=metavar)]


# How to read a file. Each option is the field of `Layout` that has its name.
TEXT_FILE = {
    "text": Text,
    "sheet": _value(str, "The worksheet, by name or position."),
    "encoding": Encoding,
    "separator": _value(str, "The delimiter: a character, tab or none."),
    "header": _value(bool, "Whether the columns have names, if that is unclear."),
    "skip_missing": _flag("--skip-missing", "Skip and count the rows that lack a text or label."),
    "extra_cells": _flag("--extra-cells", "Ignore cells that a row has past the last column."),
}
EXAMPLE_FILE = TEXT_FILE | {
    "pair": _value(list[str], "The column of a pair's second text."),
    "options": _value(list[str], "The column of an option. Repeat it for each."),
}
LABELLED_FILE = EXAMPLE_FILE | {
    "label": _value(list[str], "The column of the target (label, score, tags), or one per label."),
    "labels": _value(str, "The names of the labels or tags 0, 1, ..., in order.", "NAME,NAME"),
    "targets": _value(Path, "For translation: the file with each line's translation."),
    "negative": _value(list[str], "The column of a text that does not match. Repeat it for each."),
    "multi_label": _value(str, "A cell holds several labels, split on this.", "SEPARATOR"),
    "empty_labels": _flag("--empty-labels", "An empty cell means that no label or entity applies."),
    "missing": _value(str, "A label value that means the label is missing."),
}


def reads(options: dict[str, Any]) -> Callable[[Any], Any]:
    """Give a command these options, gathered into its keyword argument `layout`."""

    def decorate(command: Any) -> Any:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in options}
            if names := given.get("labels"):
                given["labels"] = [name.strip() for name in names.split(",")]
            command(layout=Layout(**given), **arguments)

        *own, layout = inspect.signature(command).parameters.values()
        fields = list(Layout.__annotations__)  # the columns come first
        added = (
            layout.replace(name=name, annotation=kind, default=getattr(Layout, name))
            for name, kind in sorted(options.items(), key=lambda it: fields.index(it[0]))
        )
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = command.__annotations__ | options
        return run

    return decorate
