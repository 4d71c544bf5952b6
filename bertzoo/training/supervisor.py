"""The callback that keeps a run safe: it saves checkpoints, and stops when it must."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import keras

from bertzoo.backends.distribution import distribution
from bertzoo.backends.kernels import kernels
from bertzoo.training.resuming import weights_digest
from bertzoo.training.run_state import CheckpointFolder, RunState
from bertzoo.training.variable_names import named_variables
from bertzoo.training.watchers import WatcherStates

_DIVERGED = 1000  # an alarm that outranks every signal's number


class AfterCheckpoint(keras.callbacks.Callback):
    """Writes something only once a checkpoint holds it, so that a resumed run knows of it."""

    is_waiting = False  # set it in `on_epoch_end` to ask for a checkpoint

    def on_checkpoint(self) -> None:
        """Called after a checkpoint for which this was waiting."""


class Supervisor(keras.callbacks.Callback):
    """Acts between two batches, when the variables are exactly those after `state.step` of them."""

    def __init__(
        self, state: RunState, last: int, folder: CheckpointFolder | None, every: int | None
    ) -> None:
        super().__init__()
        self.state, self.last, self.folder, self.every = state, last, folder, every
        self.followers: list[AfterCheckpoint] = []
        self.replicas = distribution.replicas()
        self.saved_step, self.saved_at = state.step, time.monotonic()
        self.alarm = 0
        self.handlers: dict[int, Any] = {}
        # Reading each loss at once would make an accelerator wait. A CPU waits anyway.
        self.async_safe = bool(distribution.accelerators()) and self.replicas.processes == 1

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        if self.folder and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self.handlers[number] = signal.signal(number, self._on_signal)
        try:
            yield
        finally:
            self._release_signals()

    def around(self, callbacks: list[Any]) -> list[Any]:
        """The others may save the model, so they follow a check. A checkpoint follows them."""
        self.watchers = [each for each in callbacks if isinstance(each, WatcherStates)]
        self.followers = [each for each in callbacks if isinstance(each, AfterCheckpoint)]
        return [keras.callbacks.LambdaCallback(on_epoch_end=self._check_epoch), *callbacks, self]

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._act(save=self._is_due(seconds=600))
        kernels.seed(hash((self.state.seed, self.state.step, self.replicas.process)) % 2**63)
        self.state.step, self.state.ended_as = self.state.step + 1, None
        if self.state.step == self.last and batch + 1 < self.params["steps"]:
            self.model.stop_training = True  # Keras looks at this after the batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self.alarm = _DIVERGED

    def _check_epoch(self, epoch: int, logs: Any) -> None:
        if not math.isfinite(logs["loss"]):
            self._diverged()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.history.append((epoch, dict(logs)))
        if self.state.step < self.last and not self.model.stop_training:  # else the end saves
            self._act(save=self._is_due(seconds=60) or any(it.is_waiting for it in self.followers))

    def on_train_end(self, logs: Any = None) -> None:
        """Now the weights are those that `fit` returns, which a callback may have just restored."""
        if self.state.ended_as != self.last:
            self.state.ended_as, self.saved_step = self.last, -1
            self._act(save=True, keep=1)
            distribution.largest_over_processes(0)  # the others wait for the save

    def _is_due(self, seconds: float) -> bool:
        if self.every:
            return self.state.step - self.saved_step >= self.every
        return time.monotonic() - self.saved_at > seconds

    def _act(self, save: bool, keep: int = 2) -> None:
        alarm = distribution.largest_over_processes(self.alarm)  # all must stop at the same step
        if alarm == _DIVERGED:
            self._diverged()
        if self.folder and (save or alarm) and self.state.step != self.saved_step:
            if not self.replicas.process:
                is_format_1 = self.state.holdout_seed is None
                self.state.origins[1:] = [weights_digest(self.model, is_format_1)]
                arrays = {name: it.numpy() for name, it in named_variables(self.model).items()}
                for watchers in self.watchers:
                    arrays |= watchers.collect()
                try:
                    self.folder.save(arrays, self.state, keep)
                except FloatingPointError:
                    self._diverged()
            self.saved_step, self.saved_at = self.state.step, time.monotonic()
            for follower in self.followers:
                if follower.is_waiting:
                    follower.is_waiting = False
                    follower.on_checkpoint()
        if alarm:
            distribution.largest_over_processes(0)  # a launcher kills all once one has ended
            if not self.replicas.process:
                print(f"Stopped. {self._what_is_kept()}", file=sys.stderr)
            self.alarm = 0
            self._release_signals()
            signal.raise_signal(alarm)

    def _on_signal(self, number: int, frame: Any) -> None:
        if self.alarm == number == signal.SIGINT:  # pressed twice: do not wait
            raise KeyboardInterrupt
        self.alarm = max(self.alarm, number)

    def _release_signals(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _diverged(self) -> NoReturn:
        raise FloatingPointError(
            f"The loss or a weight is no longer finite, by batch {self.state.step:,}. Lower the "
            f"learning rate. {self._what_is_kept() if self.folder else ''}".strip()
        ) from None

    def _what_is_kept(self) -> str:
        files = self.folder.files() if self.folder else []
        return f"Run it again to resume from {files[-1]}." if files else "There is no checkpoint."
