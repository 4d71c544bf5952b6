"""Changing a checkpoint's tensors to suit the model that is wanted of it."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from bertzoo.backbones import TransformerConfig
from bertzoo.checkpoints.families import Family
from bertzoo.checkpoints.tensors import Tensors
from bertzoo.tasks.labels import Labels

# A head trained under one value of these is no use under another.
_HEAD_OPTIONS = ("multi_label", "layer_mix")
_HEAD_KERNELS = {
    **dict.fromkeys(
        ("classification", "regression", "tagging", "multiple-choice"), "classifier.weight"
    ),
    "question-answering": "qa_outputs.weight",
}


def first_layers(tensors: Tensors, family: Family, count: int) -> Tensors:
    """The embeddings and `count` blocks. The pooler and heads were trained on the last block."""
    names = [
        name
        for ours, theirs in family.backbone.items()
        if ours != "pooler"
        for name in np.ravel(theirs)
    ]
    kept = "|".join(re.escape(name.format(index)) for name in names for index in range(count))
    return {name: read for name, read in tensors.items() if re.match(rf"({kept})(\.|$)", name)}


def with_tokens(
    config: TransformerConfig, tensors: Tensors, family: Family, count: int
) -> tuple[TransformerConfig, Tensors]:
    """Room for `count` tokens. New rows start from fixed random values, like new heads."""
    name, more = str(family.backbone["embeddings.tokens"]), max(0, count - config.vocab_size)
    new = np.random.RandomState(0).normal(0, config.initializer_range, (more, config.hidden_size))
    grown = {name: read for name, read in tensors.items() if name not in family.tied}
    if name in tensors:
        grown[name] = lambda: np.concatenate([tensors[name](), new], dtype=np.float32)
    return dataclasses.replace(config, vocab_size=config.vocab_size + more), grown


def with_head_for(
    wanted: dict[str, Any], task: str, trained: dict[str, Any], tensors: Tensors, origin: str
) -> Tensors:
    """Keep the trained head if it answers the wanted question: the same labels, in any order."""
    was_saved_without_labels = "labels" in trained and trained["labels"] is None
    if task not in _HEAD_KERNELS or was_saved_without_labels:
        return tensors
    if _HEAD_KERNELS[task] not in tensors:
        raise ValueError(f"{origin} lacks the weight {_HEAD_KERNELS[task]}.")
    if any(wanted[name] != trained.get(name, False) for name in _HEAD_OPTIONS if name in wanted):
        return without_task_head(tensors)
    if "labels" not in wanted:
        return tensors
    labels, old = Labels(wanted["labels"]).values, trained["labels"]
    if labels == old or old == [f"LABEL_{index}" for index in range(len(labels))]:
        return tensors
    if set(labels) != set(old):
        return without_task_head(tensors)
    order = [old.index(label) for label in labels]
    return tensors | {
        name: functools.partial(read().take, order, axis=0)
        for name, read in tensors.items()
        if name.startswith("classifier.")
    }


def without_task_head(tensors: Tensors) -> Tensors:
    heads = ("classifier.", "qa_outputs.", "layer_mix.")
    return {name: read for name, read in tensors.items() if not name.startswith(heads)}
