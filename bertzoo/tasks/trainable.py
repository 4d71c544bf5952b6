"""`fit` and `evaluate`, for any task that can make batches of its data."""

import contextlib
import random
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backends import backend, hardware
from bertzoo.notices import bars_shown, progress_bar, warn
from bertzoo.storage import AnyPath
from bertzoo.tasks.compilable import Compilable
from bertzoo.text.inputs import check_count
from bertzoo.training.batches import Batches, Batching
from bertzoo.training.callbacks import Progress, Speedometer, adopt, take_backup
from bertzoo.training.loop import run_keras_fit
from bertzoo.training.recipe import Recipe, default_learning_rate, seed_dropout
from bertzoo.training.resuming import describe_run, resume
from bertzoo.training.run_length import RunLength
from bertzoo.training.run_state import CheckpointFolder, RunState
from bertzoo.training.supervisor import Supervisor
from bertzoo.training.watchers import WatcherStates


class Data(NamedTuple):
    """Data as `fit` and `evaluate` were given it."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    steps: int | None = None  # the most batches to use
    batch_size: int | None = None
    holdout_seed: int | None = 0  # None for a run that was stored in format 1


class Trainable(Compilable):
    # What a task defines

    def _split(
        self, data: Data, validation: Data, share: float, class_weight: Any
    ) -> tuple[Any, Any, int]:
        """The training set, the validation set (with a `digest`) or None, and the batch size.

        Without `validation.x`, `share` of the data is held out.
        """
        raise NotImplementedError

    def _batches(self, training_set: Any, batching: Batching) -> Batches:
        raise NotImplementedError

    def _test_set(self, data: Data) -> Any:
        raise NotImplementedError

    def _test(self, test_set: Any) -> tuple[dict[str, Any], dict[str, float]]:
        """The result of `_compiled_logs`, and the metrics that need the whole set."""
        raise NotImplementedError

    def _before_training(self, training_set: Any) -> None:
        """Called once a `fit` has passed the checks of its data."""

    # Keras's methods

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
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
        """Train through `keras.Model.fit`, on packed batches: by default 3 epochs, 32 a step.

        Unless `compile` was given an optimizer, the paper's recipe is used, set by `learning_rate`,
        `warmup`, `weight_decay`, `accumulate` and `optimizer` ("adamw" or "lamb"). `steps` counts
        updates, in place of `epochs`. With `checkpoint_dir`, the same call resumes a stopped run.
        """
        self.backbone.check_trainable(recompute)
        callbacks, backup = take_backup(callbacks)
        if backup and checkpoint_dir is None:
            checkpoint_dir = backup.backup_dir
            checkpoint_every = None if backup.save_freq == "epoch" else backup.save_freq
        folder = _checkpoint_folder(checkpoint_dir, checkpoint_every)
        stored, replicas = folder.latest() if folder else None, backend().replicas()
        recipe = self._recipe(
            stored,
            learning_rate=learning_rate,
            warmup=warmup,
            weight_decay=weight_decay,
            accumulate=accumulate,
            optimizer=optimizer,
        )
        if steps and not recipe:  # it counts updates, also of an optimizer that accumulates
            own: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
            steps *= own.gradient_accumulation_steps or 1
        length = RunLength(epochs, steps, steps_per_epoch, initial_epoch, accumulate or 1)
        if class_weight is not None and "labels" not in self.option_names():
            raise ValueError(f"The {self.task} task has no classes to weigh. Use sample_weight.")
        callbacks = adopt(callbacks, has_schedule=recipe is not None, resuming=bool(stored))
        # Unless a seed is given, each fit holds out the same examples, so that none trains on them.
        holdout_seed = stored.holdout_seed if stored else seed or 0
        if seed is None:
            seed = stored.seed if stored else random.getrandbits(31)
            seed = backend().largest_over_processes(seed)

        data = Data(x, y, sample_weight, length.most_batches, batch_size, holdout_seed)
        held_out = Data(validation_data, None, None, validation_steps, validation_batch_size)
        with contextlib.ExitStack() as stack, contextlib.ExitStack() as if_refused:
            stack.enter_context(bars_shown(verbose := 0 if replicas.process else verbose))
            if_refused.callback(setattr, self, "tokenizer", self.tokenizer)  # it may learn another
            if_refused.callback(self._adopt, self._learned())
            training_set, validation_set, batch_size = self._split(
                data, held_out, validation_split, class_weight
            )
            batching = Batching(batch_size, length.accumulate, shuffle, seed, replicas.count)
            batches = self._batches(training_set, batching)
            if recipe and not (accumulate or steps_per_epoch) and batches.is_divisible:
                parts = self._parts_of_a_batch(batches, stored)
                recipe, length = (
                    replace(recipe, accumulate=parts),
                    replace(length, accumulate=parts),
                )
                batching = replace(batching, size=batch_size // parts, accumulate=parts)
                batches = self._batches(training_set, batching) if parts > 1 else batches
            per_epoch, first, last = length.in_batches(batches.per_epoch)
            batches.plan(last - first)
            frozen = "" if self.backbone.trainable else ", backbone frozen"
            setup = f"{hardware.describe()}, {self.dtype_policy.name}{frozen}"
            setup += f", {length.accumulate} batches an update" * (length.accumulate > 1)
            if verbose:
                print(f"Training on {batches.description}: {setup}", file=sys.stderr)

            if folder and not replicas.process:
                stack.enter_context(folder.claimed())
            self._before_training(training_set)
            self._compile_for_fit(recipe, first, last, recompute)
            seed_dropout(self, seed)
            state, watchers = RunState(uuid.uuid4().hex, seed, first), None
            if folder:
                given = self._compiled.arguments
                describe_run(state, self, batches, validation_set, recipe, given.get("loss"))
                state.holdout_seed = holdout_seed
                state = resume(self, folder, state, last)
                if verbose and state.step > first:
                    done = f"{state.step:,} of {last:,} batches are done"
                    print(f"Resuming the run in {folder.path}: {done}.", file=sys.stderr)
                callbacks.append(watchers := WatcherStates(callbacks, state, folder))
            if_refused.pop_all()

            self.backbone.was_trained |= bool(self.backbone.trainable_weights)
            if verbose and not any(
                isinstance(it, keras.callbacks.ProgbarLogger) for it in callbacks
            ):
                callbacks.append(Progress(state, steps, length.accumulate))
            every = checkpoint_every or (backup and per_epoch)
            supervisor = Supervisor(state, last, folder, every, watchers)
            stack.enter_context(supervisor.catching_signals())
            history = run_keras_fit(
                self,
                batches,
                state,
                per_epoch,
                last,
                supervisor.around([Speedometer(batches.tokens_per_batch), *callbacks]),
                verbose,
                validation_data=None if validation_set is None else _Carrier(validation_set),
                validation_freq=validation_freq,
            )
        is_backup = backup and checkpoint_dir is backup.backup_dir
        if folder and is_backup and backup.delete_checkpoint and not replicas.process:
            folder.delete()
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
        if isinstance(x, _Carrier):
            test_set = x.test_set
        else:
            self._warn_if_untrained()
            test_set = self._test_set(Data(x, y, sample_weight, steps, batch_size))
        if not self.compiled:
            self._compile_with(None)
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = keras.callbacks.CallbackList(
                callbacks, model=self, verbose=verbose, epochs=1, steps=None
            )
        callbacks.on_test_begin()
        with bars_shown("auto" if isinstance(x, _Carrier) else verbose):  # then it is fit's
            logs, scores = self._test(test_set)
        everything = {"loss": None} | scores | logs
        callbacks.on_test_end(everything)
        if return_dict:
            return everything
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def _compiled_logs(self, parts: Iterable[Any]) -> dict[str, Any]:
        """The mean loss and the compiled metrics, over parts of (targets, logits, weights)."""
        self.reset_metrics()
        losses, sizes = [], []
        for part in parts:
            tensors = keras.tree.map_structure(ops.convert_to_tensor, part)
            loss, logs = backend().measure(self, *tensors)
            losses.append(float(ops.convert_to_numpy(loss)))
            sizes.append(len(keras.tree.flatten(part)[0]))
        logs = {name: ops.convert_to_numpy(value).tolist() for name, value in logs.items()}
        return {"loss": None, **logs} | {"loss": float(np.average(losses, weights=sizes))}

    def _logs_over(self, batches: Batches, count: int) -> dict[str, Any]:
        """The same, over the first `count` batches: for tasks whose logits are too many to keep."""
        run = self._runner.compiled("__call__")

        def parts() -> Iterator[tuple[Any, Any, Any]]:
            with progress_bar(count, "batch") as bar:
                for step in range(count):
                    inputs, targets, weights = batches.share(step, 0)
                    logits = keras.tree.map_structure(ops.convert_to_numpy, run(inputs))
                    yield targets, logits, weights
                    bar.update()

        return self._compiled_logs(parts())

    def _recipe(self, stored: RunState | None, **settings: Any) -> Recipe | None:
        given = {name: value for name, value in settings.items() if value is not None}
        if not self._compiled.has_optimizer:
            # The default is lower for trained weights, which those of a stopped run have become.
            rate = stored and stored.recipe.get("learning_rate")
            rate = rate or default_learning_rate(self.backbone, given.get("optimizer"))
            return Recipe(**{"learning_rate": rate, **given})
        if given:
            raise ValueError(
                f"`{next(iter(given))}` sets fit's own optimizer, but compile() was given another. "
                "Set it on that optimizer, or call compile() without one."
            )
        return None

    def _parts_of_a_batch(self, batches: Batches, stored: RunState | None) -> int:
        """Gradient accumulation gives the same update where a whole batch would fill the memory."""
        size, parts = batches.batching.size, 1
        if stored:
            own = stored.fixed["accumulate"]
            return own if own * stored.fixed["batch_size"] == size else 1
        needed = self.backbone.activation_bytes(batches.tokens_per_batch, batches.longest)
        while not hardware.has_memory_for(needed / parts) and size % (2 * parts) == 0:
            parts *= 2
        return parts

    def _compile_for_fit(
        self, recipe: Recipe | None, first: int, last: int, recompute: bool
    ) -> None:
        if recipe:
            self._compile_with(recipe.make_optimizer(self, first, last))
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
        if recompute != self.backbone.recompute:
            self.backbone.recompute, self.train_function = recompute, None

    def _warn_if_untrained(self) -> None:
        if not self.heads and not self.backbone.trained:
            warn("The model was never trained, so its results are random.")
        for name, head in self.heads.items():
            if not head.built:
                self._require_trained(name)
            if not head.trained:
                warn(f"The {name.replace('_', ' ')} was never trained, so its results are random.")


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
