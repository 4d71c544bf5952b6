"""Export as a TensorFlow SavedModel that takes padded arrays of any size."""

from pathlib import Path
from typing import Any

import keras

from bertzoo.backends.backend_subprocess import run_on_backend
from bertzoo.text.sequences import PADDED_KEYS


def export(self: Any, filepath: Any, format: str = "tf_saved_model", **kwargs: Any) -> None:
    """Keras's `export`. A SavedModel by default takes padded int32 arrays of any size."""
    self.check_exportable()
    if format == "onnx":
        raise ValueError("Use bertzoo.export_onnx(model, folder): Keras's fails on free lengths.")
    if format != "tf_saved_model" or "input_signature" in kwargs:
        return keras.Model.export(self, filepath, format, **kwargs)
    if keras.config.backend() == "torch":  # where Keras would need torch_xla
        return run_on_backend("tensorflow", export, self, Path(filepath))
    shape = [None if isinstance(axis, str) else axis for axis in self.input_axes]
    specs = {name: keras.InputSpec("int32", shape, name=name) for name in PADDED_KEYS}
    if keras.config.backend() == "jax":  # which must be told that all three have one shape
        shapes = dict.fromkeys(specs, ", ".join(map(str, self.input_axes)))
        kwargs = {"jax2tf_kwargs": {"polymorphic_shapes": [shapes]}} | kwargs
    return keras.Model.export(self, str(filepath), format, input_signature=[specs], **kwargs)
