"""Running `keras.Model.fit` from any batch of a run, also from the middle of an epoch."""

from typing import Any

import keras

from bertzoo.backends.compiling import compiler
from bertzoo.backends.distribution import distribution
from bertzoo.training.batches import Batches
from bertzoo.training.replicas import Stream
from bertzoo.training.run_state import RunState


def run_keras_fit(
    model: keras.Model,
    batches: Batches,
    state: RunState,
    per_epoch: int,
    last: int,
    callbacks: list[Any],
    verbose: int | str,
    **options: Any,
) -> keras.callbacks.History:
    """Train from `state.step` up to batch `last`. The history begins with the stored epochs."""
    epochs = -(-last // per_epoch)
    history = _History()
    whole_run = _WholeRun(
        [*callbacks, history], model=model, epochs=epochs, steps=per_epoch, verbose=verbose
    )
    history.restore(state)
    distribution.prepare_to_fit(model, batches.share(state.step, 0))
    compiler.prepare_to_fit(model)
    model.stop_training = state.ended_as == last
    whole_run.begin()
    logs: dict[str, Any] = {}
    # Keras's epochs are all as long, so the rest of a broken one is a call of its own.
    while state.step < last and not model.stop_training:
        epoch, done = divmod(state.step, per_epoch)
        whole_run.set_params(whole_run.params | {"steps": per_epoch - done})
        whole_run.restore_weights()
        keras.Model.fit(
            model,
            distribution.dataset(Stream(batches, state.step)),
            initial_epoch=epoch,
            epochs=epoch + 1 if done else epochs,
            steps_per_epoch=per_epoch - done,
            callbacks=whole_run,
            shuffle=False,
            verbose=0,
            **options,
        )
        logs = state.history[-1][1]
        if not done:
            break
    model.optimizer.finalize_variable_values(model.trainable_weights)
    whole_run.end(logs)
    return history


class _WholeRun(keras.callbacks.CallbackList):
    """Tells the callbacks of one beginning and one end, however many calls lie between."""

    _weights = None

    def begin(self) -> None:
        super().on_train_begin()

    def end(self, logs: dict[str, Any]) -> None:
        super().on_train_end(logs)

    def on_train_begin(self, logs: Any = None) -> None:
        pass

    def on_train_end(self, logs: Any = None) -> None:
        pass

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        # At the end of each call, Keras puts an optimizer's moving averages in the weights' place.
        if getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer).use_ema:
            self._weights = self.model.get_weights()

    def restore_weights(self) -> None:
        if self._weights:
            self.model.set_weights(self._weights)


class _History(keras.callbacks.History):
    def restore(self, state: RunState) -> None:
        self.epoch: list[int] = []
        self.validated: list[int] = []  # the epochs that the val_ figures are from
        for epoch, logs in state.history:
            self.on_epoch_end(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self.validated += [epoch] * ("val_loss" in logs)

    def on_train_begin(self, logs: Any = None) -> None:
        """Keras's would forget the restored epochs."""
