"""What every task has: a backbone, a tokenizer, a view inside, and a way to be saved."""

import inspect
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backbones.saving import AtomicallySaved
from bertzoo.backends import Tensor
from bertzoo.data.corpus import Corpus
from bertzoo.tasks.elsewhere import run_on_backend
from bertzoo.tasks.runner import Runner, check_finite
from bertzoo.text.characters import tokenizer_from
from bertzoo.text.inputs import as_list, as_strings, as_texts, like_input
from bertzoo.text.sequences import PADDED_KEYS, Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import train_like

# The options that `fit` takes from its data. The weights mean nothing without them.
_LEARNED = ("labels", "takes_pairs", "characters", "subwords", "boundaries", "no_answer", "columns")


class Task(AtomicallySaved):
    """A Keras model that takes text. A subclass adds its heads, calls `build`, and has a verb."""

    task: ClassVar[str]
    frames_text: ClassVar[bool] = False  # whether it needs tokens such as [CLS] around a text
    how_to_train: ClassVar[str]  # for a task without `fit`
    output_name: ClassVar[str] = "logits"  # in an export, unless a direct call returns a dict

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer) -> None:
        # Without autocast, the loss weights among a batch's inputs stay in float32.
        name = self.task.replace("-", "_")
        super().__init__(dtype=backbone.dtype_policy, name=name, autocast=False)
        config = backbone.config
        if len(tokenizer.vocabulary) > config.vocab_size:
            raise ValueError(
                f"The tokenizer has {len(tokenizer.vocabulary)} tokens, but the model has "
                f"embeddings for {config.vocab_size}."
            )
        if backbone.reads_characters != tokenizer.gives_characters:
            raise ValueError("ELMo's tokenizer and ELMo go together, and with nothing else.")
        self.backbone, self.tokenizer = backbone, tokenizer
        self.max_length = tokenizer.max_length
        self._runner = Runner(self)

    def build(self, input_shape: Any = None) -> None:
        """Marks the model as built. Its constructor has made the weights."""

    @classmethod
    def uses_pooler(cls, options: dict[str, Any]) -> bool | None:
        """Whether the backbone needs a pooler. None: it keeps the one that it has."""
        return None

    @classmethod
    def option_names(cls) -> list[str]:
        """The constructor's arguments after the tokenizer, with those that it passes up."""
        return [
            parameter.name
            for base in cls.__mro__[: cls.__mro__.index(Task)]
            if "__init__" in vars(base)
            for parameter in list(inspect.signature(vars(base)["__init__"]).parameters.values())[3:]
            if parameter.kind is not parameter.VAR_KEYWORD
        ]

    @property
    def options(self) -> dict[str, Any]:
        """The value of each option: enough to make the same task again."""
        return {name: getattr(self, name) for name in self.option_names()}

    def product(self) -> "Task":
        """What a saved folder holds: this model, unless it only serves to train another."""
        return self

    @property
    def heads(self) -> dict[str, keras.Layer]:
        """The layers on top of the backbone, by name."""
        return {
            layer.name: layer
            for layer in self.layers
            if layer is not self.backbone and hasattr(type(layer), "trained")
        }

    @property
    def max_length(self) -> int:
        """The most tokens in one input, special ones included."""
        return self.tokenizer.max_length

    @max_length.setter
    def max_length(self, length: int) -> None:
        tokenizer, positions = (
            self.tokenizer.with_max_length(length),
            self.backbone.config.max_positions,
        )
        if length > positions:
            raise ValueError(f"max_length is {length}, but this model has {positions} positions.")
        self.tokenizer = tokenizer

    @property
    def lacks_vocabulary(self) -> bool:
        """Whether `fit` will begin by learning one, as a model without published weights does."""
        return self.backbone.learns_words and not self.tokenizer.knows_words

    def learn_vocabulary(self, texts: Corpus | Iterable[str]) -> None:
        """Learn one from these texts if the model lacks it. `fit` does so by itself."""
        if self.lacks_vocabulary:
            sample = texts.sample() if isinstance(texts, Corpus) else as_list(texts, "texts")
            size = self.backbone.config.vocab_size
            self.tokenizer = train_like(self.tokenizer, as_strings(sample, "texts")[0], size)

    def features(self, text: Any, layers: Sequence[int] = (-1,)) -> Any:
        """Each token's hidden vectors, as (layer, token, hidden). Layer 0 is the embeddings."""
        config, layers = self.backbone.config, tuple(np.ravel(layers).tolist())
        if not layers or not all(
            -config.num_layers - 1 <= at <= config.num_layers for at in layers
        ):
            raise ValueError(f"`layers` must be from 0 to {config.num_layers}, not {layers}.")
        texts, single = as_texts(text)
        sequences = self._sequences(texts)
        shape = (len(layers), config.hidden_size)
        vectors = self._runner.per_token("_hidden_states", sequences, *shape, layers=layers)
        return like_input([each.swapaxes(0, 1) for each in sequences.split(vectors)], single)

    def attention(self, text: Any) -> Any:
        """How much each token attends to each, as (layer, head, query, key)."""
        if not self.backbone.attention_shape[0]:
            raise ValueError(f"This {self.backbone.config.family} model has no attention.")
        texts, single = as_texts(text)
        sequences = self._sequences(texts)
        results: list[Any] = [None] * len(sequences)
        # The maps of a whole batch would take gigabytes.
        for placement, maps in self._runner.batches("_attention_maps", sequences, budget=512):
            check_finite(maps)
            for member, start in zip(placement.members, placement.starts, strict=True):
                row, column = divmod(start, placement.shape.width)
                own = slice(column, column + sequences.lengths[member])
                results[member] = maps[row, :, :, own, own].copy()
        return like_input(results, single)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        raise ValueError(f"The {self.task} task has no objective of its own. {self.how_to_train}")

    evaluate = fit

    @property
    def input_axes(self) -> tuple[str | int, ...]:
        """Those of the padded arrays that an export takes. One with a name is free."""
        return ("batch", "length")

    def export(self, filepath: Any, format: str = "tf_saved_model", **kwargs: Any) -> None:
        """Keras's `export`. A SavedModel by default takes padded int32 arrays of any size."""
        self.check_exportable()
        if format == "onnx":
            raise ValueError(
                "Use bertzoo.export_onnx(model, folder): Keras's fails on free lengths."
            )
        if format != "tf_saved_model" or "input_signature" in kwargs:
            return super().export(filepath, format, **kwargs)
        if keras.config.backend() == "torch":  # where Keras would need torch_xla
            return run_on_backend("tensorflow", _export, self, Path(filepath))
        shape = [None if isinstance(axis, str) else axis for axis in self.input_axes]
        specs = {name: keras.InputSpec("int32", shape, name=name) for name in PADDED_KEYS}
        if keras.config.backend() == "jax":  # which must be told that all three have one shape
            shapes = dict.fromkeys(specs, ", ".join(map(str, self.input_axes)))
            kwargs = {"jax2tf_kwargs": {"polymorphic_shapes": [shapes]}} | kwargs
        return super().export(filepath, format, input_signature=[specs], **kwargs)

    def check_exportable(self) -> None:
        """Raise if an export would be impossible, or would answer at random."""
        if self.backbone.reads_characters:
            raise ValueError("A model with an ELMo has no export: it needs our tokenizer to run.")
        for name in self.heads:
            self._require_trained(name)
        self.check_weights()

    def _hidden_states(self, inputs: dict[str, Tensor], layers: tuple[int, ...]) -> Tensor:
        states = self.backbone(inputs, hidden_states=True)["hidden_states"]
        return ops.cast(ops.stack([states[index] for index in layers], axis=2), "float32")

    def _attention_maps(self, inputs: dict[str, Tensor]) -> Tensor:
        maps = self.backbone(inputs, attention_maps=True)["attention_maps"]
        return ops.cast(ops.stack(maps, axis=1), "float32")

    def _sequences(self, x: Any) -> Sequences:
        """Texts or padded arrays as sequences."""
        if isinstance(x, dict):
            return self._checked(Sequences.from_padded(x))
        return self._checked(self.tokenizer.sequences(as_texts(x)[0]))

    def _checked(self, sequences: Sequences) -> Sequences:
        """Devices do not check ids: one out of range gives NaN or zeros."""
        config, segments = self.backbone.config, self.backbone.config.num_segments
        for name, values, limit in (
            ("token id", sequences.token_ids, config.vocab_size - 1),
            ("segment id", sequences.segment_ids, segments - 1 if segments > 1 else np.inf),
            ("length", sequences.lengths, config.max_positions),
        ):
            if len(outside := values[(values < 0) | (values > limit)]):
                raise ValueError(f"The {name} {outside[0]} is outside this model's 0 to {limit}.")
        return sequences

    def _require_trained(self, name: str) -> None:
        if name not in self.heads or not self.heads[name].trained:
            raise ValueError(
                f"This model has no trained {name.replace('_', ' ')}, so its answer would be "
                "random. Train it with fit, or load a checkpoint that has one."
            )

    def _learned(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in _LEARNED}

    def _adopt(self, learned: dict[str, Any]) -> None:
        for name in learned.keys() & self.options.keys() - {"labels"}:
            setattr(self, name, learned[name])
        labels, own = learned.get("labels"), self.options.get("labels", [])
        if labels and (own is None or len(own) == len(labels)):  # else Keras names the misfit
            self._take_labels(labels)

    def save_own_variables(self, store: Any) -> None:
        tokenizer = self.tokenizer.get_config() if self.backbone.learns_words else None
        record = [self._learned(), tokenizer, self.backbone.was_trained]
        store["learned"] = np.frombuffer(json.dumps(record).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        if "learned" in store.keys():  # noqa: SIM118
            learned, tokenizer, self.backbone.was_trained = json.loads(store["learned"].tobytes())
            self._adopt(learned)
            if tokenizer:
                self.tokenizer = tokenizer_from(**tokenizer | {"max_length": self.max_length})

    def load_weights(self, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Keras's `load_weights`. It also restores the labels and a vocabulary that `fit` found."""
        super().load_weights(filepath, skip_mismatch, **kwargs)
        has_all = all(head.built for head in self.heads.values()) and not self.lacks_vocabulary
        if not (has_all or skip_mismatch):
            raise ValueError(
                f"{filepath} does not say which labels or vocabulary its weights are for, so they "
                "are not all restored. Load the model with `labels=` or `tokenizer=` first."
            )

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "tokenizer": self.tokenizer.get_config(),
            "options": self.options,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        return cls(backbone, tokenizer_from(**config["tokenizer"]), **config["options"])


def check_is_task(model: Any) -> None:
    if not isinstance(model, Task):
        raise TypeError(f"Expected a model from presets.load, not a {type(model).__name__}.")


def _export(model: Task, path: Path) -> None:
    model.export(str(path))
