"""From a checkpoint and the user's options to a model."""

import dataclasses
import functools
from typing import Any

from bertzoo.backbones import Transformer, TransformerConfig
from bertzoo.checkpoints.checkpoint import Checkpoint
from bertzoo.checkpoints.settings import read_config, read_task
from bertzoo.checkpoints.tensors import Tensors
from bertzoo.checkpoints.weights import fill_weights
from bertzoo.notices import did_you_mean, warn
from bertzoo.tasks import TASKS, Task
from bertzoo.tasks.labels import Labels
from bertzoo.text.tokenizer import Tokenizer

_FIELDS = [field.name for field in dataclasses.fields(TransformerConfig) if field.name != "pooler"]
_FIELDS_WITHOUT_WEIGHTS = ("dropout", "attention_dropout", "classifier_dropout")
# A head trained under one value of these is no use under another.
_HEAD_OPTIONS = ("multi_label", "layer_mix")
_HEAD_KERNELS = {
    **dict.fromkeys(
        ("classification", "regression", "tagging", "multiple-choice"), "classifier.weight"
    ),
    "question-answering": "qa_outputs.weight",
}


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
    changes = {name: options.pop(name) for name in _FIELDS if name in options}
    if task is not None:
        _task_class(task, options)  # a mistake should not wait for the download
    if weights and (sizes := [name for name in changes if name not in _FIELDS_WITHOUT_WEIGHTS]):
        raise ValueError(f"`{sizes[0]}` would not fit the trained weights. Add weights=False.")
    if tokenizer and not weights:
        changes.setdefault("vocab_size", len(tokenizer.vocabulary))
    if "hidden_size" in changes:
        changes.setdefault("intermediate_size", 4 * changes["hidden_size"])
        changes.setdefault("num_heads", max(1, changes["hidden_size"] // 64))
    config = dataclasses.replace(read_config(checkpoint.settings, family, origin), **changes)

    modules = checkpoint.modules() if checkpoint.modules and task in (None, "embedding") else None
    tokenizer = tokenizer or checkpoint.tokenizer()
    tensors = checkpoint.tensors() if weights else {}
    trained_task, trained_options = read_task(checkpoint.settings, family, tensors)
    limit = tokenizer.max_length
    if modules:
        trained_task, trained_options = "embedding", modules.options
        tokenizer, limit = (
            tokenizer.lowercasing() if modules.lowercase else tokenizer,
            modules.max_length or limit,
        )
        tensors = tensors | (modules.tensors if weights and "dense" not in options else {})
    limit = min(limit, config.max_positions) if max_length is None else max_length
    if task is None and trained_task not in TASKS:
        raise ValueError(
            f"{origin} is a {trained_task}, whose head bertzoo does not have. "
            'Pass task="backbone" for the rest of it.'
        )
    cls = _task_class(task or trained_task, options)
    options = {name: value for name, value in options.items() if value is not None}
    if cls.task == trained_task and weights:
        tensors = _with_head_for(options, trained_task, trained_options, tensors, origin)
    else:
        tensors = _without_task_head(tensors)
    if cls.task == trained_task:
        options = trained_options | options

    pooler = needs_pooler = cls.uses_pooler(options)
    if pooler is None:
        pooler = not weights or f"{family.backbone['pooler']}.weight" in tensors
    config = dataclasses.replace(config, pooler=pooler)
    backbone = Transformer(config, blank=weights, dtype=policy, name="backbone")
    model = cls(backbone, tokenizer.with_max_length(limit), **options)
    if weights:
        fill_weights(model, family, tensors, origin)
        parts = model.heads | ({"pooler": backbone.pooler} if needs_pooler else {})
        if new := [name.replace("_", " ") for name, part in parts.items() if not part.trained]:
            warn(f"{origin} has no trained {' or '.join(new)} for this task. Train it with fit.")
    return model


def _task_class(task: str, options: dict[str, Any]) -> type[Task]:
    if task not in TASKS:
        raise ValueError(f"There is no task {task!r}. {did_you_mean(str(task), TASKS)}")
    own = TASKS[task].option_names()
    for name in options:
        if name not in own:
            hint = did_you_mean(name, [*own, "max_length", "tokenizer", *_FIELDS])
            raise TypeError(f"The {task} task has no option `{name}`. {hint}")
    return TASKS[task]


def _with_head_for(
    wanted: dict[str, Any], task: str, trained: dict[str, Any], tensors: Tensors, origin: str
) -> Tensors:
    """Keep the trained head if it answers the wanted question: the same labels, in any order."""
    was_saved_without_labels = "labels" in trained and trained["labels"] is None
    if task not in _HEAD_KERNELS or was_saved_without_labels:
        return tensors
    if _HEAD_KERNELS[task] not in tensors:
        raise ValueError(f"{origin} lacks the weight {_HEAD_KERNELS[task]}.")
    if any(wanted[name] != trained.get(name, False) for name in _HEAD_OPTIONS if name in wanted):
        return _without_task_head(tensors)
    if "labels" not in wanted:
        return tensors
    labels, old = Labels(wanted["labels"]).values, trained["labels"]
    if labels == old or old == [f"LABEL_{index}" for index in range(len(labels))]:
        return tensors
    if set(labels) != set(old):
        return _without_task_head(tensors)
    order = [old.index(label) for label in labels]
    return tensors | {
        name: functools.partial(read().take, order, axis=0)
        for name, read in tensors.items()
        if name.startswith("classifier.")
    }


def _without_task_head(tensors: Tensors) -> Tensors:
    heads = ("classifier.", "qa_outputs.", "layer_mix.")
    return {name: read for name, read in tensors.items() if not name.startswith(heads)}
