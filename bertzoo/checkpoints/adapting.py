"""Adapting a checkpoint's tensors to the requested model."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from bertzoo.backbones import TransformerConfig
from bertzoo.checkpoints.families.family import GENERATOR, Family
from bertzoo.checkpoints.tensors import Tensors
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.labels import checked_labels

# A head trained under one value of these cannot be reused with another. Each has its default.
_HEAD_OPTIONS = {"multi_label": False, "layer_mix": False, "attention": False, "pooling": "pooler"}
_HEADS = {
    **dict.fromkeys(("classification", "regression", "tagging", "multiple-choice"), "classifier"),
    "question-answering": "span_head",
}
_HEAD_TENSORS = ("classifier.", "qa_outputs.", "layer_mix.")


def first_layers(tensors: Tensors, family: Family, count: int) -> Tensors:
    """The embeddings and `count` blocks. The pooler and heads were trained on the last block."""
    names = [
        name
        for ours, theirs in family.backbone.items()
        if not ours.startswith("pooler")
        for name in np.ravel(theirs)
    ]
    kept = "|".join(re.escape(name.format(index)) for name in names for index in range(count))
    return {name: read for name, read in tensors.items() if re.match(rf"({kept})(\.|$)", name)}


def with_tokens(
    config: TransformerConfig, tensors: Tensors, family: Family, old: Tokenizer, new: Tokenizer
) -> tuple[TransformerConfig, Tensors]:
    """Resize the token embeddings for the tokens that `new` adds.

    A word is initialised to the mean of its former subword embeddings, and a special token to
    fixed random values, like a new head.
    """
    first, size = len(old.vocabulary), max(config.vocab_size, len(new.vocabulary))
    subwords = old.word_pieces(new.vocabulary[first:])

    def grown(name: str) -> np.ndarray:
        stored = tensors[name]()
        table = np.zeros((size, *stored.shape[1:]), np.float32)
        table[: len(stored)], noise = stored, np.random.RandomState(0)
        for token_id, pieces in enumerate(subwords.split(subwords.token_ids), first):
            if new.is_special[token_id] or old.is_special[pieces].all():  # or only [UNK]
                table[token_id] = noise.normal(0, config.initializer_range, stored.shape[1:])
            else:
                table[token_id] = table[pieces].mean(axis=0)
        return table

    by_token = (family.backbone["embeddings.tokens"], family.heads.get("masked_token_head.bias"))
    return dataclasses.replace(config, vocab_size=size), {
        name: functools.partial(grown, name) if name in by_token else read
        for name, read in tensors.items()
        if name not in family.tied
    }


def generator_tensors(published: Tensors) -> Tensors:
    """An ELECTRA generator's tensors, under our stored names and without the shared embeddings."""
    return {
        name if name.startswith("generator_") else GENERATOR + name: read
        for name, read in published.items()
        if not name.startswith(("embeddings.", "generator_lm_head.weight"))
    }


def with_head_for(
    wanted: dict[str, Any], task: str, trained: dict[str, Any], tensors: Tensors, checkpoint: Any
) -> Tensors:
    """Keep the trained head if it fits the requested options: the same labels, in any order."""
    was_saved_without_labels = "labels" in trained and trained["labels"] is None
    if task not in _HEADS or was_saved_without_labels:
        return tensors
    if (kernel := f"{checkpoint.family.heads[_HEADS[task]]}.weight") not in tensors:
        raise ValueError(f"{checkpoint.origin} lacks the weight {kernel}.")
    if (order := head_order(wanted, trained)) is None:
        return without_task_head(tensors)
    return tensors | {
        name: functools.partial(lambda read: read()[order], read)
        for name, read in tensors.items()
        if name.startswith("classifier.")
    }


def head_order(wanted: dict[str, Any], trained: dict[str, Any]) -> list[int] | slice | None:
    """The order of a trained head's outputs for these options, or None if it cannot be reused."""
    had = {name: trained.get(name) or default for name, default in _HEAD_OPTIONS.items()}
    if any(wanted[name] != had[name] for name in had if name in wanted):
        return None
    if "labels" not in wanted or not trained.get("labels"):
        return slice(None)
    labels, old = checked_labels(wanted["labels"]), trained["labels"]
    if old == [f"LABEL_{index}" for index in range(len(labels))]:
        return slice(None)
    return [old.index(label) for label in labels] if set(labels) == set(old) else None


def without_task_head(tensors: Tensors) -> Tensors:
    return {name: read for name, read in tensors.items() if not name.startswith(_HEAD_TENSORS)}


def has_task_head(tensors: Tensors) -> bool:
    return any(name.startswith(_HEAD_TENSORS) for name in tensors)
