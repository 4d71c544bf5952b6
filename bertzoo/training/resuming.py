"""Whether a `fit` continues the run in a checkpoint folder, and if not, why."""

import dataclasses
import hashlib
import json
import uuid
import weakref
from typing import Any

import keras

from bertzoo.backends import backend
from bertzoo.notices import warn
from bertzoo.training.batches import Batches
from bertzoo.training.recipe import Recipe
from bertzoo.training.run_state import CheckpointFolder, RunState

# The runs that have trained each backbone. Its weights are no strangers to their checkpoints.
_RUNS: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def describe_run(
    model: Any, batches: Batches, validation_set: Any, recipe: Recipe | None, first: int
) -> RunState:
    """The state of a new run, whose optimizer is built."""
    batching, optimizer = batches.batching, model.optimizer
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    options = model.product().options | model.options
    fixed = {
        "task": model.task,
        **json.loads(json.dumps(dataclasses.asdict(model.backbone.config))),  # as it is stored
        "tokenizer": model.tokenizer.digest,
        "max_length": model.max_length,
        **{
            name: repr(json.loads(json.dumps(value, default=list)))
            for name, value in options.items()
        },
        "data": batches.digest,
        "validation": None if validation_set is None else validation_set.digest,
        "batch_size": batching.size,
        "accumulate": batching.accumulate,
        "shuffle": batching.shuffle,
        "seed": batching.seed,
        "initial_epoch": first,
        "optimizer": recipe.optimizer if recipe else type(inner).__name__,
        "loss scaling": isinstance(optimizer, keras.optimizers.LossScaleOptimizer),
        "trainable weights": len(model.trainable_weights),
        "optimizer variables": len(optimizer.variables),
    }
    settings = dataclasses.asdict(recipe) if recipe else {}
    return RunState(
        uuid.uuid4().hex, batching.seed, fixed, settings, [weights_digest(model)], first
    )


def resume(model: Any, folder: CheckpointFolder, new: RunState, last: int) -> RunState:
    """The stored run, restored into `model`, or `new` if the folder has none."""
    stored = folder.latest()
    step = stored.step if stored else 0
    if backend().largest_over_processes(step) != -backend().largest_over_processes(-step):
        raise OSError(f"The processes see different checkpoints. All must share {folder.path}.")
    runs = _RUNS.setdefault(model.backbone, set())
    if stored:
        if reason := _difference(stored, new, stored.name in runs, last):
            raise ValueError(
                f"Cannot resume the run in {folder.path}: {reason}. To start a new one, delete "
                "that folder or choose another."
            )
        if changed := _changes(stored.recipe, new.recipe):
            warn(f"The run in {folder.path} goes on with other settings: {changed}.")
        stored.recipe = new.recipe
        folder.restore(model)
    runs.add((stored or new).name)
    return stored or new


def weights_digest(model: keras.Model) -> str:
    """From biases and norms, which tell trained models apart and are alike in fresh ones."""
    digest = hashlib.sha256()
    for weight in model.backbone.weights:
        is_given = weight.name == "table" and not weight.trainable  # word vectors have no bias
        if weight.ndim == 1 or is_given:
            part = weight.value[:100] if is_given else weight.value
            digest.update(keras.ops.convert_to_numpy(part).tobytes())
    return digest.hexdigest()


def _difference(stored: RunState, new: RunState, same_model: bool, last: int) -> str | None:
    for name, wording in (
        ("tokenizer", "another tokenizer"),
        ("data", "other data"),
        ("validation", "other validation data"),
    ):
        if stored.fixed[name] != new.fixed[name]:
            return f"it was trained with {wording}"
    if changed := _changes(stored.fixed, new.fixed):
        return changed
    if not same_model and new.origins[0] not in stored.origins:
        return "it began with another model's weights"
    if stored.step > last:
        return f"it has done {stored.step:,} batches, and this one has only {last:,}"
    if stored.ended_as == last and (changed := _changes(stored.recipe, new.recipe)):
        return f"it is finished, and {changed}"
    return None


def _changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    return "; ".join(
        f"{name} was {value} and is now {new.get(name)}"
        for name, value in old.items()
        if value != new.get(name)
    )
