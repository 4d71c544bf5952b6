"""A stored model, whatever it was stored as, and the folder that we store one in."""

import functools
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import keras
import safetensors.numpy

from bertzoo.backbones.provenance import Provenance
from bertzoo.checkpoints import model_card, sentence_modules
from bertzoo.checkpoints.adapting import generator_tensors
from bertzoo.checkpoints.families import FAMILIES, Family
from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.sentence_modules import SentenceModules
from bertzoo.checkpoints.settings import (
    Settings,
    family_of,
    has_embedder_head,
    read_config,
    write_settings,
)
from bertzoo.checkpoints.tensors import Tensors, open_tensors, table_names
from bertzoo.checkpoints.tokenizer_files import read_tokenizer, tokenizer_files
from bertzoo.checkpoints.weights import export_weights
from bertzoo.storage import AnyPath, check_writable, replacing_files
from bertzoo.tasks import Embedding, Regression, Task
from bertzoo.tasks.replaced_tokens import GENERATOR_SIZES
from bertzoo.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Checkpoint:
    """The tensors and the tokenizer are fetched only if they are called for."""

    origin: str
    family: Family
    settings: Settings
    tensors: Callable[[], Tensors]
    tokenizer: Callable[[], Tokenizer]
    modules: Callable[[], SentenceModules] | None = None  # if it is a sentence embedder
    cross_encoder: Callable[[], SentenceModules] | None = None  # if it lists a reranker's modules
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_files(cls, files: Files, weights: bool) -> Self:
        outer, modules, cross_encoder = files, None, None
        if files.preset and not weights:  # the manifest is enough, so this works offline
            family = family_of({"model_type": files.preset.family}, files.name)
            settings = {
                family.config[ours]: value for ours, value in files.preset.architecture.items()
            }
            settings["architectures"] = [family.class_for(files.preset.task)]
            if files.preset.task == "embedding":
                modules = functools.partial(SentenceModules, files.preset.options, {})
        else:
            if sentence_modules.has_modules(outer):
                files = outer.within(sentence_modules.transformer_folder(outer))
                if sentence_modules.is_cross_encoder(outer):
                    cross_encoder = functools.partial(sentence_modules.read_cross_encoder, outer)
                else:
                    modules = functools.partial(sentence_modules.read_modules, outer)
            if not (settings := files.json("config.json")):
                raise FileNotFoundError(
                    f"{files.name} has no config.json, so it is not a saved model."
                )
            family = family_of(settings, files.name)
            if settings.get("bertzoo", {}).get("pooling"):  # then its modules only repeat its head
                modules = None
        return cls(
            outer.name,
            family,
            settings,
            lambda: table_names(open_tensors(files), family, files.name),
            lambda: read_tokenizer(files),
            modules,
            cross_encoder,
            _provenance(outer, settings),
        )

    @classmethod
    def from_model(cls, model: Task, origin: str) -> Self:
        family = FAMILIES[model.backbone.config.family]
        tensors, modules = export_weights(model, family), None
        if isinstance(model, Embedding):
            dense = {name: tensors.pop(name) for name in list(tensors) if name.startswith("dense.")}
            modules = functools.partial(SentenceModules, model.options, dense)
        settings = write_settings(model, family)
        provenance = Provenance(**model.backbone.provenance.public())
        tensors_and_tokenizer = (lambda: tensors), (lambda: model.tokenizer)
        return cls(origin, family, settings, *tensors_and_tokenizer, modules, None, provenance)

    def with_generator(self, other: Self) -> tuple[Self, dict[str, int]]:
        """This ELECTRA with the weights of a published generator, and that one's sizes."""
        if other.settings.get("architectures") != ["ElectraForMaskedLM"]:
            raise ValueError(f"{other.origin} is not an ELECTRA generator.")
        config = read_config(other.settings, other.family, other.origin)
        own = read_config(self.settings, self.family, self.origin)
        for name in ("family", "vocab_size", "embedding_width"):
            if getattr(own, name) != getattr(config, name):
                raise ValueError(f"{other.origin} and {self.origin} differ in their {name}.")
        both = replace(self, tensors=lambda: self.tensors() | generator_tensors(other.tensors()))
        return both, {name: getattr(config, name) for name in GENERATOR_SIZES}


def _provenance(files: Files, settings: Settings) -> Provenance:
    stored = settings.get("bertzoo", {}).get("provenance", {})
    if files.hub_id:
        license = files.preset.license if files.preset else stored.get("license")
        stored = stored | {"base_model": files.hub_id, "license": license}
    return Provenance(**stored, frozen_weights=files.address)


def write_folder(model: Task, folder: Path) -> None:
    checkpoint = Checkpoint.from_model(model, model.name)
    family, settings = checkpoint.family, checkpoint.settings
    texts = tokenizer_files(model.tokenizer, model.backbone.config.num_segments > 1)
    weights = {
        "model.safetensors": {
            family.stored_name(name, settings["architectures"][0]): read()
            for name, read in checkpoint.tensors().items()
        }
    }
    if isinstance(model, Embedding) and checkpoint.modules:
        texts |= sentence_modules.module_files(model)
        for name, read in checkpoint.modules().tensors.items():
            file, stored_name = sentence_modules.dense_place(name)
            weights.setdefault(file, {})[stored_name] = read()
    elif has_embedder_head(model):
        texts |= sentence_modules.head_files(model)
        weights[sentence_modules.HEAD_FILE] = {
            name.replace("classifier.", "linear."): read()
            for name, read in checkpoint.tensors().items()
            if name.startswith("classifier.")
        }
    elif isinstance(model, Regression) and model.prompts:
        texts |= sentence_modules.cross_encoder_files(model)
    write_files(folder, settings, texts | model_card.card_file(model, folder), weights)


def write_files(
    folder: Path, settings: Settings, texts: dict[str, str], weights: dict[str, dict[str, Any]]
) -> None:
    """config.json, other text files, and files of tensors: all of them or none."""
    check_can_save_to(folder)
    write_atomically(folder, texts | {"config.json": as_json(settings)}, weights)


def as_json(settings: Settings) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False)


def write_atomically(folder: Path, texts: dict[str, str], weights: dict[str, Any]) -> None:
    # An earlier embedder's list of modules would make this model look like one.
    with replacing_files(folder, remove={sentence_modules.MODULES_FILE} - texts.keys()) as draft:
        for name, text in texts.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
        for name, tensors in weights.items():
            try:
                safetensors.numpy.save_file(tensors, draft / name, {"format": "pt"})
            except safetensors.SafetensorError as error:
                raise OSError(f"Could not write the weights to {folder}: {error}") from None
            shutil.copymode(draft / next(iter(texts)), draft / name)  # it is born private


def read_keras_file(source: AnyPath) -> Task:
    if not (path := Path(source).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None and "config.json" in archive.namelist()
    except zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError:
        is_whole = False
    if not is_whole:
        raise ValueError(f"{path} is damaged or cut off: it is not a whole .keras archive.")
    model = keras.saving.load_model(path)
    if not isinstance(model, Task):
        raise ValueError(f"{path} holds no bertzoo task. Open it with keras.saving.load_model.")
    return model


def check_can_save_to(folder: Path) -> None:
    check_writable(folder)
    if (folder / "adapter_config.json").exists():
        raise FileExistsError(f"{folder} holds a PEFT adapter of another model. Save elsewhere.")
    config = folder / "config.json"
    if config.exists() and not re.search(rb'"(model_type|hidden_size)"', config.read_bytes()):
        raise FileExistsError(f"{config} is not a model's and would be lost. Save elsewhere.")
