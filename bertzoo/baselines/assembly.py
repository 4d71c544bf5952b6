"""From a recurrent checkpoint and the user's options to a model."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.baselines.checkpoint import BACKBONES, RecurrentCheckpoint, named_weights
from bertzoo.baselines.config import ElmoConfig
from bertzoo.baselines.language_model import TwoWayLanguageModel
from bertzoo.baselines.translation import Translation
from bertzoo.baselines.vocabularies import whole_words
from bertzoo.baselines.word_vectors import read_word_vectors
from bertzoo.checkpoints.adapting import head_order
from bertzoo.checkpoints.assembly import task_class, warn_of_new_parts
from bertzoo.checkpoints.tensors import Tensors
from bertzoo.notices import warn
from bertzoo.tasks import Task
from bertzoo.text.inputs import check_count
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS

_NOT_OPTIONS = ("pooler", "vector_size", "elmo")
_ENCODER = ("backbone.", "elmo.")  # how its weights' names begin
_POOLER = "backbone.pooler."


def assemble_recurrent(
    stored: RecurrentCheckpoint,
    task: str | None,
    policy: str,
    weights: bool,
    options: dict[str, Any],
    tokenizer: Tokenizer | None = None,
    max_length: int | None = None,
) -> Task:
    origin, is_elmo = stored.origin, isinstance(stored.config, ElmoConfig)
    task, is_trained = _own_task(stored, task), weights and bool(stored.tensors)
    options |= {"attention": "none"} if options.get("attention", "") is None else {}
    options = {name: value for name, value in options.items() if value is not None}
    shaping = [each.name for each in dataclasses.fields(stored.config)]
    shaping = [name for name in shaping if name not in _NOT_OPTIONS]
    shaping += [] if is_elmo or task == Translation.task else ["embeddings", "lowercase"]
    changes = {name: options.pop(name) for name in shaping if name in options}
    cls = task_class(task, options, shaping)
    # A published ELMo comes without the head that its vocabulary is for.
    free = {"dropout"} if stored.own_tokenizer else {"dropout", "vocab_size"}
    if is_trained and (fixed := [name for name in changes if name not in free]):
        raise ValueError(f"`{fixed[0]}` would not fit the trained weights. Add weights=False.")

    tensors = _fitting_heads(stored, task, options) if is_trained else {}
    if task == stored.task:
        kept = {name: it for name, it in stored.options.items() if is_trained or name != "freeze"}
        options = kept | options
    elif is_trained and stored.is_trained_elmo and "freeze" in cls.option_names():
        options = {"freeze": True, "layer_mix": True} | options  # as the paper uses it
    embeddings, lowercase = changes.pop("embeddings", None), changes.pop("lowercase", None)
    if sum(each is not None for each in (embeddings, lowercase, tokenizer)) > 1:
        raise ValueError(
            "Pass one of `embeddings`, `tokenizer` and `lowercase`: each sets the words."
        )
    if embeddings is not None:
        given, tensors, tokenizer = _given_words(embeddings, changes.get("vocab_size"))
        changes |= given
    elif tokenizer and not is_trained:
        changes.setdefault("vocab_size", len(tokenizer.vocabulary))
    if not is_elmo and not is_trained and embeddings is None:  # what was fixed must now be learned
        changes |= {"vector_size": None, "elmo": None}
    if not is_elmo and cls.uses_pooler(options, None) is not None:
        changes["pooler"] = cls.uses_pooler(options, None)
    config = _changed(stored.config, changes)

    # As with a transformer, fresh weights keep a stored vocabulary, unless it would not fit.
    fits = lowercase is None and "vocab_size" not in changes
    keeps_words = is_trained or (
        fits and stored.own_tokenizer and not getattr(stored.config, "elmo", 0)
    )
    tokenizer = tokenizer or (
        stored.tokenizer() if keeps_words else stored.empty_tokenizer(task, lowercase)
    )
    limit = tokenizer.max_length if max_length is None else max_length
    backbone = BACKBONES[config.family](config, dtype=policy, name="backbone")
    model = cls(backbone, tokenizer.with_max_length(limit), **options)
    _fill(model, tensors, origin, whole_encoder=is_trained)
    if is_trained:
        backbone.was_trained = stored.was_trained
        warn_of_new_parts(model.heads, origin)
    elif weights:
        warn(
            f"{origin} has no published weights, so it starts from random ones. Train it with fit."
        )
    return model


def _own_task(stored: RecurrentCheckpoint, task: str | None) -> str:
    objectives = ("pretraining", TwoWayLanguageModel.task)
    if task in objectives and isinstance(stored.config, ElmoConfig):
        return TwoWayLanguageModel.task
    if task in (*objectives, "replaced-tokens", "generation"):
        raise ValueError(
            f"{stored.origin} is a recurrent {stored.config.family}: it has no {task}."
        )
    return task or stored.task


def _changed(config: Any, changes: dict[str, Any]) -> Any:
    if isinstance(config, ElmoConfig) and "hidden_size" in changes:  # the rest keeps in proportion
        check_count("hidden_size", width := changes["hidden_size"])
        filters = [(each, max(1, n * width // config.hidden_size)) for each, n in config.filters]
        changes = {"cell_size": 4 * width, "filters": filters} | changes
    return dataclasses.replace(config, **changes)


def _fitting_heads(stored: RecurrentCheckpoint, task: str, options: dict[str, Any]) -> Tensors:
    """The encoder's tensors, and the heads' if they answer the wanted question."""
    order = head_order(options, stored.options) if task == stored.task else None
    if order is None or "dense" in options:
        return {name: read for name, read in stored.tensors.items() if name.startswith(_ENCODER)}
    return {
        name: (lambda read=read: read()[..., order]) if name.startswith("classifier.") else read  # type: ignore[misc]
        for name, read in stored.tensors.items()
    }


def _given_words(embeddings: Any, most: int | None) -> tuple[dict[str, Any], Tensors, Tokenizer]:
    """What an ELMo's checkpoint, or a file of word vectors, gives a BiLSTM."""
    if isinstance(embeddings, str | os.PathLike):
        if most is not None:
            check_count("vocab_size", most, least=len(SPECIAL_TOKENS) + 1)
        special = list(SPECIAL_TOKENS.values())
        path, words_wanted = Path(embeddings).expanduser(), most and most - len(special)
        words, vectors = read_word_vectors(path, words_wanted, leave_out=special)
        sizes = {"vocab_size": len(special) + len(words), "vector_size": vectors.shape[1]}
        table = {"backbone.tokens.table": lambda: np.pad(vectors, ((len(special), 0), (0, 0)))}
        return sizes | {"elmo": None}, table, whole_words(words)
    if not isinstance(getattr(embeddings, "config", None), ElmoConfig):
        raise ValueError("`embeddings` must be a text file of word vectors, or an ELMo.")
    if not embeddings.is_trained_elmo:
        raise ValueError(
            f"{embeddings.origin} has no weights. Pretrain it, or pass a published one."
        )
    if most is not None:
        raise ValueError("An ELMo reads any word, so it takes no `vocab_size`.")
    renamed = {
        name.replace("backbone.", "elmo.", 1): read
        for name, read in embeddings.tensors.items()
        if name.startswith("backbone.")
    }
    sizes = {"elmo": embeddings.config, "vocab_size": embeddings.config.vocab_size}
    return sizes | {"vector_size": None}, renamed, embeddings.tokenizer()


def _fill(model: Task, tensors: Tensors, origin: str, whole_encoder: bool) -> None:
    """Only a whole head, or the pooler, may be absent."""
    weights = named_weights(model)

    def part(name: str) -> str:
        return _POOLER if name.startswith(_POOLER) else name.partition(".")[0] + "."

    needed = {*map(part, tensors), *_ENCODER} if whole_encoder else {"elmo."}
    for name, weight in weights.items():
        if name in tensors:
            if (value := tensors[name]()).shape != weight.shape:
                raise ValueError(
                    f"{name} of {origin} has the shape {value.shape}, and not {weight.shape}."
                )
            weight.assign(value.astype(np.float32, copy=False))
        elif part(name) in needed:
            raise ValueError(f"{origin} lacks the weight {name}.")
    if extra := [name for name in tensors if name not in weights and part(name) != _POOLER]:
        raise ValueError(f"{origin} holds {extra[0]}, which its config has no place for.")
