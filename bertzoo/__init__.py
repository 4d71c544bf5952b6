"""BERT and its relatives in Keras 3. Start with `bertzoo.presets.load`."""

import importlib
from typing import TYPE_CHECKING, Any

from bertzoo import startup
from bertzoo.data.corpus import Corpus
from bertzoo.data.formats import read_search
from bertzoo.data.labelled import read

if TYPE_CHECKING:
    from bertzoo import backbones, layers, presets, tasks
    from bertzoo import plot as plot
    from bertzoo.checkpoints.keras_nlp import to_keras_nlp
    from bertzoo.distillation import distill
    from bertzoo.onnx_export import export_onnx
    from bertzoo.tasks import Siamese
    from bertzoo.training.replicas import distribute

__version__ = "0.2.0"
__all__ = [
    "Corpus",
    "Siamese",
    "backbones",
    "distill",
    "distribute",
    "export_onnx",
    "layers",
    "presets",
    "read",
    "read_search",
    "tasks",
    "to_keras_nlp",
]
_HOMES = {
    "Siamese": "bertzoo.tasks",
    "distill": "bertzoo.distillation",
    "distribute": "bertzoo.training.replicas",
    "export_onnx": "bertzoo.onnx_export",
    "to_keras_nlp": "bertzoo.checkpoints.keras_nlp",
}

startup.watch_for_keras()


def __getattr__(name: str) -> Any:
    # Importing a framework takes seconds, so it waits until a model is wanted.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in (*__all__, "plot"):  # that needs an extra, so `import *` leaves it out
        return importlib.import_module(f"bertzoo.{name}")
    raise AttributeError(f"module 'bertzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
