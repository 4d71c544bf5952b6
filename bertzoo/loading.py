"""The two kinds of checkpoint, a transformer's and a recurrent model's, behind the same calls."""

import os
from pathlib import Path
from typing import Any

from bertzoo.backbones import Transformer
from bertzoo.backbones.saving import check_weights
from bertzoo.baselines.assembly import assemble_recurrent
from bertzoo.baselines.checkpoint import RecurrentCheckpoint
from bertzoo.checkpoints import keras_nlp, peft_adapters
from bertzoo.checkpoints.assembly import assemble
from bertzoo.checkpoints.checkpoint import Checkpoint, read_keras_file, write_folder
from bertzoo.checkpoints.families import Family
from bertzoo.checkpoints.files import Files, is_keras_file
from bertzoo.tasks import TASKS as TASKS
from bertzoo.tasks import Task

AnyCheckpoint = Checkpoint | RecurrentCheckpoint


def read_checkpoint(source: Any, revision: str | None = None, weights: bool = True) -> Any:
    """From anything that `presets.load` takes, or from one of our models."""
    if isinstance(source, Task):
        return checkpoint_of(source, source.name)
    if is_keras_file(source):
        return checkpoint_of(read_keras_file(source), os.fspath(source))
    if not isinstance(source, str | os.PathLike):
        return keras_nlp.read_model(source)
    files = Files(source, revision)
    if preset := files.keras_nlp_preset():
        return keras_nlp.read_preset(*preset)
    if not files.preset and files.get(peft_adapters.CONFIG_FILE):
        return peft_adapters.read_adapter(files, weights)
    return RecurrentCheckpoint.find(files) or Checkpoint.from_files(files, weights)


def transformer_family(source: str) -> Family | None:
    """None for a recurrent model."""
    checkpoint = read_checkpoint(source, weights=False)
    return checkpoint.family if isinstance(checkpoint, Checkpoint) else None


def checkpoint_of(model: Task, origin: str) -> AnyCheckpoint:
    kind = Checkpoint if isinstance(model.backbone, Transformer) else RecurrentCheckpoint
    return kind.from_model(model.product(), origin)


def model_from(checkpoint: AnyCheckpoint, *arguments: Any) -> Task:
    """See `assemble` for the arguments."""
    if isinstance(checkpoint, Checkpoint):
        return assemble(checkpoint, *arguments)
    return assemble_recurrent(checkpoint, *arguments)


def write_checkpoint(model: Task, folder: Path, adapter: bool = False) -> None:
    check_weights(model)
    if adapter:
        peft_adapters.write_adapter(model.product(), folder)
    elif isinstance(model.backbone, Transformer):
        write_folder(model.product(), folder)
    else:
        RecurrentCheckpoint.from_model(model.product(), model.name).write(folder)
