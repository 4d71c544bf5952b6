"""Keras's own save methods, made safe: they write in place, and so ruin a file if they fail."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from bertzoo.backends.distribution import distribution
from bertzoo.storage import replacing_file

_LARGEST = 1e6


def save(self: keras.Model, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
    """Save as a `.keras` file. If this fails, an earlier file of that name stays whole."""
    _write(keras.Model.save, self, filepath, ".keras", overwrite, **kwargs)


def save_weights(self: keras.Model, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
    """Save a `.weights.h5` file. If this fails, an earlier file of that name stays whole."""
    _write(keras.Model.save_weights, self, filepath, ".weights.h5", overwrite, **kwargs)


def check_weights(model: keras.Model) -> None:
    """Raise if training has diverged, so that such weights never replace good ones."""
    # A regression head is as large as its targets. Elsewhere, so large a weight overflows.
    limits = {id(weight): _LARGEST for weight in getattr(model, "backbone", model).weights}
    for weight in model.weights:
        values = keras.ops.convert_to_numpy(weight.value)
        if values.size and not max(values.max(), -values.min()) < limits.get(id(weight), np.inf):
            raise FloatingPointError(
                f"Training has diverged: {weight.path} is not finite, or far too large. "
                "Nothing was saved. Load the model again, and lower the learning rate."
            )


def _write(method: Any, model: Any, path: Any, suffix: str, overwrite: bool, **kwargs: Any) -> None:
    check_weights(model)
    if distribution.replicas().process:  # all have the same weights, and the first writes them
        return
    name = str(path)
    one_local_file = name.endswith(suffix) and "://" not in name and "max_shard_size" not in kwargs
    if one_local_file and (overwrite or not Path(name).exists()):
        with replacing_file(name) as draft:
            method(model, draft, **kwargs)
    else:
        method(model, path, overwrite, **kwargs)
