"""LoRA adapters as the peft library stores them: a folder that names its base model."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.checkpoints import model_card, sentence_modules
from bertzoo.checkpoints.checkpoint import Checkpoint, as_json, write_atomically
from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.sentence_modules import SentenceModules
from bertzoo.checkpoints.settings import Settings, has_embedder_head
from bertzoo.checkpoints.tensors import Tensors, open_tensors, table_names
from bertzoo.checkpoints.tokenizer_files import read_tokenizer, tokenizer_files
from bertzoo.checkpoints.weights import links_of
from bertzoo.layers.lora import LowRankAdapter
from bertzoo.storage import check_writable, current_file
from bertzoo.tasks import Task

CONFIG_FILE = "adapter_config.json"
_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# What config.json would hold. Under that name, transformers would look for a whole model here.
_OUR_FILE = "bertzoo_config.json"
_PREFIX = "base_model.model."
_TASK_TYPES = {
    "regression": "SEQ_CLS",
    "classification": "SEQ_CLS",
    "tagging": "TOKEN_CLS",
    "question-answering": "QUESTION_ANS",
    "generation": "CAUSAL_LM",
    "embedding": "FEATURE_EXTRACTION",
}
# With any of these, the weights are not simply W + BA × alpha / rank.
_UNSUPPORTED = """use_dora alpha_pattern lora_bias layer_replication trainable_token_indices
    alora_invocation_tokens target_parameters use_qalora arrow_config use_bdlora"""
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others change the base model


def read_adapter(files: Files, weights: bool) -> Checkpoint:
    """The base model, with the adapter merged into its weights."""
    config = files.json(CONFIG_FILE)
    unsupported = [key for key in _UNSUPPORTED.split() if config.get(key)]
    unsupported += ["peft_type"] * (config.get("peft_type") != "LORA")
    unsupported += ["init_lora_weights"] * (config.get("init_lora_weights", 1) not in _PLAIN_STARTS)
    for key in unsupported:
        raise ValueError(
            f"{files.name} has a PEFT adapter with {key}={config.get(key)!r}, and bertzoo applies "
            "only plain LoRA. Merge it with peft's merge_and_unload, and save that elsewhere."
        )
    base = Checkpoint.from_files(_base_files(files, config), weights)
    stored = open_tensors(files, _WEIGHT_FILES)
    stored = {name.removeprefix(_PREFIX): read for name, read in stored.items()}
    own = table_names(stored, base.family, files.name)
    settings = files.json(_OUR_FILE) or _with_head(base, config, own)
    trained_on = settings.pop("bertzoo_base", {})
    modules, ours = base.modules, settings.get("bertzoo", {})
    if "embedder" in ours:
        modules = functools.partial(SentenceModules, ours["embedder"], {})
    elif files.get(sentence_modules.MODULES_FILE) and not sentence_modules.is_cross_encoder(files):
        modules = functools.partial(sentence_modules.read_modules, files)
    elif settings.get("architectures") != base.settings.get("architectures"):
        modules = None
    tokenizer = functools.partial(read_tokenizer, files, settings)
    return replace(
        base,
        origin=files.name,
        settings=settings,
        tensors=lambda: _merged(base, own, config, settings, files.name, trained_on),
        tokenizer=tokenizer if files.get("tokenizer.json") else base.tokenizer,
        modules=modules,
        provenance=replace(base.provenance, **ours.get("provenance", {}), frozen_weights=None),
    )


def _base_files(files: Files, config: Settings) -> Files:
    if files.get("config.json"):  # as in transformers, a model beside the adapter is its base
        return files
    if not (source := config.get("base_model_name_or_path")):
        raise ValueError(f"The {CONFIG_FILE} of {files.name} has no base_model_name_or_path.")
    try:
        return Files(source, config.get("revision"))
    except FileNotFoundError:
        raise FileNotFoundError(f"{files.name} adapts the model {source}, which is gone.") from None


def _with_head(base: Checkpoint, config: Settings, own: Tensors) -> Settings:
    """peft records the kind of head, but not its labels."""
    task = {theirs: ours for ours, theirs in _TASK_TYPES.items()}.get(config.get("task_type", ""))
    named = (config.get("auto_mapping") or {}).get("base_model_class")
    if not (architecture := base.family.class_for(task) if task else named):
        return base.settings
    settings = base.settings | {"architectures": [architecture]}
    count = len(own["classifier.weight"]()) if "classifier.weight" in own else None
    is_same_head = settings == base.settings and count in (
        None,
        len(settings.get("id2label", "01")),
    )
    if not is_same_head:
        stale = ("id2label", "label2id", "problem_type", "bertzoo")
        settings = {key: settings[key] for key in settings if key not in stale}
        settings["num_labels"] = count or 2
    return settings


def _merged(
    base: Checkpoint,
    own: Tensors,
    config: Settings,
    settings: Settings,
    origin: str,
    trained_on: Settings,
) -> Tensors:
    family, tensors = base.family, base.tensors()
    for name, checksum in trained_on.items():
        if name in tensors and _checksum(tensors[name]()) != checksum:
            raise ValueError(
                f"{base.origin} has changed since the adapter in {origin} was trained."
            )
    if settings.get("architectures") != base.settings.get("architectures"):
        heads = tuple(name for name in family.heads.values() if name not in family.pooler)
        tensors = {name: read for name, read in tensors.items() if not name.startswith(heads)}
    whole = {name.replace(".base_layer.", "."): own[name] for name in own if ".lora_" not in name}
    tensors = tensors | whole

    def merged(read: Any, layer: str) -> np.ndarray:
        a, b = (own[f"{layer}.lora_{part}.weight"]().astype(np.float32) for part in "AB")
        change = b @ a * config["lora_alpha"] / len(a) ** (0.5 if config.get("use_rslora") else 1)
        change, kernel = change if family.kernels_out_first else change.T, read()
        if kernel.shape != change.shape:
            raise ValueError(f"The adapter in {origin} does not fit {layer} of {base.origin}.")
        return kernel + change

    for layer in {name.partition(".lora_")[0] for name in own if ".lora_" in name}:
        kernel = f"{layer}.weight"
        is_linear = all(f"{layer}.lora_{part}.weight" in own for part in "AB")
        if not is_linear or kernel not in tensors or kernel in family.tied:
            raise ValueError(f"{origin} adapts {layer}, which is no linear layer of {base.origin}.")
        tensors[kernel] = functools.partial(merged, tensors[kernel], layer)
    return tensors


def _checksum(kernel: np.ndarray) -> int:
    """The same for its transpose."""
    return int(np.ascontiguousarray(kernel, np.float32).view(np.uint32).sum(dtype=np.uint64))


def write_adapter(model: Task, folder: Path) -> None:
    """The adapters and the heads. Queries, keys and values get copies of their shared A."""
    rank, base = getattr(model.backbone.config, "lora_rank", 0), model.backbone.provenance
    if not rank:
        raise ValueError("This model has no adapter. Load it with `lora=`, and train it.")
    checkpoint = Checkpoint.from_model(model, model.name)
    family, settings, tensors = checkpoint.family, checkpoint.settings, checkpoint.tensors()
    if has_embedder_head(model):
        raise ValueError(
            "This model's head reads a sentence embedder's vector, which peft cannot rebuild. Save "
            'it without adapter=True, or load it with pooling="pooler" and train again.'
        )
    only_ours = settings.get("transformers_weights") or model.options.get("dense")
    if only_ours or model.task not in _TASK_TYPES:
        raise ValueError("peft has no head like this model's. Save it without adapter=True.")
    if not base.frozen_weights:
        raise ValueError(
            "An adapter must name its base, and this model's frozen weights are not in a folder or "
            "on the hub: it was resized, or loaded from a .keras file, an adapter or another "
            "model. Save it without adapter=True."
        )
    check_writable(folder)
    if current_file(folder, "config.json"):
        raise FileExistsError(f"{folder} holds a whole model. Save the adapter elsewhere.")
    stored, targets, heads = {}, [], set()
    for link in links_of(model, family):
        for index, name in enumerate(link.names):
            path = family.stored_name(name, settings["architectures"][0])
            layer = path.rpartition(".")[0]
            if link.adapter is not None:
                targets.append(layer)
                b = np.split(link.adapter.b.numpy().T, len(link.names))[index]
                stored[f"{layer}.lora_A.weight"] = link.adapter.a.numpy().T
                stored[f"{layer}.lora_B.weight"] = b
                frozen = np.split(link.weight.numpy(), len(link.names), axis=1)[index]
                settings["bertzoo_base"] = {name: _checksum(frozen)}
            elif link.part != "encoder" and link.weight.trainable:
                heads.add(path.removeprefix(family.prefix).partition(".")[0])
                stored[path] = tensors[name]()
    if model.task == "embedding":
        settings["bertzoo"]["embedder"] = model.options
    config = {
        "peft_type": "LORA",
        "task_type": _TASK_TYPES[model.task],
        **dict(zip(("base_model_name_or_path", "revision"), base.frozen_weights, strict=True)),
        "r": rank,
        "lora_alpha": LowRankAdapter.alpha,
        "fan_in_fan_out": not family.kernels_out_first,
        "target_modules": targets,
        "modules_to_save": sorted(heads) or None,
    }
    texts = {CONFIG_FILE: as_json(config), _OUR_FILE: as_json(settings)}
    texts |= tokenizer_files(model.tokenizer, model.backbone.config.num_segments > 1)
    weights = {_PREFIX + name: np.ascontiguousarray(value) for name, value in stored.items()}
    texts |= model_card.card_file(model, folder, is_adapter=True)
    write_atomically(folder, texts, {_WEIGHT_FILES[0]: weights})
