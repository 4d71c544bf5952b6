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
    from bertzoo.checkpoints.checkpoint import Checkpoint
    from bertzoo.tasks import Task

__all__ = ["info", "load", "names", "save", "tokenizer"]

Source = str | os.PathLike[str]


def load(
    source: Any,
    task: str | None = None,
    *,
    dtype: Any = None,
    weights: bool = True,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """A model, from a preset name, a Hugging Face id, a folder, a `.keras` file or keras-nlp.

    Args:
        task: By default, whatever the checkpoint was trained for, with its head and labels.
        dtype: "float32", "mixed_bfloat16", "mixed_float16", or "auto" for the fastest of them on
            this hardware. By default, Keras's global policy. "int8" is for PyTorch on a CPU.
        weights: False gives fresh weights, and lets options such as `num_layers` set the size.
        revision: A branch, tag or commit on the hub.
        options: `max_length`, `tokenizer`, `add_tokens`, `dropout`, and the task's own.
    """
    from bertzoo.backends.hardware import choose_policy
    from bertzoo.checkpoints.assembly import assemble
    from bertzoo.checkpoints.checkpoint import Checkpoint, read_keras_file

    policy = choose_policy(dtype)
    if _is_keras_file(source):
        model = read_keras_file(Path(source).expanduser())
        as_saved = task in (None, model.task) and policy == model.dtype_policy.name
        if as_saved and weights and not options and dtype != "int8":
            return model
        checkpoint = Checkpoint.from_model(model.product(), os.fspath(source))
    else:
        checkpoint = _checkpoint(source, revision, weights)
    if (generator := options.pop("generator", None)) is not None:
        if task not in (None, "pretraining", "replaced-tokens") or "generator_sizes" in options:
            raise TypeError("`generator` is for pretraining, and brings its own `generator_sizes`.")
        checkpoint, options["generator_sizes"] = checkpoint.with_generator(_checkpoint(generator))
    given = options.pop("tokenizer", None)
    own_tokenizer = given if isinstance(given, Tokenizer | None) else tokenizer(given)
    max_length, add_tokens = options.pop("max_length", None), options.pop("add_tokens", None)
    model = assemble(
        checkpoint, task, policy, weights, options, own_tokenizer, max_length, add_tokens
    )
    if dtype == "int8":
        model.backbone.use_int8()
    return model


def tokenizer(source: Any) -> Tokenizer:
    """That of anything that `load` takes, of a vocab.txt, or keras-nlp's. Downloads no weights."""
    if not isinstance(source, str | os.PathLike):
        from bertzoo.checkpoints import keras_nlp

        return keras_nlp.read_tokenizer(getattr(source, "preprocessor", source))
    if _is_keras_file(source):
        return load(source).tokenizer
    if Path(source).suffix == ".txt":
        return read_vocabulary(Path(source).expanduser())
    files = Files(source)
    return _checkpoint(source).tokenizer() if files.keras_nlp_preset() else read_tokenizer(files)


def save(model: "Task", folder: Source) -> None:
    """Write a Hugging Face folder that `load` and transformers open, or else a `.keras` file.

    If the save fails or is killed, an earlier one stays whole. Other files are left alone. An
    embedder's folder opens in sentence-transformers too, and a `Siamese` saves its embedder's.
    """
    from bertzoo.backends import backend
    from bertzoo.checkpoints.checkpoint import write_folder
    from bertzoo.tasks.task import check_is_task

    check_is_task(model)
    if _is_keras_file(folder):
        model.save(folder)
    elif not backend().replicas().process:  # of several processes, the first writes
        if model.options.get("layer_mix"):
            warn("transformers has no layer mix, so only bertzoo can run this folder.")
        write_folder(model.product(), Path(folder).expanduser())


def _checkpoint(source: Any, revision: str | None = None, weights: bool = True) -> "Checkpoint":
    from bertzoo.checkpoints import keras_nlp
    from bertzoo.checkpoints.checkpoint import Checkpoint

    if not isinstance(source, str | os.PathLike):
        return keras_nlp.read_model(source)
    files = Files(source, revision)
    if preset := files.keras_nlp_preset():
        return keras_nlp.read_preset(*preset)
    return Checkpoint.from_files(files, weights)


def _is_keras_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".keras")
