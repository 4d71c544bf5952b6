"""BERTs from and to keras-nlp, which is also called keras-hub. It is imported only when needed."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from bertzoo.backbones import TransformerConfig
from bertzoo.checkpoints.checkpoint import Checkpoint
from bertzoo.checkpoints.families import FAMILIES
from bertzoo.checkpoints.settings import has_embedder_head, write_config
from bertzoo.checkpoints.tokenizer_files import word_piece_rules
from bertzoo.checkpoints.weights import export_weights
from bertzoo.notices import warn
from bertzoo.tasks.task import Task, check_is_task
from bertzoo.text.inputs import is_instance
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS, word_piece

_BERT = FAMILIES["bert"]
_CONFIG = {  # our field: their argument
    "vocab_size": "vocabulary_size",
    "num_layers": "num_layers",
    "num_heads": "num_heads",
    "hidden_size": "hidden_dim",
    "intermediate_size": "intermediate_dim",
    "max_positions": "max_sequence_length",
    "num_segments": "num_segments",
    "dropout": "dropout",
}
_LAYERS = {  # their layer: the name of its tensors
    "token_embedding": "embeddings.word_embeddings",
    "position_embedding": "embeddings.position_embeddings",
    "segment_embedding": "embeddings.token_type_embeddings",
    "embeddings_layer_norm": "embeddings.LayerNorm",
    "pooled_dense": "pooler.dense",
}
# In the order of a block's weights.
_IN_A_BLOCK = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "output.LayerNorm",
    "intermediate.dense",
    "output.dense",
)


def read_model(model: Any) -> Checkpoint:
    """From a `BertBackbone` or a `BertTextClassifier`."""
    if not is_instance(model, "keras_hub.models", "BertBackbone", "BertTextClassifier"):
        raise TypeError(
            "A model's source is a name, a path, or keras-nlp's BertBackbone or "
            f"BertTextClassifier, not a {type(model).__name__}."
        )
    tokenizer = getattr(model, "preprocessor", None)
    return _checkpoint(model, tokenizer, f"The keras-nlp model {model.name}")


def read_preset(folder: Path, kind: str) -> Checkpoint:
    """From what `save_to_preset` wrote. `kind` is the class that its config.json names."""
    if kind != "BertBackbone":
        raise ValueError(f"{folder} holds keras-nlp's {kind}. Of those, bertzoo reads only BERT.")
    models, path = _models(), str(folder.absolute())
    if (folder / "task.json").exists() and "Classifier" in (folder / "task.json").read_text(
        "utf-8"
    ):
        model = models.BertTextClassifier.from_preset(path)
        return _checkpoint(model, model.preprocessor, str(folder))
    has_tokenizer = (folder / "tokenizer.json").exists()
    tokenizer = models.BertTokenizer.from_preset(path) if has_tokenizer else None
    return _checkpoint(models.BertBackbone.from_preset(path), tokenizer, str(folder))


def read_tokenizer(source: Any) -> Tokenizer:
    """From a `BertTokenizer`, or a preprocessor that has one."""
    theirs = getattr(source, "tokenizer", source)
    if not is_instance(theirs, "keras_hub.models", "BertTokenizer"):
        raise TypeError(
            f"Expected a name, a path or a BERT tokenizer, not a {type(source).__name__}."
        )
    engine = word_piece(theirs.vocabulary, SPECIAL_TOKENS, theirs.lowercase, theirs.strip_accents)
    return Tokenizer(engine.to_str(), SPECIAL_TOKENS, source.sequence_length or 512)


def to_keras_nlp(model: Task) -> Any:
    """keras-nlp's own model with a copy of these weights.

    Classification and regression give a `BertTextClassifier` that takes text and returns logits
    or, if multi-label, probabilities. Any other task gives its `BertBackbone`. keras-nlp has only
    the tanh form of GELU.
    """
    check_is_task(model)
    config, models, usual = model.backbone.config, _models(), TransformerConfig()
    for name in ("family", "norm_epsilon"):
        if getattr(config, name) != getattr(usual, name):
            raise ValueError(f"keras-nlp's BERT cannot have the {name} {getattr(config, name)}.")
    if not config.activation.startswith("gelu"):
        raise ValueError(f"keras-nlp's BERT cannot have the activation {config.activation}.")
    sizes = {theirs: getattr(config, ours) for ours, theirs in _CONFIG.items()}
    result = models.BertBackbone(**sizes, dtype=model.dtype_policy.name)
    if model.task in ("classification", "regression"):
        result = _classifier(model, result)
    elif model.task not in ("backbone", "pretraining"):
        warn(f"keras-nlp has no {model.task} task, so this is the backbone alone.")
    if not config.pooler:
        warn("This model has no pooler, so keras-nlp's pooled_output is untrained.")
    tensors = export_weights(model, _BERT)
    for name, weight in _named_weights(result):
        if name in tensors:
            value = tensors[name]()
            weight.assign((value.T if weight.name == "kernel" else value).reshape(weight.shape))
    return result


def _classifier(model: Task, backbone: Any) -> Any:
    for name in filter(model.options.get, ("layer_mix", "both_orders", "default_prompt")):
        raise ValueError(f"keras-nlp's classifier has no {name}.")
    if has_embedder_head(model):
        raise ValueError('keras-nlp\'s classifier reads the pooler. Train with pooling="pooler".')
    if model.label_set is not None:
        model.label_set.require_known()
    multi_label = model.options.get("multi_label")
    classifier = _models().BertTextClassifier(
        backbone,
        model.classifier.units,
        _preprocessor(model),
        activation="sigmoid" if multi_label else model.options.get("score_activation"),
        dropout=model.backbone.config.head_dropout,
        compile=False,
    )
    if multi_label or model.task == "regression":  # its own loss is for one class of several
        classifier.compile(loss="binary_crossentropy" if multi_label else "mse", metrics=None)
    else:
        classifier.compile()
    return classifier


def _checkpoint(model: Any, tokenizer: Any, origin: str) -> Checkpoint:
    backbone = getattr(model, "backbone", model)
    sizes = {ours: getattr(backbone, theirs) for ours, theirs in _CONFIG.items()}
    config = TransformerConfig(**sizes, activation="gelu_tanh", attention_dropout=backbone.dropout)
    settings: dict[str, Any] = {}
    if model is not backbone:
        config = dataclasses.replace(config, classifier_dropout=model.dropout)
        settings = _classifier_settings(model)

    def read(name: str, weight: keras.Variable) -> np.ndarray:
        value = keras.ops.convert_to_numpy(weight.value)
        if weight.name != "kernel":
            return value.ravel() if weight.name == "bias" else value
        # Attention keeps its heads on an axis of their own.
        inputs = config.hidden_size if "attention" in name else len(value)
        return value.reshape(inputs, -1).T

    def own_tokenizer() -> Tokenizer:
        if tokenizer is not None:
            return read_tokenizer(tokenizer)
        # Without words, it refuses text.
        engine = word_piece(SPECIAL_TOKENS.values(), SPECIAL_TOKENS, lowercase=False)
        return Tokenizer(engine.to_str(), SPECIAL_TOKENS, config.max_positions)

    tensors: Any = {
        name: functools.partial(read, name, each) for name, each in _named_weights(model)
    }
    settings |= write_config(config, _BERT)
    return Checkpoint(origin, _BERT, settings, lambda: tensors, own_tokenizer)


def _classifier_settings(model: Any) -> dict[str, Any]:
    activation, architecture = model.activation.__name__, _BERT.classes["classification"]
    if activation not in ("linear", "softmax", "sigmoid"):
        raise ValueError(f"A bertzoo classifier cannot end in {activation}.")
    is_score = model.num_classes == 1 and activation == "linear"
    return {
        "architectures": [architecture],
        "problem_type": "multi_label_classification" if activation == "sigmoid" else None,
        "id2label": {str(label): str(label) for label in range(model.num_classes)},
        "bertzoo": {} if is_score else {"labels": list(range(model.num_classes))},
    }


def _named_weights(model: Any) -> Iterator[tuple[str, keras.Variable]]:
    backbone = getattr(model, "backbone", model)
    groups = [([name], backbone.get_layer(theirs)) for theirs, name in _LAYERS.items()]
    for index, block in enumerate(backbone.transformer_layers):
        groups.append(([f"encoder.layer.{index}.{part}" for part in _IN_A_BLOCK], block))
    if model is not backbone:
        groups.append((["classifier"], model.output_dense))
    for parts, layer in groups:
        kinds = ["weight"] if parts[0].endswith("_embeddings") else ["weight", "bias"]
        names = [f"{part}.{kind}" for part in parts for kind in kinds]
        if len(names) != len(layer.weights):
            raise ValueError(f"{layer.name} is quantised or has LoRA weights. Ours are plain.")
        yield from zip(names, layer.weights, strict=True)


def _preprocessor(model: Task) -> Any:
    rules, tokenizer = word_piece_rules(model.tokenizer), model.tokenizer
    if not (rules and tokenizer.knows_words):
        return None
    for name, differs in {
        "added tokens": tokenizer.added_words or tokenizer.is_special.sum() > len(SPECIAL_TOKENS),
        "other special tokens than BERT's": tokenizer.special_tokens != SPECIAL_TOKENS,
        "truncation on the left": tokenizer.truncation_side == "left",
        "tokenize_chinese_chars=False": not rules["handle_chinese_chars"],
    }.items():
        if differs:
            raise ValueError(
                f"keras-nlp's tokenizer cannot have {name}. For the backbone alone, convert "
                'presets.load(model, "backbone").'
            )
    strips = rules["lowercase"] if rules["strip_accents"] is None else rules["strip_accents"]
    theirs = _models().BertTokenizer(
        tokenizer.vocabulary,
        lowercase=rules["lowercase"],
        strip_accents=strips,
        special_tokens_in_strings=True,
    )
    return _models().BertTextClassifierPreprocessor(theirs, sequence_length=model.max_length)


def _models() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(
            f"This needs keras-nlp, which did not import ({error}). Install bertzoo with the "
            "extra [keras-nlp], which also picks a Keras that it works with."
        ) from error
    return keras_hub.models
