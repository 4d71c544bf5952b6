"""Whether a `fit` continues the run in a checkpoint folder, and if not, why."""

import dataclasses
import hashlib
import json
import weakref
import zlib
from typing import Any

import keras
import numpy as np

from bertzoo.backends.distribution import distribution
from bertzoo.notices import warn
from bertzoo.training.batches import Batches
from bertzoo.training.compiled_settings import LEARNING_RATE, loss_settings, optimizer_settings
from bertzoo.training.recipe import Recipe
from bertzoo.training.run_state import CheckpointFolder, RunState
from bertzoo.training.variable_names import named_variables

# The runs that have trained each backbone. It may resume them, though its weights have changed.
_RUNS: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def describe_run(
    state: RunState,
    model: Any,
    batches: Batches,
    validation_set: Any,
    recipe: Recipe | None,
    loss: Any,
) -> None:
    """Record what a new run is made from. Its optimizer is built. `loss` is the user's own."""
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
            if name != "columns"
        },
        "data": batches.digest,
        "validation": None if validation_set is None else validation_set.digest,
        "batch_size": batching.size,
        "accumulate": batching.accumulate,
        "shuffle": batching.shuffle,
        "seed": batching.seed,
        "initial_epoch": state.step,
        "optimizer": recipe.optimizer if recipe else type(inner).__name__,
        "loss scaling": isinstance(optimizer, keras.optimizers.LossScaleOptimizer),
        "trainable weights": len(model.trainable_weights),
        "optimizer variables": len(optimizer.variables),
    }
    state.fixed = fixed | loss_settings(loss)
    state.recipe = dataclasses.asdict(recipe) if recipe else optimizer_settings(optimizer)


def resume(model: Any, folder: CheckpointFolder, new: RunState, last: int) -> RunState:
    """The stored run, restored into `model`, or `new` if the folder has none."""
    stored = folder.latest()
    step = stored.step if stored else 0
    if distribution.largest_over_processes(step) != -distribution.largest_over_processes(-step):
        raise OSError(f"The processes see different checkpoints. All must share {folder.path}.")
    runs = _RUNS.setdefault(model.backbone, set())
    if stored:
        is_format_1 = stored.holdout_seed is None
        new.origins = [weights_digest(model, is_format_1)]
        variables = named_variables(model)
        arrays = folder.arrays(variables)
        rate = _new_learning_rate(arrays, stored, new)
        if reason := _difference(stored, new, stored.name in runs, last):
            raise ValueError(
                f"Cannot resume the run in {folder.path}: {reason}. To start a new one, delete "
                "that folder or choose another."
            )
        if changed := _changes(stored.recipe, new.recipe):
            warn(f"The run in {folder.path} goes on with other settings: {changed}.")
        stored.recipe = new.recipe
        if missing := variables.keys() - arrays.keys():
            raise ValueError(f"Cannot resume the run in {folder.path}: it has no {min(missing)}.")
        for name, variable in variables.items():
            variable.assign(arrays[name]().astype(variable.dtype, copy=False))
        if rate is not None:  # the checkpoint has just put the old one back
            model.optimizer.learning_rate = rate
    else:
        new.origins = [weights_digest(model)]
    runs.add((stored or new).name)
    return stored or new


def weights_digest(model: Any, format_1: bool = False) -> str:
    """Of all that was trained, and else of biases and norms, which are alike in fresh models."""
    digest, backbone = hashlib.sha256(), model.backbone
    for weight in backbone.weights:
        is_given = weight.name == "table" and not weight.trainable  # word vectors have no bias
        if weight.ndim == 1 or is_given:
            part = weight.value[:100] if is_given else weight.value
            digest.update(keras.ops.convert_to_numpy(part).tobytes())
    for part in () if format_1 else (backbone, *model.heads.values()):
        # Word vectors are given even to a fresh model.
        given = (it for it in part.weights if it.name == "table" and not it.trainable)
        for weight in part.weights if part.trained else given:
            values = np.ascontiguousarray(keras.ops.convert_to_numpy(weight.value))
            digest.update(zlib.crc32(values.data).to_bytes(4))
    return digest.hexdigest()


def _new_learning_rate(arrays: dict[str, Any], stored: RunState, new: RunState) -> Any:
    """The constant rate of the user's optimizer, if it is neither the run's first nor its latest.

    A callback may have lowered the rate since the run began, and then that one is to go on.
    """
    rate = new.recipe.get(LEARNING_RATE)
    if not isinstance(rate, float) or _changes(stored.fixed, new.fixed):
        return None
    inner_name = max(name for name in arrays if name.startswith("optimizer/learning_rate"))
    latest = float(arrays[inner_name]())
    # Format 1 did not record the first, but a callback that changes it logs it.
    logged = next(
        (logs["learning_rate"] for _, logs in stored.history if "learning_rate" in logs), latest
    )
    if rate not in (stored.recipe.setdefault(LEARNING_RATE, logged), latest):
        return rate
    new.recipe[LEARNING_RATE] = stored.recipe[LEARNING_RATE]
    return None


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
