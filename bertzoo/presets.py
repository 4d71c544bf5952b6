"""Load and save models. Only `load` and `save` import a framework."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bertzoo.catalog import info, names
from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.tokenizer_files import read_tokenizer, read_vocabulary
from bertzoo.notices import warn
from bertzoo.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bertzoo.tasks import Task

__all__ = ["info", "load", "names", "save", "tokenizer"]

Source = str | os.PathLike[str]


def load(
    source: Source,
    task: str | None = None,
    *,
    dtype: Any = None,
    weights: bool = True,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """A model, from a preset name, a Hugging Face id, a folder or a `.keras` file.

    Args:
        task: By default, whatever the checkpoint was trained for, with its head and labels.
        dtype: "float32", "mixed_bfloat16", "mixed_float16", or "auto" for the fastest of them on
            this hardware. By default, Keras's global policy.
        weights: False gives fresh weights, and lets options such as `num_layers` set the size.
        revision: A branch, tag or commit on the hub.
        options: `max_length`, `tokenizer`, `dropout`, and the task's own, such as `labels`.
    """
    from bertzoo.backends.hardware import choose_policy
    from bertzoo.checkpoints.assembly import assemble
    from bertzoo.checkpoints.checkpoint import Checkpoint, read_keras_file

    policy = choose_policy(dtype)
    if _is_keras_file(source):
        model = read_keras_file(Path(source).expanduser())
        as_saved = task in (None, model.task) and policy == model.dtype_policy.name
        if as_saved and weights and not options:
            return model
        checkpoint = Checkpoint.from_model(model.product(), os.fspath(source))
    else:
        checkpoint = Checkpoint.from_files(Files(source, revision), weights)
    given, max_length = options.pop("tokenizer", None), options.pop("max_length", None)
    own_tokenizer = given if isinstance(given, Tokenizer | None) else tokenizer(given)
    return assemble(checkpoint, task, policy, weights, own_tokenizer, max_length, options)


def tokenizer(source: Source) -> Tokenizer:
    """The tokenizer of anything that `load` takes, or of a vocab.txt. Downloads no weights."""
    if _is_keras_file(source):
        return load(source).tokenizer
    if Path(source).suffix == ".txt":
        return read_vocabulary(Path(source).expanduser())
    return read_tokenizer(Files(source))


def save(model: "Task", folder: Source) -> None:
    """Write a Hugging Face folder that `load` and transformers open, or else a `.keras` file.

    If the save fails or is killed, an earlier one stays whole. Other files are left alone. An
    embedder's folder opens in sentence-transformers too, and a `Siamese` saves its embedder's.
    """
    from bertzoo.backends import backend
    from bertzoo.checkpoints.checkpoint import write_folder
    from bertzoo.tasks import Task

    if not isinstance(model, Task):
        raise TypeError(f"Expected a model from presets.load, not a {type(model).__name__}.")
    if _is_keras_file(folder):
        model.save(folder)
    elif not backend().replicas().process:  # of several processes, the first writes
        if model.options.get("layer_mix"):
            warn("transformers has no layer mix, so only bertzoo can run this folder.")
        write_folder(model.product(), Path(folder).expanduser())


def _is_keras_file(source: Source) -> bool:
    return os.fspath(source).endswith(".keras")
