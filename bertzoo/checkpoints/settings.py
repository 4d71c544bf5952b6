"""A checkpoint's config.json: to and from our config, task and options."""

import dataclasses
from collections.abc import Collection
from typing import Any

from bertzoo.backbones import TransformerConfig
from bertzoo.checkpoints.families import FAMILIES, Family
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import warn
from bertzoo.storage import FORMAT_VERSION, check_format_version
from bertzoo.tasks import Task
from bertzoo.training import format_1

Settings = dict[str, Any]

_MULTI_LABEL = "multi_label_classification"
_LIKE_DROPOUT = ("embedding_dropout", "classifier_dropout")  # where they are None
_ACTIVATIONS = ("activation", "pooler_activation", "token_head_activation")
_NOT_OPTIONS = ("format_version", "class", "task", "trained", "provenance")
SCORE_ACTIVATIONS = {
    "linear": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
}
_OLD_ACTIVATION_KEY = "sbert_ce_default_activation_function"
# transformers stops at a name that is no file of weights, and shows it.
_ONLY_OURS = "only bertzoo can run a model with layer_mix or both_orders"
_NEEDS_POOLING = "open this model with bertzoo or sentence-transformers, which can pool as it does"
_NEEDS_BIAS = "only bertzoo can run this model: its classifier has a bias"
_REFUSALS = (_ONLY_OURS, _NEEDS_POOLING, _NEEDS_BIAS)
# transformers acts on these in any family, and we do not.
_UNSUPPORTED = ("auto_map", "is_causal", "per_layer_config", "pruned_heads", "quantization_config")
# There, BERT's name for one of these sizes wins over the family's own.
_ALIASED = ("hidden_size", "num_heads", "num_layers", "max_positions")

# Keys of any family that are read below, or are bookkeeping that changes no result.
_COMMON_KEYS = frozenset(
    """
    architectures bertzoo id2label label2id model_type num_labels problem_type tie_word_embeddings
    bos_token_id eos_token_id eos_token_ids pad_token_id tokenizer_class
    chunk_size_feed_forward dtype finetuning_task gradient_checkpointing is_encoder_decoder
    output_attentions output_hidden_states output_past return_dict torch_dtype torchscript
    transformers_version use_bfloat16 use_cache
    sbert_ce_default_activation_function sentence_transformers transformers_weights
    """.split()  # noqa: SIM905
)


def family_of(settings: Settings, origin: str) -> Family:
    model_type = settings.get("model_type", "bert")  # the first BERTs predate the key
    if model_type not in FAMILIES:
        raise ValueError(f"{origin} is a {model_type} model; bertzoo has {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]


def read_config(settings: Settings, family: Family, origin: str) -> TransformerConfig:
    check_format_version(settings.get("bertzoo", {}).get("format_version", 1))
    settings = family.normalize(settings)
    for key, required in family.required.items():
        if settings.get(key) not in (required, None):
            raise ValueError(f"{origin} has {key}={settings[key]!r}; bertzoo runs {required!r}.")
    for key in filter(settings.get, _UNSUPPORTED):
        if not (key == "is_causal" and family.defaults.get("causal")):
            raise ValueError(f"The config.json of {origin} sets {key}, which is unsupported.")
    if settings.get("transformers_weights") not in (None, "model.safetensors", *_REFUSALS):
        raise ValueError(f"{origin} sets transformers_weights; bertzoo reads model.safetensors.")
    names = [*family.config.items(), *((ours, FAMILIES["bert"].config[ours]) for ours in _ALIASED)]
    known = {*_COMMON_KEYS, *_UNSUPPORTED, *family.required, *family.ignored.split()}
    known |= {theirs for _, theirs in names}
    if unknown := [key for key in settings if key not in known and not key.startswith("_")]:
        warn(f"These settings in the config.json of {origin} are ignored: {', '.join(unknown)}.")
    fields = {ours: settings[theirs] for ours, theirs in names if theirs in settings}
    for name in fields.keys() & _ACTIVATIONS:
        fields[name] = family.activations.get(fields[name], fields[name])
    for name in _LIKE_DROPOUT:  # so that they follow `dropout=`
        if fields.get(name) == fields.get("dropout"):
            fields[name] = None
    fields["intermediate_size"] = fields.get("intermediate_size") or 4 * fields.get(
        "hidden_size", 768
    )
    if "embedding_size" in fields and fields["embedding_size"] == fields.get("hidden_size"):
        fields["embedding_size"] = None  # so that it follows `hidden_size=`
    if first_position := family.defaults.get("first_position"):
        padding_id = settings.get("pad_token_id")
        fields["first_position"] = first_position if padding_id is None else padding_id + 1
        if "max_positions" in fields:
            fields["max_positions"] -= fields["first_position"]
    return TransformerConfig(family=family.model_type, **family.defaults | fields)


def read_task(settings: Settings, family: Family, stored: Collection[str]) -> tuple[str, Settings]:
    """What the checkpoint was trained for, and that task's options. `stored` names its tensors."""
    has = family.heads_among(stored)
    architecture = (settings.get("architectures") or [family.classes["backbone"]])[0]
    tasks = {theirs: ours for ours, theirs in family.classes.items()}
    task = tasks.get(architecture, architecture if has else "backbone")
    options = {
        name: value
        for name, value in settings.get("bertzoo", {}).items()
        if name not in _NOT_OPTIONS
    }
    if settings.get("bertzoo", {}).get("class") != architecture:
        options = {}  # another library has made it into another kind of model since
    elif settings["bertzoo"].get("format_version", 1) == 1:
        options = format_1.task_options(settings["bertzoo"].get("task")) | options
    if options and task == "backbone" and has:  # a head for which transformers has no class
        return settings["bertzoo"]["task"], options
    if "replaced_token_head" in has:
        return "replaced-tokens", options
    if has & {"masked_token_head", "next_sentence_head"}:
        # The class name is no guide: bert-base-uncased says BertForMaskedLM and has both heads.
        return "pretraining", options | {"nsp": "next_sentence_head" in has}
    if task in ("pretraining", "masked-tokens"):
        return "pretraining", options
    if architecture == family.classes.get("classification"):
        labels, kind = _labels(settings), settings.get("problem_type")
        is_single_score = labels is not None and len(labels) == 1 and kind != _MULTI_LABEL
        if is_single_score or kind == "regression":
            return "regression", options
        return "classification", options | {"labels": labels, "multi_label": kind == _MULTI_LABEL}
    return task, options | ({"labels": _labels(settings)} if task == "tagging" else {})


def read_scoring(settings: Settings, modules: Settings, task: str, origin: str) -> Settings:
    """The options that make a head score as CrossEncoder does. `modules` wins over config.json."""
    options = dict(modules)
    recorded = (
        options.pop("activation_fn", None)
        or (settings.get("sentence_transformers") or {}).get("activation_fn")
        or settings.get(_OLD_ACTIVATION_KEY)
    )
    name = recorded.rpartition(".")[2] if recorded and recorded.startswith("torch.") else recorded
    if task == "regression":
        ours = {path.rpartition(".")[2]: ours for ours, path in SCORE_ACTIVATIONS.items()}
        if not name or name in ours:
            return options | ({"score_activation": ours[name]} if name else {})
    elif task != "classification":
        return {}
    elif options.get("prompts", {}).get(options.get("default_prompt")):
        raise ValueError(f"{origin} has a default prompt, which our classifiers cannot have.")
    elif name in (None, "Identity", "Softmax", "Sigmoid"):
        # A problem type is written by training, so it is newer than an inherited activation.
        is_multi_label = name == "Sigmoid" and not settings.get("problem_type")
        return {"multi_label": True} if is_multi_label else {}
    raise ValueError(f"{origin} ends in the activation {recorded}, which bertzoo does not have.")


def _labels(settings: Settings) -> list[Any] | None:
    ours = settings.get("bertzoo", {})
    if "labels" in ours and ours["labels"] is None:
        return None
    by_index = settings.get("id2label") or {
        str(index): f"LABEL_{index}" for index in range(settings.get("num_labels", 2))
    }
    names = [by_index[index] for index in sorted(by_index, key=int)]
    # Ours keep their types. They are stale if another library has renamed the labels since.
    return ours["labels"] if list(map(str, ours.get("labels", []))) == names else names


def write_settings(model: Task, family: Family) -> Settings:
    task = "masked-tokens" if model.options.get("nsp") is False else model.task
    has_padding = "pad_token" in model.tokenizer.special_tokens
    settings: Settings = {
        "architectures": [family.class_for(task)],
        "pad_token_id": model.tokenizer.padding_id if has_padding else None,
        **write_config(model.backbone.config, family),
        "bertzoo": {
            "format_version": FORMAT_VERSION,
            "class": family.class_for(task),
            "task": model.task,
            "trained": model.backbone.trained,
            "provenance": model.backbone.provenance.public(),
            # An embedder's are in sentence-transformers' files, which that library keeps current.
            **({} if model.task == "embedding" else model.options),
        },
    }
    if model.task == "regression":
        settings["problem_type"] = "regression"
        # Always stated, since CrossEncoder's default for one output is a sigmoid.
        activation = SCORE_ACTIVATIONS[model.score_activation]
        settings["sentence_transformers"] = {"activation_fn": activation}
    elif model.options.get("multi_label"):
        settings["problem_type"] = _MULTI_LABEL
        settings["sentence_transformers"] = {"activation_fn": SCORE_ACTIVATIONS["sigmoid"]}
    has_their_head = family.class_for(task) != family.classes["backbone"]
    if has_their_head and (model.options.get("layer_mix") or model.options.get("both_orders")):
        settings["transformers_weights"] = _ONLY_OURS  # or it would load, and answer otherwise
    is_on_texts = family.class_for(task) == family.classes.get("classification")
    if is_on_texts and not family.classifier_has_bias and _has_bias(model.classifier):
        settings["transformers_weights"] = _NEEDS_BIAS
    if "eos_token" in model.tokenizer.special_tokens:
        settings |= dict.fromkeys(("bos_token_id", "eos_token_id"), model.tokenizer.end_id)
    elif "cls_token_id" in family.ignored:  # ModernBERT's defaults are for its own vocabulary
        for role, alias in (("cls", "bos"), ("sep", "eos")):
            token_id = model.tokenizer.id_of(f"{role}_token")
            settings |= {f"{role}_token_id": token_id, f"{alias}_token_id": token_id}
    if has_embedder_head(model):
        settings["transformers_weights"] = _NEEDS_POOLING
    if labels := ["LABEL_0"] if model.task == "regression" else model.options.get("labels"):
        settings["id2label"] = {str(index): str(label) for index, label in enumerate(labels)}
        settings["label2id"] = {str(label): index for index, label in enumerate(labels)}
    return settings


def _has_bias(head: Any) -> bool:
    return head.built and head.bias.numpy().any()


def has_embedder_head(model: Task) -> bool:
    """Whether it is a classifier or regressor on a sentence embedder's unit vector."""
    return model.task != "embedding" and model.options.get("pooling") in POOLINGS


def write_config(config: TransformerConfig, family: Family) -> Settings:
    names = {ours: theirs for theirs, ours in reversed(family.activations.items())}
    fields = dataclasses.asdict(config) | {
        **{field: names.get(getattr(config, field)) for field in _ACTIVATIONS},
        "embedding_size": config.embedding_width,
        "max_positions": config.first_position + config.max_positions,
    }
    for name in _LIKE_DROPOUT:
        fields[name] = config.dropout if fields[name] is None else fields[name]
    settings: Settings = {"model_type": family.model_type}
    settings |= {theirs: fields[ours] for ours, theirs in family.config.items()}
    settings |= {"pad_token_id": config.first_position - 1} if config.first_position else {}
    again = fields["activation"] and read_config(settings, family, "this model")
    stated = ("activation", "intermediate_size", "embedding_width", "num_segments", "norm_epsilon")
    for name in stated:
        if getattr(again, name, None) != getattr(config, name):
            raise ValueError(
                f"The config.json of {family.model_type} cannot state this model's {name}. "
                "Save it as a .keras file."
            )
    return settings
