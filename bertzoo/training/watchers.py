"""The state of callbacks that watch a metric, such as `EarlyStopping`, across a resume."""

import re
from collections import Counter
from typing import Any

import keras
import numpy as np

from bertzoo.notices import warn
from bertzoo.training.run_state import CheckpointFolder, RunState
from bertzoo.training.variable_names import named_variables

_COUNTERS = ("best", "wait", "best_epoch", "stopped_epoch", "cooldown_counter")


class WatcherStates(keras.callbacks.Callback):
    """Follows the callbacks whose state it keeps, since they reset it when training begins."""

    def __init__(self, callbacks: list[Any], state: RunState, folder: CheckpointFolder) -> None:
        super().__init__()
        self.state, self.folder, self.watchers = state, folder, {}
        seen = Counter[str]()
        for each in callbacks:
            if hasattr(each, "monitor") and hasattr(each, "best"):
                seen[name := f"{type(each).__name__}:{each.monitor}"] += 1
                self.watchers[f"{name}:{seen[name]}"] = each

    def on_train_begin(self, logs: Any = None) -> None:
        for name, watcher in self.watchers.items():
            vars(watcher).update(self.state.watchers.get(name) or self._from_history(watcher))
            if getattr(watcher, "restore_best_weights", False) and self.state.history:
                arrays = self.folder.arrays(named_variables(self.model))
                best = [arrays[key]() for key in self._names(name) if key in arrays]
                watcher.best_weights = best or None
                if name not in self.state.watchers and not self.state.ended_as:
                    warn("The checkpoint has no best weights for this EarlyStopping to restore.")

    def collect(self) -> dict[str, np.ndarray]:
        """Put the counters in the run's state, and return the weights that are held."""
        self.state.watchers = {
            name: {key: getattr(each, key) for key in _COUNTERS if hasattr(each, key)}
            for name, each in self.watchers.items()
        }
        return {
            key: value
            for name, each in self.watchers.items()
            if (best := getattr(each, "best_weights", None))
            for key, value in zip(self._names(name), best, strict=True)
        }

    def _names(self, watcher: str) -> list[str]:
        """For the weights that a watcher holds."""
        names = {id(variable): name for name, variable in named_variables(self.model).items()}
        return [f"{watcher}/{names[id(weight)]}" for weight in self.model.weights]

    def _from_history(self, watcher: Any) -> dict[str, Any]:
        """For one that the checkpoint does not know."""
        name = watcher.monitor
        if not (values := [logs[name] for _, logs in self.state.history if name in logs]):
            return {}
        falls = watcher.mode == "min" or (watcher.mode != "max" and re.search("loss|error", name))
        best = min(values) if falls else max(values)
        return {"best": best, "wait": len(values) - 1 - values.index(best)}
