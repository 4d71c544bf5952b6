"""The callbacks that report on a `fit`, and the preparation of the user's own."""

import sys
import time
from collections.abc import Sized
from pathlib import Path
from typing import Any

import keras
import numpy as np

from bertzoo.backends.distribution import distribution
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import progress_bar
from bertzoo.training.batches import Batches
from bertzoo.training.plan import PAPER_EPOCHS
from bertzoo.training.run_length import RunLength
from bertzoo.training.run_state import RunState
from bertzoo.training.scores import DIRECTIONS

_SET_THE_RATE = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)
_WRITE_LOGS = (keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)


def take_backup(callbacks: Any) -> tuple[list[Any], Any]:
    """The user's callbacks as a list, less any `BackupAndRestore`, and that.

    Our checkpoints do its work, since it keeps neither the schedule nor the place in the data.
    A backup that it has made itself is left for it to restore.
    """
    callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
    for each in callbacks:
        is_backup = isinstance(each, keras.callbacks.BackupAndRestore)
        if is_backup and not Path(each.backup_dir, "latest.weights.h5").exists():
            return [other for other in callbacks if other is not each], each
    return callbacks, None


def adopt(callbacks: list[Any], has_schedule: bool, resuming: bool) -> list[Any]:
    """The user's callbacks, told which way our metrics improve. One process logs."""
    for callback in callbacks:
        if has_schedule and isinstance(callback, _SET_THE_RATE):
            raise ValueError(
                f"{type(callback).__name__} cannot change the rate of fit's own schedule. "
                "First call compile() with an optimizer of your own."
            )
        watched = getattr(callback, "monitor", "").removeprefix("val_")
        if getattr(callback, "mode", None) == "auto":
            callback.mode = DIRECTIONS.get(watched, "auto")
        if resuming and isinstance(callback, keras.callbacks.CSVLogger):
            callback.append = True
    left_out = _WRITE_LOGS if distribution.replicas().process else ()
    return [callback for callback in callbacks if not isinstance(callback, left_out)]


def describe_recipe(
    model: Any, batches: Batches, held_out: Any, length: RunLength, recipe: Any, probed: bool
) -> tuple[str, str]:
    """What is trained on, and all that `fit` may have chosen."""
    count, unit = (
        (length.steps, "step") if length.steps else (length.epochs or PAPER_EPOCHS, "epoch")
    )
    pooling, accumulate = getattr(model, "pooling", None), batches.batching.accumulate
    choices = [
        f"{count:,} {unit}{'s' * (count > 1)}",
        f"batch size {batches.batching.size}",
        accumulate > 1 and f"{accumulate} batches an update",
        recipe and f"learning rate {recipe.learning_rate:.2g}",
        pooling in POOLINGS and f"{pooling} pooling",
        (rank := getattr(model.backbone.config, "lora_rank", None)) and f"LoRA of rank {rank}",
        not model.backbone.trainable and "backbone frozen",
        probed and "head fitted to the data first",
        isinstance(held_out, Sized) and f"{len(held_out):,} others for validation",
    ]
    data = batches.description + f" ({model.named} of them labels' names)" * bool(model.named)
    return data, ", ".join(each for each in choices if each)


class RecordScores(keras.callbacks.Callback):
    """Keeps the validation scores of the weights that the model has now, for its model card."""

    def __init__(self, state: RunState, others: list[Any]) -> None:
        super().__init__()
        self.state = state
        self.restoring = [each for each in others if getattr(each, "restore_best_weights", False)]

    def on_train_begin(self, logs: Any = None) -> None:
        self.on_epoch_end(0, self.state.history[-1][1] if self.state.history else {})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.backbone.provenance.scores = {
            name[4:]: round(float(value), 4)
            for name, value in logs.items()
            if name.startswith("val_") and np.ndim(value) == 0 and np.isfinite(value)
        }

    def on_train_end(self, logs: Any = None) -> None:
        for callback in self.restoring:
            self.on_epoch_end(0, dict(self.state.history).get(callback.best_epoch, {}))


class Speedometer(keras.callbacks.Callback):
    """Adds `tokens_per_second` to the logs. The clock starts after the batch that compiles."""

    async_safe = True

    def __init__(self, tokens_per_batch: float) -> None:
        super().__init__()
        self.tokens_per_batch, self.warm = tokens_per_batch, False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.started, self.count = time.perf_counter(), 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.count += 1
        self.speed = self.count * self.tokens_per_batch / (time.perf_counter() - self.started)
        logs["tokens_per_second"] = self.speed
        if not self.warm:
            self.started, self.count, self.warm = time.perf_counter(), 0, True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["tokens_per_second"] = self.speed


class Progress(keras.callbacks.Callback):
    """A line for each epoch and a bar during it. Unlike Keras's own, on stderr.

    A run of a given number of `steps`, each of `accumulate` batches, counts those instead.
    """

    async_safe = True  # so that reading the loss does not make the device wait

    def __init__(self, state: RunState, steps: int | None, accumulate: int) -> None:
        super().__init__()
        self.state, self.steps, self.accumulate = state, steps, accumulate

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.title, count = f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"]
        if self.steps:
            count = min(count, self.steps * self.accumulate - self.state.step)
            self.title = f"Step {(self.state.step + count) // self.accumulate:,}/{self.steps:,}"
        self.bar = progress_bar(count, "batch", self.title)
        self.started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.bar.set_postfix_str(_format_logs(logs), refresh=False)
        self.bar.update(max(0, batch + 1 - self.bar.n))

    def on_test_begin(self, logs: Any = None) -> None:
        self.bar.close()  # validation has its own, and a notebook cannot show two

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.close()
        seconds = time.monotonic() - self.started
        print(f"{self.title}, {seconds:.0f} s: {_format_logs(logs)}", file=sys.stderr)


def _format_logs(logs: dict[str, Any]) -> str:
    return ", ".join(
        f"{value:,.0f} tokens/s" if name == "tokens_per_second" else f"{name} {value:.4f}"
        for name, value in logs.items()
        if isinstance(value, float)
    )
