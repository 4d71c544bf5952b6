"""A stored BiLSTM or ELMo. No other library has these, so the names are our own."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from bertzoo.baselines.bilstm import BiLstm
from bertzoo.baselines.characters import restore_class, word_tokenizer
from bertzoo.baselines.config import ElmoConfig
from bertzoo.baselines.elmo import Elmo
from bertzoo.baselines.elmo_files import ELMO_OPTIONS, read_elmo
from bertzoo.baselines.vocabularies import train_spaced_bpe
from bertzoo.checkpoints.checkpoint import write_files
from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.tensors import Tensors, open_tensors
from bertzoo.checkpoints.tokenizer_files import read_tokenizer, tokenizer_files
from bertzoo.storage import FORMAT_VERSION, check_format_version
from bertzoo.tasks import Task
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import train_word_piece
from bertzoo.training import format_1

BACKBONES: dict[str, Any] = {"bilstm": BiLstm, "elmo": Elmo}


@dataclass(frozen=True)
class RecurrentCheckpoint:
    """Without tensors, it is only a plan for a new model."""

    origin: str
    config: Any
    task: str
    options: dict[str, Any] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=dict)
    own_tokenizer: Tokenizer | None = None
    was_trained: bool = False

    @classmethod
    def find(cls, files: Files) -> Self | None:
        """None if the files are a transformer's."""
        if preset := files.preset:
            if preset.family not in BACKBONES:
                return None
            config = BACKBONES[preset.family].config_class(**preset.architecture)
            return cls(preset.name, config, preset.task, preset.options)
        if not (settings := files.json("config.json")) and files.matching(ELMO_OPTIONS):
            config, tensors = read_elmo(files)
            return cls(files.name, config, "backbone", {}, tensors)
        if not isinstance(settings, dict) or settings.get("model_type") not in BACKBONES:
            return None
        options = dict(settings.pop("bertzoo"))
        check_format_version(options.pop("format_version"))
        config = BACKBONES[settings.pop("model_type")].config_class(**settings)
        task, was_trained = options.pop("task"), options.pop("trained", False)
        options = format_1.task_options(task) | options
        tensors, tokenizer = open_tensors(files), restore_class(read_tokenizer(files))
        return cls(files.name, config, task, options, tensors, tokenizer, was_trained)

    @classmethod
    def from_model(cls, model: Task, origin: str) -> Self:
        tensors: Any = {
            name: functools.partial(keras.ops.convert_to_numpy, weight.value)
            for name, weight in named_weights(model).items()
        }
        config, trained = model.backbone.config, model.backbone.trained
        return cls(origin, config, model.task, model.options, tensors, model.tokenizer, trained)

    @property
    def settings(self) -> dict[str, Any]:
        """What its config.json says."""
        ours = {"format_version": FORMAT_VERSION, "task": self.task, "trained": self.was_trained}
        return {
            "model_type": self.config.family,
            **dataclasses.asdict(self.config),
            "bertzoo": ours | self.options,
        }

    @property
    def is_trained_elmo(self) -> bool:
        biases = [read for name, read in self.tensors.items() if name.endswith(".gates.bias")]
        is_elmo = "backbone.forward_0.gates.bias" in self.tensors
        return is_elmo and (self.was_trained or any(read().any() for read in biases))

    def tokenizer(self) -> Tokenizer:
        return self.own_tokenizer or self.empty_tokenizer(self.task)

    def empty_tokenizer(self, task: str, lowercase: bool | None = None) -> Tokenizer:
        """One with no words yet, and the rules that suit the task."""
        if isinstance(self.config, ElmoConfig):
            return word_tokenizer()
        if task == "translation":
            return train_spaced_bpe([], self.config.vocab_size)
        lowercase = task != "tagging" if lowercase is None else lowercase  # names have capitals
        return train_word_piece([], self.config.vocab_size, lowercase)

    def write(self, folder: Path) -> None:
        weights = {name: np.ascontiguousarray(read()) for name, read in self.tensors.items()}
        texts = tokenizer_files(self.tokenizer(), segments=False)
        write_files(folder, self.settings, texts, {"model.safetensors": weights})


def named_weights(model: Task) -> dict[str, keras.Variable]:
    """Every layer of these models is given its name, so a weight's path has no counter in it."""
    return {weight.path.replace("/", "."): weight for weight in model.weights}
