"""Keeping the best epoch of `bertzoo train`. Apart from the command, because it imports Keras."""

from pathlib import Path
from typing import Any

import keras

from bertzoo import presets
from bertzoo.storage import current_file


class SaveBestEpoch(keras.callbacks.Callback):
    """Saves each epoch that beats the earlier ones; without validation, each epoch."""

    def __init__(self, folder: Path, score: str) -> None:
        super().__init__()
        self.folder, self.score = folder, score
        self.epoch = 0
        self.metrics: dict[str, float] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        earlier = self.model.history  # of a run that resumes
        for at, epoch in enumerate(earlier.epoch):
            self._is_best(epoch, {name: values[at] for name, values in earlier.history.items()})
        if self.epoch and not current_file(self.folder, "model.safetensors"):
            raise FileNotFoundError(
                f"{self.folder} has a run's checkpoints but has lost the model of its best epoch. "
                "Delete the checkpoints to start again."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._is_best(epoch, logs):
            presets.save(self.model, self.folder)

    def _is_best(self, epoch: int, logs: dict[str, float]) -> bool:
        metrics = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        if is_best := not self.metrics or self._rank(metrics) > self._rank(self.metrics):
            self.epoch, self.metrics = epoch + 1, metrics
        return is_best

    def _rank(self, metrics: dict[str, float]) -> tuple[float, float]:
        return metrics[self.score], -metrics["loss"]
