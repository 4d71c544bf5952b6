"""A task's `compile`, `fit` and `evaluate`, around Keras's own."""

import contextlib
import json
import random
import re
import sys
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import hardware
from bertzoo.backends.compiling import compiler
from bertzoo.backends.distribution import distribution
from bertzoo.notices import bars_shown
from bertzoo.storage import AnyPath
from bertzoo.text.inputs import check_count
from bertzoo.training.batches import Batches, Batching, Data
from bertzoo.training.calibration import Calibration
from bertzoo.training.callbacks import (
    Progress,
    RecordScores,
    Speedometer,
    adopt,
    describe_recipe,
    take_backup,
)
from bertzoo.training.guessing import warn_if_guessing
from bertzoo.training.keras_metrics import PackedMetric, check_loss
from bertzoo.training.loop import run_keras_fit
from bertzoo.training.plan import Plan
from bertzoo.training.recipe import Recipe, default_learning_rate, seed_dropout
from bertzoo.training.resuming import describe_run, resume
from bertzoo.training.run_length import RunLength
from bertzoo.training.run_state import CheckpointFolder, RunState
from bertzoo.training.supervisor import Supervisor
from bertzoo.training.watchers import WatcherStates


class Trainer:
    """Trains `model` toward its `objective`, on the batches of its `data`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.given: dict[str, Any] = {}  # what the user gave `compile`
        self.calibration: Calibration | None = None  # during a `fit`

    @property
    def has_optimizer(self) -> bool:
        """Whether the user gave one. If not, each `fit` makes its own."""
        return self.given.get("optimizer") is not None

    @property
    def _calibrates(self) -> bool:
        """With an optimizer or loss of the user's own, the weights stay as it leaves them."""
        is_own = self.has_optimizer or self.given.get("loss") is not None
        return self.model.calibrates and self.model.classifier.trainable and not is_own

    @property
    def source(self) -> Any:
        """A `LabelledData` or a `CorpusData`: they have the same methods."""
        if (model := self.model).data is None:
            raise ValueError(
                f"The {model.task} task has no objective of its own. {model.how_to_train}"
            )
        return model.data

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`. The optimizer, loss and metrics that you leave out stay the task's."""
        if loss is not None and self.model.data:
            check_loss(loss)
        self.given = {"optimizer": keras.optimizers.get(optimizer), "loss": loss, **kwargs}
        self._compile_with(self.given["optimizer"])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras on torch names its optimizers by classes that no other backend can run.
        torch_module = r"keras\.src\.backend\.torch\.optimizers\.\w+"
        config = json.loads(re.sub(torch_module, "keras.optimizers", json.dumps(config)))
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.has_optimizer and all(head.built for head in self.model.heads.values()):
            self.model.optimizer.build(self.model.trainable_variables)

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float | None = None,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        *,
        learning_rate: float | None = None,
        steps: int | None = None,
        warmup: float | None = None,
        weight_decay: float | None = None,
        accumulate: int | None = None,
        optimizer: str | None = None,
        recompute: bool = False,
        seed: int | None = None,
        checkpoint_dir: AnyPath | None = None,
        checkpoint_every: int | None = None,
    ) -> keras.callbacks.History:
        """Train through `keras.Model.fit`, on packed batches. The defaults suit the data's size.

        Unless `compile` was given an optimizer, the paper's recipe is used, set by `learning_rate`,
        `warmup`, `weight_decay`, `accumulate` and `optimizer` ("adamw" or "lamb"). `steps` counts
        updates, in place of `epochs`. With `checkpoint_dir`, the same call resumes a stopped run.
        """
        model, source, replicas = self.model, self.source, distribution.replicas()
        model.backbone.check_trainable(recompute)
        if class_weight is not None and model.label_set is None:
            raise ValueError(f"This {model.task} model has no classes to weigh. Use sample_weight.")
        callbacks, backup = take_backup(callbacks)
        if backup and checkpoint_dir is None:
            checkpoint_dir = backup.backup_dir
            checkpoint_every = None if backup.save_freq == "epoch" else backup.save_freq
        folder = _checkpoint_folder(checkpoint_dir, checkpoint_every)
        stored = folder.latest() if folder else None
        settings = {"learning_rate": learning_rate, "warmup": warmup, "weight_decay": weight_decay}
        settings = self._given(**settings, accumulate=accumulate, optimizer=optimizer)
        if steps and self.has_optimizer:  # it counts updates, also of an optimizer that accumulates
            own = getattr(model.optimizer, "inner_optimizer", model.optimizer)
            steps *= own.gradient_accumulation_steps or 1
        length = RunLength(epochs, steps, steps_per_epoch, initial_epoch, accumulate or 1)
        callbacks = adopt(callbacks, has_schedule=not self.has_optimizer, resuming=bool(stored))
        # Unless a seed is given, each fit holds out the same examples, so that none trains on them.
        holdout_seed = stored.holdout_seed if stored else seed or 0
        if seed is None:
            seed = stored.seed if stored else random.getrandbits(31)
            seed = distribution.largest_over_processes(seed)

        with contextlib.ExitStack() as stack, contextlib.ExitStack() as if_refused:
            stack.enter_context(bars_shown(verbose := 0 if replicas.process else verbose))
            if_refused.callback(model.snapshot())

            # The data, as batches.
            data = Data(x, y, sample_weight, length.most_batches, batch_size, holdout_seed)
            held_out = Data(validation_data, None, None, validation_steps, validation_batch_size)
            calibrates = self._calibrates and holdout_seed is not None
            if not calibrates or epochs == 1 or steps:  # one pass cannot learn the data by heart
                validation_split = validation_split or 0
            training_set, validation_set, plan = source.split(
                data, held_out, validation_split, class_weight
            )
            if not (epochs or steps or steps_per_epoch):
                length = replace(length, epochs=plan.epochs)
            recipe, size = self._recipe(stored, plan, settings), plan.batch_size
            batching = Batching(size, length.accumulate, shuffle, seed, replicas.count)
            batches = source.batches(training_set, batching)
            may_split = not (accumulate or steps_per_epoch) and batches.is_divisible
            if recipe and may_split and (parts := self._parts_of_a_batch(batches, stored)) > 1:
                recipe = replace(recipe, accumulate=parts)
                length = replace(length, accumulate=parts)
                batching = replace(batching, size=size // parts, accumulate=parts)
                batches = source.batches(training_set, batching)
            per_epoch, first, last = length.in_batches(batches.per_epoch)
            batches.plan(last - first)

            # The model and its optimizer: new, or as the checkpoint has them.
            if folder and not replicas.process:
                stack.enter_context(folder.claimed())
            has_new_head = not stored and not all(head.trained for head in model.heads.values())
            probes = has_new_head and plan.is_small
            model.init_head(training_set)
            self._compile_for_fit(recipe, first, last, recompute)
            seed_dropout(model, seed)
            state = RunState(uuid.uuid4().hex, seed, first, holdout_seed=holdout_seed)
            if folder:
                describe_run(state, model, batches, validation_set, recipe, self.given.get("loss"))
                state = resume(model, folder, state, last)
                if verbose and state.step > first:
                    done = f"{state.step:,} of {last:,} batches are done"
                    print(f"Resuming the run in {folder.path}: {done}.", file=sys.stderr)
                callbacks.append(WatcherStates(callbacks, state, folder))
            if_refused.pop_all()
            if probe := model.probe(training_set) if probes else None:
                model.classifier.set_weights([probe.kernel, probe.bias])
                state.honest_margin, state.honest_lean = probe.honest_margin, probe.honest_lean
            what, how = describe_recipe(model, batches, validation_set, length, recipe, bool(probe))
            model.backbone.provenance.recipe = f"{what}; {how}"
            callbacks.insert(0, RecordScores(state, callbacks))
            if verbose:
                setup = f"{hardware.describe()}, {model.dtype_policy.name}"
                print(f"Training on {what}: {setup}; {how}", file=sys.stderr)
            if calibrates:
                self.calibration = Calibration(training_set, validation_set, state, last)
                stack.callback(setattr, self, "calibration", None)
                callbacks.append(self.calibration)

            # Keras's loop.
            model.backbone.was_trained |= bool(model.backbone.trainable_weights)
            if verbose and not any(isinstance(c, keras.callbacks.ProgbarLogger) for c in callbacks):
                callbacks.append(Progress(state, steps, length.accumulate))
            every = checkpoint_every or (backup and per_epoch)
            supervisor = Supervisor(state, last, folder, every)
            stack.enter_context(supervisor.catching_signals())
            callbacks = supervisor.around([Speedometer(batches.tokens_per_batch), *callbacks])
            carrier = None if validation_set is None else _Carrier(validation_set)
            validation = {"validation_data": carrier, "validation_freq": validation_freq}
            history = run_keras_fit(
                model, batches, state, per_epoch, last, callbacks, verbose, **validation
            )
        is_backup = backup and checkpoint_dir is backup.backup_dir
        if folder and is_backup and backup.delete_checkpoint and not replicas.process:
            folder.delete()
        if state.history and not replicas.process:
            unseen = probe.scores if probe else None
            warn_if_guessing(state.history[-1][1], training_set, validation_set, unseen)
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        _use_cached_eval_dataset: bool = False,  # Keras's `fit` passes it
    ) -> Any:
        """The loss and the compiled metrics. With `return_dict`, all the task's metrics too."""
        model, source, is_validation = self.model, self.source, isinstance(x, _Carrier)
        if not is_validation:
            model.warn_if_untrained()
        data = Data(x, y, sample_weight, steps, batch_size)
        test_set = x.test_set if is_validation else source.test_set(data)
        if not model.compiled:
            self._compile_with(None)
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = keras.callbacks.CallbackList(
                callbacks, model=model, verbose=verbose, epochs=1, steps=None
            )
        callbacks.on_test_begin()
        with bars_shown("auto" if is_validation else verbose):  # then `fit` decides
            parts, scores = source.test(test_set)
            if is_validation and self.calibration:  # the loss is that of the model one would get
                [(targets, logits, weights)] = parts
                scale, shift = self.calibration.correction(logits)
                parts = [(targets, scale * (logits + shift), weights)]
            logs = self._measure(parts)
        everything = {"loss": None} | scores | logs
        callbacks.on_test_end(everything)
        if return_dict:
            return everything
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def _measure(self, parts: Any) -> dict[str, Any]:
        """The mean loss and the compiled metrics, over parts of (targets, logits, weights)."""
        self.model.reset_metrics()
        losses, sizes = [], []
        for part in parts:
            tensors = keras.tree.map_structure(ops.convert_to_tensor, part)
            loss, logs = distribution.measure(self.model, *tensors)
            losses.append(float(ops.convert_to_numpy(loss)))
            sizes.append(len(keras.tree.flatten(part)[0]))
        logs = {name: ops.convert_to_numpy(value).tolist() for name, value in logs.items()}
        mean = self.model.objective.mean_loss(float(np.average(losses, weights=sizes)))
        return {"loss": None, **logs} | {"loss": mean}

    def _given(self, **settings: Any) -> dict[str, Any]:
        """The recipe's settings that the user gave, checked."""
        given = {name: value for name, value in settings.items() if value is not None}
        if given and self.has_optimizer:
            raise ValueError(
                f"`{next(iter(given))}` sets fit's own optimizer, but compile() was given another. "
                "Set it on that optimizer, or call compile() without one."
            )
        Recipe(**{"learning_rate": 0, **given})  # fail before the data is read
        return given

    def _recipe(self, stored: RunState | None, plan: Plan, given: dict[str, Any]) -> Recipe | None:
        if self.has_optimizer:
            return None
        # The default is lower for trained weights, which those of a stopped run have become.
        rate = stored and stored.recipe.get("learning_rate")
        backbone = self.model.backbone
        rate = rate or default_learning_rate(backbone, given.get("optimizer"), plan.is_small)
        return Recipe(**{"learning_rate": rate, **given})

    def _parts_of_a_batch(self, batches: Batches, stored: RunState | None) -> int:
        """Gradient accumulation gives the same update where a whole batch would fill the memory."""
        size, parts = batches.batching.size, 1
        if stored:
            own = stored.fixed["accumulate"]
            return own if own * stored.fixed["batch_size"] == size else 1
        needed = self.model.backbone.activation_bytes(batches.tokens_per_batch, batches.longest)
        while not hardware.has_memory_for(needed / parts) and size % (2 * parts) == 0:
            parts *= 2
        return parts

    def _compile_for_fit(
        self, recipe: Recipe | None, first: int, last: int, recompute: bool
    ) -> None:
        model = self.model
        if recipe:
            self._compile_with(recipe.make_optimizer(model, first, last))
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        if recompute != model.backbone.recompute:
            model.backbone.recompute, model.train_function = recompute, None

    def _compile_with(self, optimizer: Any) -> None:
        objective = self.model.objective
        given = {name: value for name, value in self.given.items() if value is not None}
        # Batches differ in shape, and a run counts and checks each. The results are the same.
        given.pop("steps_per_execution", None)
        plain = keras.tree.flatten(given.pop("metrics", objective.metrics()))
        weighted = keras.tree.flatten(given.pop("weighted_metrics", []))
        metrics = [
            PackedMetric(objective.metric(metric), objective.metric_inputs, is_weighted)
            for group, is_weighted in ((plain, False), (weighted, True))
            for metric in group
        ]
        defaults = {"loss": objective.loss()}
        if compiler.compiles_training and not given.get("run_eagerly"):
            defaults["jit_compile"] = True  # TensorFlow uses XLA on a CPU only when asked
        settings = defaults | given | {"optimizer": optimizer, "weighted_metrics": metrics}
        keras.Model.compile(self.model, **settings)
        # Keras weighs each step's logged loss by the batch's rows. Packed steps all weigh the same.
        tracker = next(metric for metric in self.model.metrics if metric.name == "loss")
        tracker.update_state = lambda loss, **_: keras.metrics.Mean.update_state(tracker, loss)


def _checkpoint_folder(path: Any, every: int | None) -> CheckpointFolder | None:
    if every is not None:
        check_count("checkpoint_every", every)
        if path is None:
            raise ValueError("`checkpoint_every` needs a `checkpoint_dir`.")
    return None if path is None else CheckpointFolder(path)


class _Carrier(keras.utils.PyDataset):
    """Carries a validation set through `keras.Model.fit`, which hands it back to `evaluate`."""

    num_batches = 1

    def __init__(self, test_set: Any) -> None:
        super().__init__()
        self.test_set = test_set

    def __getitem__(self, index: int) -> Any:
        return (np.zeros(1),)  # Keras only looks at its shape
