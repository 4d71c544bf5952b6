"""What sentence-transformers adds to a checkpoint: modules.json, and a folder for each module."""

import functools
import json
from typing import Any, NamedTuple

import numpy as np

from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.tensors import Tensors, open_tensors
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import warn
from bertzoo.tasks import Embedding
from bertzoo.text.tokenizer import Tokenizer

MODULES_FILE = "modules.json"

# Up to version 5, each pooling has a key of its own. They are laid side by side in this order.
_POOLING_KEYS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "last": "pooling_mode_lasttoken",
}
_ACTIVATIONS = {
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "silu": "torch.nn.modules.activation.SiLU",
    "linear": "torch.nn.modules.linear.Identity",
}
# A module's settings that we compute in one way only, and those that we read or need not.
_REQUIRED = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}
_TRANSFORMER_REQUIRED = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}


class SentenceModules(NamedTuple):
    """The embedding task's options, and the weights of its dense layers."""

    options: dict[str, Any]
    tensors: Tensors
    max_length: int | None = None
    lowercase: bool = False

    def adapt(self, tokenizer: Tokenizer) -> Tokenizer:
        tokenizer = tokenizer.lowercasing() if self.lowercase else tokenizer
        return tokenizer.with_max_length(self.max_length or tokenizer.max_length)


def has_modules(files: Files) -> bool:
    """A reranker's folder may list modules too, and is a plain checkpoint to us."""
    if (files.preset and files.preset.task != "embedding") or not files.get(MODULES_FILE):
        return False
    return _model_settings(files).get("model_type") != "CrossEncoder"


def transformer_folder(files: Files) -> str:
    """Empty, except in the oldest models."""
    return _listed(files)[0][1]


def read_modules(files: Files) -> SentenceModules:
    listed = _listed(files)
    kinds = [kind for kind, _ in listed]
    normalize = kinds[-1] == "Normalize"
    expected = ["Transformer", "Pooling", *["Dense"] * (len(kinds) - 2 - normalize)]
    if kinds != expected + ["Normalize"] * normalize:
        raise ValueError(
            f"{files.name} has the modules {', '.join(kinds)}. bertzoo runs a Transformer, then "
            'Pooling, any Dense layers and Normalize. Pass task="backbone" for the first alone.'
        )
    transformer = files.within(listed[0][1]).json("sentence_bert_config.json") or {}
    _check(transformer, _TRANSFORMER_REQUIRED, ("max_seq_length", "do_lower_case"), files.name)

    settings = _model_settings(files)
    options = {
        **_read_pooling(files.within(listed[1][1])),
        "dense": [],
        "normalize": normalize,
        "dimensions": settings.get("truncate_dim"),
        "prompts": settings.get("prompts") or {},
        "default_prompt": settings.get("default_prompt_name"),
        "trained_for": settings.get("similarity_fn_name") or "cosine",
    }
    if files.preset:  # it may add the prompts that the model's authors ask for
        options |= files.preset.options
    if options["trained_for"] != "cosine" and not normalize:
        warn(f"{files.name} was trained for {options['trained_for']} scores; ours are cosines.")
    tensors: Tensors = {}
    for index, (_, path) in enumerate(listed[2 : len(expected)]):
        layer, weights = _read_dense(files.within(path))
        options["dense"].append(layer)
        tensors |= {f"dense.{index}.{name}": read for name, read in weights.items()}
    return SentenceModules(
        options, tensors, transformer.get("max_seq_length"), transformer.get("do_lower_case", False)
    )


def module_files(model: Embedding) -> dict[str, str]:
    """The text of each file, in the old spelling, which every version reads."""
    modes = np.ravel(model.pooling).tolist()
    width = model.backbone.config.hidden_size
    pooling: dict[str, Any] = {"word_embedding_dimension": width}
    if modes == [mode for mode in _POOLING_KEYS if mode in modes]:
        pooling |= {_POOLING_KEYS[mode]: mode in modes for mode in POOLINGS}
    else:
        pooling["pooling_mode"] = ["lasttoken" if mode == "last" else mode for mode in modes]
    if not model.pool_prompt:
        pooling["include_prompt"] = False
    modules = [("Transformer", None), ("Pooling", pooling)]
    for layer in model.dense_layers:
        width, units = layer.kernel.shape
        activation = _ACTIVATIONS[layer.activation]
        sizes = {"in_features": width, "out_features": units, "bias": True}
        modules.append(("Dense", sizes | {"activation_function": activation}))
    modules += [("Normalize", None)] * model.normalize

    paths = ["", *(f"{index}_{kind}" for index, (kind, _) in enumerate(modules) if index)]
    contents = {
        MODULES_FILE: [
            {
                "idx": at,
                "name": str(at),
                "path": paths[at],
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, (kind, _) in enumerate(modules)
        ],
        "sentence_bert_config.json": {"max_seq_length": model.max_length, "do_lower_case": False},
        "config_sentence_transformers.json": {
            "prompts": dict(model.prompts),
            "default_prompt_name": model.default_prompt,
            "similarity_fn_name": model.trained_for,
            "truncate_dim": model.dimensions,
        },
        **{f"{paths[at]}/config.json": config for at, (_, config) in enumerate(modules) if config},
    }
    return {name: json.dumps(each, indent=2, ensure_ascii=False) for name, each in contents.items()}


def dense_place(name: str) -> tuple[str, str]:
    """The file, and the name in it, of a tensor such as dense.0.weight."""
    _, index, part = name.split(".")
    return f"{int(index) + 2}_Dense/model.safetensors", f"linear.{part}"


def _model_settings(files: Files) -> dict[str, Any]:
    return files.json("config_sentence_transformers.json") or {}


def _listed(files: Files) -> list[tuple[str, str]]:
    """Each module's class and folder. A class of another package keeps its full name."""
    try:
        listed = [(module["type"], module["path"]) for module in files.json(MODULES_FILE) or [{}]]
    except (KeyError, TypeError):
        raise ValueError(f"{MODULES_FILE} of {files.name} is not a list of modules.") from None
    named = [
        (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path)
        for kind, path in listed
    ]
    return [("Transformer" if kind == "BERT" else kind, path) for kind, path in named]


def _read_pooling(files: Files) -> dict[str, Any]:
    config = _module_config(files)
    sizes = ("embedding_dimension", "word_embedding_dimension")
    _check(
        config, {}, (*sizes, "pooling_mode", "include_prompt", *_POOLING_KEYS.values()), files.name
    )
    old_modes = [mode for mode, key in _POOLING_KEYS.items() if config.get(key)]
    modes = config.get("pooling_mode") or old_modes or "mean"
    modes = ["last" if mode == "lasttoken" else mode for mode in np.ravel(modes).tolist()]
    return {"pooling": modes, "pool_prompt": config.get("include_prompt", True)}


def _read_dense(files: Files) -> tuple[tuple[int, str], Tensors]:
    config = _module_config(files)
    _check(
        config,
        _REQUIRED,
        ("in_features", "out_features", "bias", "activation_function"),
        files.name,
    )
    theirs = config.get("activation_function", _ACTIVATIONS["tanh"])
    ours = [name for name, path in _ACTIVATIONS.items() if path == theirs]
    if not ours:
        raise ValueError(f"{files.name} has the activation {theirs}, which bertzoo does not.")
    tensors = {name.removeprefix("linear."): read for name, read in open_tensors(files).items()}
    if not config.get("bias", True):
        tensors["bias"] = functools.partial(np.zeros, config["out_features"])
    return (config["out_features"], ours[0]), tensors


def _module_config(files: Files) -> dict[str, Any]:
    if (config := files.json("config.json")) is None:
        raise FileNotFoundError(f"{files.name} has no config.json.")
    return config


def _check(
    config: dict[str, Any], required: dict[str, Any], known: tuple[str, ...], origin: str
) -> None:
    for key, value in required.items():
        if config.get(key) not in (value, None):
            raise ValueError(f"{origin} has {key}={config[key]!r}; bertzoo runs {value!r}.")
    if unknown := [
        key for key, value in config.items() if value and key not in (*required, *known)
    ]:
        warn(f"These settings of a module of {origin} are ignored: {', '.join(unknown)}.")
