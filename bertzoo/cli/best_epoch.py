"""Keeping the best epoch of `bertzoo train`. Apart from the command, because it imports Keras."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bertzoo import presets
from bertzoo.storage import current_file
from bertzoo.training.supervisor import AfterCheckpoint


class SaveBestEpoch(AfterCheckpoint):
    """Saves each epoch that beats the earlier ones; without validation, each epoch.

    The save follows a checkpoint of that epoch, so the folder is never ahead of the run's history.
    """

    def __init__(self, folder: Path, score: str, columns: dict[str, Any]) -> None:
        super().__init__()
        self.folder, self.score, self.columns = folder, score, columns
        self.epoch = 0
        self.metrics: dict[str, float] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        self.model.columns = self.columns
        earlier, best_step = self.model.history, None  # of a run that resumes
        for at, epoch in enumerate(earlier.epoch):
            if self._is_best(epoch, {name: values[at] for name, values in earlier.history.items()}):
                best_step = earlier.history["step"][at]
        if best_step == int(self.model.optimizer.iterations.numpy()):
            self.on_checkpoint()  # the run may have been killed just before it did this
        elif self.epoch and not current_file(self.folder, "model.safetensors"):
            raise FileNotFoundError(
                f"{self.folder} has a run's checkpoints but has lost the model of its best epoch. "
                "Delete the folder to start again."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.is_waiting = self._is_best(epoch, logs)

    def on_checkpoint(self) -> None:
        calibration = self.model.trainer.calibration
        with calibration.applied() if calibration else nullcontext():
            presets.save(self.model, self.folder)

    def _is_best(self, epoch: int, logs: dict[str, float]) -> bool:
        metrics = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        if is_best := not self.metrics or self._rank(metrics) > self._rank(self.metrics):
            self.epoch, self.metrics = epoch + 1, metrics
        return is_best

    def _rank(self, metrics: dict[str, float]) -> tuple[float, float]:
        return metrics[self.score], -metrics.get("loss", 0)
