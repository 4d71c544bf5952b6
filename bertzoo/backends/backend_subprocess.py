"""Running a function of a model in a subprocess, on another Keras backend."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras


def run_on_backend(
    name: str, function: Callable[[Any, Path], None], model: keras.Model, path: Path
) -> None:
    """`function(model, path)` in a new process, since Keras keeps to one backend in each."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder) / "model.keras")
        command = [sys.executable, "-P", "-m", __name__, function.__module__, function.__name__]
        result = subprocess.run(
            [*command, file, path],
            env=os.environ | {"KERAS_BACKEND": name, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or "it was killed"
        raise OSError(f"Could not write {path.name} with {name}: {cause}")


if __name__ == "__main__":
    module, function_name, stored, target = sys.argv[1:]
    loaded = keras.saving.load_model(stored, compile=False)
    getattr(importlib.import_module(module), function_name)(loaded, Path(target))
