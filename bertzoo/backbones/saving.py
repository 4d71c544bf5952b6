"""Keras's own save methods, made safe: they write in place, and so ruin a file if they fail."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from bertzoo.backends import backend
from bertzoo.storage import replacing_file

_LARGEST = 1e6


class AtomicallySaved(keras.Model):
    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save as a `.keras` file. If this fails, an earlier file of that name stays whole."""
        self.check_weights()
        _save(super().save, filepath, ".keras", overwrite, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save a `.weights.h5` file. If this fails, an earlier file of that name stays whole."""
        self.check_weights()
        _save(super().save_weights, filepath, ".weights.h5", overwrite, **kwargs)

    def check_weights(self) -> None:
        """Raise if training has diverged, so that such weights never replace good ones."""
        # A regression head is as large as its targets. Elsewhere, so large a weight overflows.
        backbone: Any = getattr(self, "backbone", self)
        limits = {id(weight): _LARGEST for weight in backbone.weights}
        for weight in self.weights:
            values = keras.ops.convert_to_numpy(weight.value)
            if values.size and not max(values.max(), -values.min()) < limits.get(
                id(weight), np.inf
            ):
                raise FloatingPointError(
                    f"Training has diverged: {weight.path} is not finite, or far too large. "
                    "Nothing was saved. Load the model again, and lower the learning rate."
                )


def _save(write: Any, filepath: Any, suffix: str, overwrite: bool, **kwargs: Any) -> None:
    if backend().replicas().process:  # all have the same weights, and the first writes them
        return
    name = str(filepath)
    one_local_file = name.endswith(suffix) and "://" not in name and "max_shard_size" not in kwargs
    if one_local_file and (overwrite or not Path(name).exists()):
        with replacing_file(name) as draft:
            write(draft, **kwargs)
    else:
        write(filepath, overwrite, **kwargs)
