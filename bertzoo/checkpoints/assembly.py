"""From a checkpoint and the user's options to a model."""

import dataclasses
from typing import Any

from bertzoo.backbones import Transformer, TransformerConfig
from bertzoo.checkpoints import adapting
from bertzoo.checkpoints.checkpoint import Checkpoint
from bertzoo.checkpoints.settings import read_config, read_task
from bertzoo.checkpoints.weights import fill_weights
from bertzoo.notices import did_you_mean, warn
from bertzoo.tasks import TASKS, Task
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import with_task_tokens

_FAMILY_TRAITS = ("family", "causal", "embedding_norm", "pooler")
_FIELDS = [
    each.name for each in dataclasses.fields(TransformerConfig) if each.name not in _FAMILY_TRAITS
]


def assemble(
    checkpoint: Checkpoint,
    task: str | None,
    policy: str,
    weights: bool,
    tokenizer: Tokenizer | None,
    max_length: int | None,
    options: dict[str, Any],
) -> Task:
    origin, family = checkpoint.origin, checkpoint.family
    stored = read_config(checkpoint.settings, family, origin)
    changes = {name: options.pop(name) for name in _FIELDS if name in options}
    if tokenizer and not weights:
        changes.setdefault("vocab_size", len(tokenizer.vocabulary))
    config = _changed(stored, changes, weights)
    if task == "pretraining" and config.causal:  # each family pretrains in its own way
        task = "generation"
    if task is not None:
        _task_class(task, options)  # a mistake should not wait for the download

    modules = checkpoint.modules() if checkpoint.modules and task in (None, "embedding") else None
    tokenizer = tokenizer or checkpoint.tokenizer()
    tensors = checkpoint.tensors() if weights else {}
    trained_task, trained_options = read_task(checkpoint.settings, family, tensors)
    if modules:
        trained_task, trained_options = "embedding", modules.options
        tokenizer = modules.adapt(tokenizer)
        tensors = tensors | (modules.tensors if weights and "dense" not in options else {})
    if task is None and trained_task not in TASKS:
        raise ValueError(
            f"{origin} is a {trained_task}, whose head bertzoo does not have. "
            'Pass task="backbone" for the rest of it.'
        )
    cls = _task_class(task or trained_task, options)
    options = {name: value for name, value in options.items() if value is not None}
    if config.num_layers < stored.num_layers:
        tensors = adapting.first_layers(tensors, family, config.num_layers)
    elif cls.task == trained_task and weights:
        tensors = adapting.with_head_for(options, trained_task, trained_options, tensors, origin)
    else:
        tensors = adapting.without_task_head(tensors)
    if cls.task == trained_task:
        options = trained_options | options

    if config.causal and cls.frames_text and not tokenizer.closing_length:
        tokenizer = with_task_tokens(tokenizer)
        config, tensors = adapting.with_tokens(config, tensors, family, len(tokenizer.vocabulary))
    pooler = needs_pooler = "pooler" in family.backbone and cls.uses_pooler(options)
    if pooler is None:
        pooler = not weights or f"{family.backbone['pooler']}.weight" in tensors
    config = dataclasses.replace(config, pooler=pooler)
    limit = min(tokenizer.max_length, config.max_positions) if max_length is None else max_length
    backbone = Transformer(config, blank=weights, dtype=policy, name="backbone")
    model = cls(backbone, tokenizer.with_max_length(limit), **options)
    if weights:
        fill_weights(model, family, tensors, origin)
        parts = model.heads | ({"pooler": backbone.pooler} if needs_pooler else {})
        if new := [name.replace("_", " ") for name, part in parts.items() if not part.trained]:
            warn(f"{origin} has no trained {' or '.join(new)} for this task. Train it with fit.")
    return model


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


def _task_class(task: str, options: dict[str, Any]) -> type[Task]:
    if task not in TASKS:
        raise ValueError(f"There is no task {task!r}. {did_you_mean(str(task), TASKS)}")
    own = TASKS[task].option_names()
    for name in options:
        if name not in own:
            hint = did_you_mean(name, [*own, "max_length", "tokenizer", *_FIELDS])
            raise TypeError(f"The {task} task has no option `{name}`. {hint}")
    return TASKS[task]
