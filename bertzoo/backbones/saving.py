"""Keras's own save methods, made safe: they write in place, and so ruin a file if they fail."""

from pathlib import Path
from typing import Any

import keras

from bertzoo.backends import backend
from bertzoo.storage import replacing_file


class AtomicallySaved(keras.Model):
    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save as a `.keras` file. If this fails, an earlier file of that name stays whole."""
        _save(super().save, filepath, ".keras", overwrite, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Save a `.weights.h5` file. If this fails, an earlier file of that name stays whole."""
        _save(super().save_weights, filepath, ".weights.h5", overwrite, **kwargs)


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
