"""Load and save models. Only `load` and `save` import a framework."""

from __future__ import annotations  # or `inspect.signature` would look for `Task`

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bertzoo.baselines.characters import restore_class
from bertzoo.catalog import info, names
from bertzoo.checkpoints.files import Files, is_keras_file
from bertzoo.checkpoints.tokenizer_files import read_tokenizer, read_vocabulary
from bertzoo.storage import AnyPath
from bertzoo.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bertzoo.tasks import Task

__all__ = ["info", "load", "names", "save", "tokenizer"]
_INT8_SAMPLE = "A man, who was born in 1984, plays the guitar. Why did prices fall on Monday?"


def load(
    source: Any,
    task: str | None = None,
    *,
    dtype: Any = None,
    weights: bool = True,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """A model, from a preset name, a Hugging Face id, a folder, a `.keras` file or another model.

    Args:
        task: By default, whatever the checkpoint was trained for, with its head and labels.
        dtype: "float32", "mixed_bfloat16", "mixed_float16", or "auto" for the fastest of them on
            this hardware. By default, Keras's global policy. "int8" is for PyTorch on a CPU.
        weights: False gives fresh weights, and lets options such as `num_layers` set the size.
        revision: A branch, tag or commit on the hub.
        options: `max_length`, `tokenizer`, `add_tokens`, `dropout`, `lora`, and the task's own.
    """
    from bertzoo.backends.hardware import choose_policy
    from bertzoo.checkpoints.checkpoint import Checkpoint, read_keras_file
    from bertzoo.loading import checkpoint_of, model_from, read_checkpoint

    policy = choose_policy(dtype)
    if is_keras_file(source):
        model = read_keras_file(source)
        as_saved = task in (None, model.task) and policy == model.dtype_policy.name
        if as_saved and weights and not options and dtype != "int8":
            return model
        checkpoint = checkpoint_of(model, os.fspath(source))
    else:
        checkpoint = read_checkpoint(source, revision, weights)
    if isinstance(checkpoint, Checkpoint) and (generator := options.pop("generator", None)):
        if task not in (None, "pretraining", "replaced-tokens") or "generator_sizes" in options:
            raise TypeError("`generator` is for pretraining, and brings its own `generator_sizes`.")
        checkpoint, options["generator_sizes"] = checkpoint.with_generator(
            read_checkpoint(generator)
        )
    if options.get("embeddings") is not None and not _is_plain_file(options["embeddings"]):
        options["embeddings"] = read_checkpoint(options["embeddings"])
    given = options.pop("tokenizer", None)
    own_tokenizer = given if isinstance(given, Tokenizer | None) else tokenizer(given)
    max_length, truncate = options.pop("max_length", None), options.get("truncate")
    # Only labels whose order the user chose can be what a data set's numbers stand for.
    numbers_the_tags = options.get("labels") is not None and "numbered_tags" not in options
    model = model_from(checkpoint, task, policy, weights, options, own_tokenizer, max_length)
    if max_length is not None and truncate is None:
        model.truncate = True
    if numbers_the_tags and "numbered_tags" in model.options:
        model.numbered_tags = True
    if dtype == "int8":
        with warnings.catch_warnings(action="ignore"):  # a small max_length truncates the sample
            model.backbone.use_int8(model.tokenizer.pad(_INT8_SAMPLE))
    return model


def tokenizer(source: Any) -> Tokenizer:
    """That of anything that `load` takes, of a vocab.txt, or keras-nlp's. Downloads no weights."""
    if isinstance(getattr(source, "tokenizer", None), Tokenizer):
        return source.tokenizer
    if not isinstance(source, str | os.PathLike):
        from bertzoo.checkpoints import keras_nlp

        return keras_nlp.read_tokenizer(getattr(source, "preprocessor", source))
    if Path(source).suffix == ".txt":
        return read_vocabulary(Path(source).expanduser())
    files = None if is_keras_file(source) else Files(source)
    if files and files.has_tokenizer_files():  # which are read without a framework
        return restore_class(read_tokenizer(files))
    from bertzoo.loading import read_checkpoint

    return read_checkpoint(source).tokenizer()


def save(model: Task, folder: AnyPath, *, adapter: bool = False) -> None:
    """Write a Hugging Face folder that `load` and transformers open, or else a `.keras` file.

    If the save fails or is killed, an earlier one stays whole. Other files are left alone. An
    embedder's folder opens in sentence-transformers too, and a `Siamese` saves its embedder's.
    LoRA's adapters are merged into a folder's weights. `adapter` saves them alone, for peft.
    """
    from bertzoo.backends.distribution import distribution
    from bertzoo.loading import write_checkpoint
    from bertzoo.tasks.task import check_is_task

    check_is_task(model)
    if is_keras_file(folder):
        if adapter:
            raise ValueError("An adapter is saved as a folder, and not as a .keras file.")
        model.save(folder)
    elif not distribution.replicas().process:  # of several processes, the first writes
        write_checkpoint(model, Path(folder).expanduser(), adapter)


def _is_plain_file(source: Any) -> bool:
    """One that names no model. If it is missing, its reader will say so."""
    if not isinstance(source, str | os.PathLike) or is_keras_file(source):
        return False
    return not (source in names() or Path(source).expanduser().is_dir())
