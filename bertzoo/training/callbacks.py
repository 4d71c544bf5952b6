"""The callbacks that report on a `fit`, and its care of the user's own."""

import re
import sys
import time
from typing import Any

import keras

from bertzoo.backends import backend
from bertzoo.notices import progress_bar, warn
from bertzoo.training.run_state import RunState
from bertzoo.training.scores import DIRECTIONS

_SET_THE_RATE = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)
_WRITE_LOGS = (keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)


def adopt(callbacks: Any, has_schedule: bool, resuming: bool) -> list[Any]:
    """The user's callbacks as a list, told which way our metrics improve. One process logs."""
    callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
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
    left_out = _WRITE_LOGS if backend().replicas().process else ()
    return [callback for callback in callbacks if not isinstance(callback, left_out)]


class Reminder(keras.callbacks.Callback):
    """Tells `ModelCheckpoint`, `EarlyStopping` and their kin of a resumed run's best epoch."""

    def __init__(self, callbacks: list[Any], state: RunState) -> None:
        super().__init__()
        self.watchers = [
            each for each in callbacks if hasattr(each, "monitor") and hasattr(each, "best")
        ]
        self.state = state

    def on_train_begin(self, logs: Any = None) -> None:
        for watcher in self.watchers:
            name = watcher.monitor
            if not (values := [logs[name] for _, logs in self.state.history if name in logs]):
                continue
            falls = watcher.mode == "min" or (
                watcher.mode != "max" and re.search("loss|error", name)
            )
            watcher.best = min(values) if falls else max(values)
            watcher.wait = len(values) - 1 - values.index(watcher.best)
            if getattr(watcher, "restore_best_weights", False) and not self.state.ended_as:
                warn(
                    "EarlyStopping can restore no weights from before the run was resumed. "
                    "ModelCheckpoint(save_best_only=True) keeps them."
                )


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
