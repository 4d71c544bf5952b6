"""What sentence-transformers adds to a checkpoint: modules.json, and a folder for each module."""

import functools
import json
from typing import Any, NamedTuple

import numpy as np

from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.settings import SCORE_ACTIVATIONS
from bertzoo.checkpoints.tensors import Tensors, open_tensors
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import warn
from bertzoo.tasks import Embedding, Regression
from bertzoo.text.nearest import SIMILARITIES
from bertzoo.text.tokenizer import Tokenizer

MODULES_FILE = "modules.json"
HEAD_FILE = "3_Dense/model.safetensors"
_MODULES = "sentence_transformers.models"

# Up to version 5, each pooling has a key of its own. The outputs are concatenated in this order.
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
# Module settings for which we support only one value.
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
_CROSS_ENCODER_REQUIRED = {
    "transformer_task": "sequence-classification",
    "module_output_name": "scores",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
}
# A Transformer's settings that change the result, and those that it passes on to transformers.
_UNSUPPORTED = ("query_length", "document_length", "query_expansion", "tokenizer_name_or_path")
_ARGUMENTS = (
    *("model_args", "model_kwargs", "config_args", "config_kwargs"),
    *("tokenizer_args", "processor_kwargs", "processing_kwargs"),
)
_HARMLESS_ARGUMENTS = {"trust_remote_code", "dtype", "torch_dtype", "attn_implementation"}
_TRANSFORMER_FILES = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]


class SentenceModules(NamedTuple):
    """The task's options, and the weights of an embedder's dense layers."""

    options: dict[str, Any]
    tensors: Tensors
    max_length: int | None = None
    lowercase: bool = False

    def adapt(self, tokenizer: Tokenizer) -> Tokenizer:
        tokenizer = tokenizer.lowercasing() if self.lowercase else tokenizer
        return tokenizer.with_max_length(self.max_length or tokenizer.max_length)


def has_modules(files: Files) -> bool:
    if files.preset and files.preset.task != "embedding":
        return False
    return bool(files.get(MODULES_FILE))


def is_cross_encoder(files: Files) -> bool:
    return _model_settings(files).get("model_type") == "CrossEncoder"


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
            'Pooling, any Dense layers and Normalize. Pass task="backbone" for only the first.'
        )
    transformer = _read_transformer(files.within(listed[0][1]), _TRANSFORMER_REQUIRED)
    if normalize and listed[-1][1]:
        last = files.within(listed[-1][1])
        _check(last.redundant_json("config.json") or {}, _REQUIRED, (), last.name)

    settings = _model_settings(files)
    similarity = settings.get("similarity_fn_name")
    options = {
        **_read_pooling(files.within(listed[1][1])),
        "dense": [],
        "normalize": normalize,
        "dimensions": settings.get("truncate_dim"),
        **_read_prompts(settings),
        "trained_for": similarity if similarity in SIMILARITIES else "cosine",
    }
    if files.preset:  # it may add the prompts that the model's authors ask for
        options |= files.preset.options
    tensors: Tensors = {}
    for index, (_, path) in enumerate(listed[2 : len(expected)]):
        layer, weights = _read_dense(files.within(path))
        options["dense"].append(layer)
        tensors |= {f"dense.{index}.{name}": read for name, read in weights.items()}
    return SentenceModules(options, tensors, *transformer)


def read_cross_encoder(files: Files) -> SentenceModules:
    """Its options are its prompts, and the `activation_fn` that it records, if any."""
    kinds = [kind for kind, _ in _listed(files)]
    if kinds != ["Transformer"]:
        raise ValueError(
            f"{files.name} is a cross-encoder of the modules {', '.join(kinds)}. bertzoo runs a "
            'single Transformer. Pass task="backbone" to load that, without a head.'
        )
    settings = _model_settings(files)
    options = _read_prompts(settings) | {"activation_fn": settings.get("activation_fn")}
    transformer = _read_transformer(
        files.within(transformer_folder(files)), _CROSS_ENCODER_REQUIRED
    )
    return SentenceModules(options, {}, *transformer)


def module_files(model: Embedding) -> dict[str, str]:
    """The text of each file, in the old format, which every version reads."""
    pooling = _pooling_config(model) | ({} if model.pool_prompt else {"include_prompt": False})
    modules = [("Pooling", pooling)]
    for layer in model.dense_layers:
        modules.append(("Dense", _dense_config(layer, _ACTIVATIONS[layer.activation])))
    modules += [("Normalize", {})] * model.normalize
    prompts = dict(model.prompts)
    if prompt := model.role_prompt("document"):  # `encode_document` ignores its other names
        prompts["document"] = prompt
    settings = {
        "prompts": prompts,
        "default_prompt_name": model.default_prompt,
        "similarity_fn_name": model.trained_for,
        "truncate_dim": model.dimensions,
    }
    return _files(modules, {"max_seq_length": model.max_length, "do_lower_case": False}, settings)


def head_files(model: Any) -> dict[str, str]:
    """For a head on a unit vector: there, `encode` gives its logits, or a regression's score."""
    options = model.options
    activation = SCORE_ACTIVATIONS[options.get("score_activation", "linear")]
    modules = [("Pooling", _pooling_config(model)), ("Normalize", {})]
    if model.classifier.built:
        modules.append(("Dense", _dense_config(model.classifier, activation)))
    # This undoes the entry of config.json that keeps transformers from answering by its pooler.
    unlock = {"config_args": {"transformers_weights": "model.safetensors"}}
    prompts = {
        "prompts": dict(options.get("prompts", {})),
        "default_prompt_name": options.get("default_prompt"),
    }
    return _files(modules, {"max_seq_length": model.max_length} | unlock, prompts)


def _pooling_config(model: Any) -> dict[str, Any]:
    modes = np.ravel(model.pooling).tolist()
    config: dict[str, Any] = {"word_embedding_dimension": model.backbone.config.hidden_size}
    if modes == [mode for mode in _POOLING_KEYS if mode in modes]:
        return config | {_POOLING_KEYS[mode]: mode in modes for mode in POOLINGS}
    return config | {"pooling_mode": ["lasttoken" if mode == "last" else mode for mode in modes]}


def _dense_config(layer: Any, activation: str) -> dict[str, Any]:
    sizes = {"in_features": layer.kernel.shape[0], "out_features": layer.units}
    return sizes | {"bias": True, "activation_function": activation}


def _files(
    later: list[tuple[str, dict[str, Any]]], transformer: dict[str, Any], settings: dict[str, Any]
) -> dict[str, str]:
    """For a Transformer, and the `later` modules with their configs."""
    kinds = ["Transformer", *(kind for kind, _ in later)]
    paths = [f"{at}_{kind}" if at else "" for at, kind in enumerate(kinds)]
    contents = {
        MODULES_FILE: [
            {"idx": at, "name": str(at), "path": paths[at], "type": f"{_MODULES}.{kind}"}
            for at, kind in enumerate(kinds)
        ],
        "sentence_bert_config.json": transformer,
        "config_sentence_transformers.json": settings,
        **{f"{paths[at]}/config.json": it for at, (_, it) in enumerate(later, 1) if it},
    }
    return {name: json.dumps(each, indent=2, ensure_ascii=False) for name, each in contents.items()}


def cross_encoder_files(model: Regression) -> dict[str, str]:
    """For a model with prompts, which CrossEncoder reads only if there is a modules.json."""
    prompts = {"prompts": dict(model.prompts), "default_prompt_name": model.default_prompt}
    return _files([], _CROSS_ENCODER_REQUIRED, {"model_type": "CrossEncoder"} | prompts)


def dense_place(name: str) -> tuple[str, str]:
    """The file, and the name in it, of a tensor such as dense.0.weight."""
    _, index, part = name.split(".")
    return f"{int(index) + 2}_Dense/model.safetensors", f"linear.{part}"


def _model_settings(files: Files) -> dict[str, Any]:
    return files.json("config_sentence_transformers.json") or {}


def _listed(files: Files) -> list[tuple[str, str]]:
    """Each module's class and folder. A class from another package keeps its full name."""
    try:
        listed = [(module["type"], module["path"]) for module in files.json(MODULES_FILE) or [{}]]
    except KeyError, TypeError:
        raise ValueError(f"{MODULES_FILE} of {files.name} is not a list of modules.") from None
    named = [
        (kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path)
        for kind, path in listed
    ]
    return [("Transformer" if kind == "BERT" else kind, path) for kind, path in named]


def _read_prompts(settings: dict[str, Any]) -> dict[str, Any]:
    prompts = {name: text or "" for name, text in (settings.get("prompts") or {}).items()}
    if (default := settings.get("default_prompt_name")) in ("query", "document"):
        prompts.setdefault(default, "")  # these two always exist there
    return {"prompts": prompts, "default_prompt": default}


def _read_transformer(files: Files, required: dict[str, Any]) -> tuple[int | None, bool]:
    """Its length limit, and whether it lowercases texts."""
    config: dict[str, Any] = next(filter(None, map(files.json, _TRANSFORMER_FILES)), {})
    known = ("max_seq_length", "do_lower_case", "unpad_inputs", *_ARGUMENTS)
    _check(config, required | dict.fromkeys(_UNSUPPORTED), known, files.name)
    for key in _ARGUMENTS:
        if arguments := sorted(set(config.get(key) or ()) - _HARMLESS_ARGUMENTS):
            raise ValueError(f"{files.name} sets {arguments[0]} in {key}, which is unsupported.")
    return config.get("max_seq_length"), config.get("do_lower_case", False)


def _read_pooling(files: Files) -> dict[str, Any]:
    config = _module_config(files)
    known = ("embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt")
    _check(config, {}, (*known, *_POOLING_KEYS.values()), files.name)
    old_modes = [mode for mode, key in _POOLING_KEYS.items() if config.get(key)]
    modes = config.get("pooling_mode") or old_modes or "mean"
    modes = ["last" if mode == "lasttoken" else mode for mode in np.ravel(modes).tolist()]
    return {"pooling": modes, "pool_prompt": config.get("include_prompt", True)}


def _read_dense(files: Files) -> tuple[tuple[int, str], Tensors]:
    config = _module_config(files)
    known = ("in_features", "out_features", "bias", "activation_function")
    _check(config, _REQUIRED, known, files.name)
    theirs = config.get("activation_function", _ACTIVATIONS["tanh"])
    ours = [name for name, path in _ACTIVATIONS.items() if path == theirs]
    if not ours:
        raise ValueError(f"{files.name} has the activation {theirs}, which is unsupported.")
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
    if unknown := [key for key in filter(config.get, config) if key not in (*required, *known)]:
        warn(f"These settings of a module of {origin} are ignored: {', '.join(unknown)}.")
