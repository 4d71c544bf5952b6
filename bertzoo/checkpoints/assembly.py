"""From a checkpoint and the user's options to a model."""

import dataclasses
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from bertzoo.backbones import Transformer, TransformerConfig
from bertzoo.checkpoints import adapting
from bertzoo.checkpoints.checkpoint import Checkpoint
from bertzoo.checkpoints.settings import read_config, read_scoring, read_task
from bertzoo.checkpoints.weights import fill_weights
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import UntrainedWarning, check_choice, did_you_mean, warn
from bertzoo.tasks import TASKS, Classification, Regression, Task
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.text.inputs import check_count
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import with_task_tokens, with_words

# The config's fields that are options of `load`. The others belong to the family.
_FIELDS = [
    *("vocab_size", "num_layers", "hidden_size", "num_heads", "intermediate_size", "activation"),
    *("embedding_size", "max_positions", "num_segments", "norm_epsilon", "initializer_range"),
    *("dropout", "attention_dropout", "embedding_dropout", "classifier_dropout"),
]
_OTHER_OPTIONS = [*_FIELDS, "add_tokens", "lora"]


def assemble(
    checkpoint: Checkpoint,
    task: str | None,
    policy: str,
    weights: bool,
    options: dict[str, Any],
    tokenizer: Tokenizer | None = None,
    max_length: int | None = None,
) -> Task:
    origin, family = checkpoint.origin, checkpoint.family
    stored = read_config(checkpoint.settings, family, origin)
    add_tokens = options.pop("add_tokens", None)
    if (rank := options.pop("lora", None)) is not None:
        check_count("lora", rank)
        if options.get("freeze") or not weights:
            raise ValueError("`lora` adapts trained weights: not with `freeze` or weights=False.")
    is_as_stored = not (options or add_tokens)
    changes = {name: options.pop(name) for name in _FIELDS if name in options}
    if tokenizer and not weights:
        if (needed := family.required.get("pad_token_id")) not in (None, tokenizer.padding_id):
            raise ValueError(
                f"{family.model_type} needs a vocabulary whose padding id is {needed}."
            )
        changes.setdefault("vocab_size", len(tokenizer.vocabulary))
        changes |= {"first_position": tokenizer.padding_id + 1} if stored.first_position else {}
    config = _changed(stored, changes, weights)
    if task == "pretraining":
        task, options = _own_objective(checkpoint, config, options)
    if task is not None:
        task_class(task, options, _OTHER_OPTIONS)  # fail before the download

    modules = checkpoint.modules() if checkpoint.modules and task in (None, "embedding") else None
    tokenizer = tokenizer or checkpoint.tokenizer()
    tensors = checkpoint.tensors() if weights else {}
    trained_task, trained_options = read_task(checkpoint.settings, family, tensors)
    if modules:
        trained_task, trained_options = "embedding", modules.options
        tokenizer = modules.adapt(tokenizer)
        tensors = tensors | (modules.tensors if weights and "dense" not in options else {})
    elif task in (None, "regression", "classification"):
        recorded = checkpoint.cross_encoder() if checkpoint.cross_encoder else None
        tokenizer = recorded.adapt(tokenizer) if recorded else tokenizer
        if task in (None, trained_task):
            given = recorded.options if recorded else {}
            if recorded and (recorded.max_length or np.inf) < config.max_positions:
                trained_options.setdefault("truncate", True)  # its author chose that length
            trained_options |= read_scoring(checkpoint.settings, given, trained_task, origin)
    if task is None and trained_task not in TASKS:
        raise ValueError(
            f"{origin} is a {trained_task}, whose head bertzoo does not have. "
            'Pass task="backbone" for the rest of it.'
        )
    cls = task_class(task or trained_task, options, _OTHER_OPTIONS)
    options = {name: value for name, value in options.items() if value is not None}
    if config.num_layers < stored.num_layers:
        tensors = adapting.first_layers(tensors, family, config.num_layers)
    elif cls.task == trained_task and weights:
        tensors = adapting.with_head_for(
            options, trained_task, trained_options, tensors, checkpoint
        )
    else:
        tensors = adapting.without_task_head(tensors)
    if cls.task == trained_task:
        options = trained_options | options
    if cls.task == "pretraining":
        options.setdefault("nsp", bool(config.sentence_task))

    grown = tokenizer if add_tokens is None else with_words(tokenizer, add_tokens)
    has_new_head = issubclass(cls, FineTuning) and not adapting.has_task_head(tensors)
    if config.causal and has_new_head and not tokenizer.closing_length:
        grown = with_task_tokens(grown)
    if grown is not tokenizer:
        config, tensors = adapting.with_tokens(config, tensors, family, tokenizer, grown)
    pooler = needs_pooler = bool(family.pooler) and cls.uses_pooler(options, config)
    if pooler is None:
        pooler = f"{family.pooler[0]}.weight" in tensors if weights else stored.pooler
    config = dataclasses.replace(config, pooler=pooler, lora_rank=rank)
    limit = min(grown.max_length, config.max_positions) if max_length is None else max_length
    backbone = Transformer(config, blank=weights, dtype=policy, name="backbone")
    model = cls(backbone, grown.with_max_length(limit), **options)
    if weights:
        if isinstance(model, Classification | Regression):
            model.embedder_pooling = _embedder_pooling(checkpoint, trained_options)
        fill_weights(model, family, tensors, origin)
        backbone.was_trained = checkpoint.settings.get("bertzoo", {}).get("trained", False)
        backbone.provenance = dataclasses.replace(checkpoint.provenance)
        if not (is_as_stored and cls.task == trained_task):
            backbone.provenance.recipe, backbone.provenance.scores = None, {}
        if (config.vocab_size, config.num_layers) != (stored.vocab_size, stored.num_layers):
            backbone.provenance.frozen_weights = None
        if (
            rank
            and pooler
            and (not needs_pooler or config.sentence_task)
            and backbone.pooler.trained
        ):
            backbone.pooler.trainable = False  # elsewhere it is a part of the head
        parts = model.heads | ({"pooler": backbone.pooler} if needs_pooler else {})
        warn_of_new_parts(parts, origin)
    return model


def _embedder_pooling(checkpoint: Checkpoint, trained_options: dict[str, Any]) -> str | None:
    """How the backbone was trained to give one vector a text, if it was."""
    modes: Any = trained_options.get("pooling")
    with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):  # only a hint
        modes = checkpoint.modules().options.get("pooling", "mean") if checkpoint.modules else modes
    return next((mode for mode in np.ravel(modes).tolist() if mode in POOLINGS), None)


def _own_objective(
    checkpoint: Checkpoint, config: TransformerConfig, options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The task by which this family pretrains, and its options."""
    settings, classes = checkpoint.settings, checkpoint.family.classes
    if config.causal:
        return "generation", options
    is_generator = classes["masked-tokens"] in (settings.get("architectures") or [])
    if "replaced-tokens" in classes and not is_generator:
        return "replaced-tokens", options
    if config.sentence_task == "order":  # published ALBERTs come without that head
        return "pretraining", {"nsp": settings.get("bertzoo", {}).get("nsp", True)} | options
    return "pretraining", options


def _changed(
    config: TransformerConfig, changes: dict[str, Any], weights: bool
) -> TransformerConfig:
    for name, value in changes.items():
        takes_first_layers = name == "num_layers" and value <= config.num_layers
        if weights and not (name.endswith("dropout") or takes_first_layers):
            raise ValueError(f"`{name}` would not fit the trained weights. Add weights=False.")
    if width := changes.get("hidden_size"):
        changes = {"intermediate_size": 4 * width, "num_heads": max(1, width // 64)} | changes
    return dataclasses.replace(config, **changes)


def task_class(task: str, options: dict[str, Any], sizes: list[str]) -> type[Task]:
    """Checks the name and the options. `sizes` are the backbone's options, for a hint."""
    check_choice("task", task, TASKS)
    own = TASKS[task].option_names()
    for name in options:
        if name not in own:
            hint = did_you_mean(name, [*own, "max_length", "tokenizer", *sizes])
            raise TypeError(f"The {task} task has no option `{name}`. {hint}")
    return TASKS[task]


def warn_of_new_parts(parts: dict[str, Any], origin: str) -> None:
    if new := [name.replace("_", " ") for name, part in parts.items() if not part.trained]:
        message = f"{origin} has no trained {' or '.join(new)} for this task. Train it with fit."
        warn(message, UntrainedWarning)
