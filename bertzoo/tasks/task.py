"""What every task has: a backbone, a tokenizer, an objective, a data source and a trainer."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import keras
import numpy as np

from bertzoo.backbones import BackboneModel, saving
from bertzoo.backends import Tensor
from bertzoo.data.corpus import Corpus
from bertzoo.data.labelled import LabelledFile
from bertzoo.inference import inspection, saved_model
from bertzoo.inference.runner import Runner
from bertzoo.notices import bars_shown, warn
from bertzoo.text.inputs import as_list, as_strings, as_texts, strings_in
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import format_1
from bertzoo.training.labels import Label
from bertzoo.training.linear_probe import Probe
from bertzoo.training.objectives import Objective
from bertzoo.training.rows import Rows, first_steps, read_rows
from bertzoo.training.trainer import Trainer

TASKS: dict[str, type[Task]] = {}  # those that `presets.load` makes, by name


def register_task[T: Task](cls: type[T]) -> type[T]:
    """Make a task's class known to `presets.load` and to Keras."""
    TASKS[cls.task] = cls
    return keras.saving.register_keras_serializable("bertzoo")(cls)


class Task(keras.Model):
    """A Keras model that takes text. docs/architecture.md says what a subclass defines."""

    task: ClassVar[str]
    how_to_train: ClassVar[str]  # for a task without `data`
    default_preset: ClassVar[str | None] = None  # for `bertzoo train`, which else chooses one
    texts_in_example: ClassVar[tuple[int, ...]] = (1, 2)  # for `bertzoo predict`
    input_axes: tuple[str | int, ...] = ("batch", "length")  # of an export. A named axis is free.
    output_name: ClassVar[str] = "logits"  # in an export, unless a direct call returns a dict
    calibrates: ClassVar[bool] = False  # whether `fit` ends by scaling its `classifier`
    named = 0  # how many of the last `training_rows` are labels' names
    # The options that `fit` takes from its data. The weights mean nothing without them.
    learned_options: ClassVar[tuple[str, ...]] = (
        *("labels", "takes_pairs", "characters", "subwords", "boundaries", "no_answer", "columns"),
        "trained_lengths",
    )

    save, save_weights, export = saving.save, saving.save_weights, saved_model.export
    features, attention = inspection.features, inspection.attention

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
        if tokenizer.extra_inputs != backbone.tokenizer_class.extra_inputs:
            raise ValueError(f"This tokenizer and this {config.family} model do not go together.")
        self.backbone, self.tokenizer = backbone, tokenizer
        self.max_length = tokenizer.max_length
        self.runner, self.trainer, self.objective = Runner(self), Trainer(self), Objective()
        self.data: Any = None  # `LabelledData` or `CorpusData`
        self.label_set: Any = None  # `Labels`
        self.columns: dict[str, Any] | None = None

    def build(self, input_shape: Any = None) -> None:
        """Marks the model as built. Its constructor has made the weights."""

    # What it is

    @classmethod
    def uses_pooler(cls, options: dict[str, Any], config: Any) -> bool | None:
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

    def product(self) -> Task:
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
    def labels(self) -> list[Label] | None:
        """The label of each column of `predict`, once they are known."""
        return list(self.label_set.values) if self.label_set and self.label_set.head.built else None

    @property
    def main_score(self) -> str:
        """The metric that says which epoch was best."""
        return self.objective.main_score

    @property
    def file_kind(self) -> str:
        """The task whose labelled files and examples look like this one's."""
        return self.task

    @property
    def max_length(self) -> int:
        """The most tokens in one input, special ones included."""
        return self.tokenizer.max_length

    @max_length.setter
    def max_length(self, length: int) -> None:
        tokenizer = self.tokenizer.with_max_length(length)
        if length > (positions := self.backbone.config.max_positions):
            raise ValueError(f"max_length is {length}, but this model has {positions} positions.")
        self.tokenizer, self.truncate = tokenizer, True  # which a `Reader` obeys

    @property
    def lacks_vocabulary(self) -> bool:
        """Whether `fit` will begin by learning one, as a model without published weights does."""
        return self.backbone.learns_words and not self.tokenizer.knows_words

    def learn_vocabulary(self, texts: Corpus | Iterable[str]) -> None:
        """Learn one from these texts if the model lacks it. `fit` does so by itself."""
        if self.lacks_vocabulary:
            sample = texts.sample() if isinstance(texts, Corpus) else as_list(texts, "texts")
            strings = as_strings(sample, "texts")[0]
            self.tokenizer = self.backbone.train_tokenizer(self.tokenizer, strings)

    # Inference

    def sequences(self, x: Any) -> Sequences:
        """Texts, padded arrays or sequences, as sequences that are checked to fit the model."""
        if isinstance(x, dict):
            x = Sequences.from_padded(x)
        elif not isinstance(x, Sequences):
            x = self.tokenizer.sequences(as_texts(x)[0])
        # Devices do not check ids: one out of range gives NaN or zeros.
        config, segments = self.backbone.config, self.backbone.config.num_segments
        for name, values, limit in (
            ("token id", x.token_ids, config.vocab_size - 1),
            ("segment id", x.segment_ids, segments - 1 if segments > 1 else np.inf),
            ("length", x.lengths, config.max_positions),
        ):
            if len(outside := values[(values < 0) | (values > limit)]):
                raise ValueError(f"The {name} {outside[0]} is outside this model's 0 to {limit}.")
        return x

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """One row an example: probabilities in the order of `labels`, or else the task's scores."""
        if not hasattr(self, "_predict"):
            raise ValueError(f"Use the {self.task} task's own methods, or call it for logits.")
        if self.data:
            self.warn_if_untrained()
        rows = first_steps(read_rows(x, most_batches=steps), steps, batch_size or 32)
        callbacks = keras.callbacks.CallbackList(
            callbacks, model=self, verbose=verbose, epochs=1, steps=None
        )
        callbacks.on_predict_begin()
        with bars_shown(verbose):
            results = self._predict(rows.x)
        callbacks.on_predict_end()
        return results

    def require_trained(self, name: str) -> None:
        """Raise unless this one of `heads` is trained."""
        if name not in self.heads or not self.heads[name].trained:
            raise ValueError(
                f"This model has no trained {name.replace('_', ' ')}, so its answer would be "
                "random. Train it with fit, or load a checkpoint that has one."
            )

    def warn_if_untrained(self) -> None:
        """Say so if `predict` or `evaluate` would give random results."""
        if not self.heads and not self.backbone.trained:
            warn("The model was never trained, so its results are random.")
        for name, head in self.heads.items():
            if not head.built:
                self.require_trained(name)
            if not head.trained:
                warn(f"The {name.replace('_', ' ')} was never trained, so its results are random.")

    def check_exportable(self) -> None:
        """Raise if an export would be impossible, or would answer at random."""
        if self.tokenizer.extra_inputs:
            raise ValueError("This model has no export: it needs our tokenizer to run.")
        for name in self.heads:
            self.require_trained(name)
        saving.check_weights(self)

    # Training, which the trainer and the objective do

    @functools.wraps(Trainer.compile)
    def compile(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.compile(*args, **kwargs)

    @functools.wraps(Trainer.fit)
    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        return self.trainer.fit(*args, **kwargs)

    @functools.wraps(Trainer.evaluate)
    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self.trainer.evaluate(*args, **kwargs)

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        return self.objective.compute_loss(self, x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return self.objective.compute_metrics(self, x, y, y_pred, sample_weight)

    def infer_labels(self, rows: Rows) -> None:
        """`fit` shows it all the labelled rows, before any are held out."""

    def infer_options(self, rows: Rows) -> None:
        """`fit` then shows it the rows to train on."""
        if not isinstance(rows.x, dict):
            self.learn_vocabulary(strings_in(rows.x))

    def training_rows(self, rows: Rows) -> Rows:
        """Those rows, and any that the task adds."""
        return rows

    def init_head(self, training_set: Any) -> None:
        """`fit` calls this last, once the data has passed every check."""
        if self.label_set is not None:
            self.label_set.fix(self.label_set.values)

    def probe(self, training_set: Any) -> Probe | None:
        """Weights for a new `classifier`, if the data is small and the task can fit them."""
        return None

    def snapshot(self) -> Callable[[], None]:
        """A function that undoes what the model infers from data from now on."""
        return functools.partial(self._restore, self._learned(), self.tokenizer)

    # What the commands ask

    @classmethod
    def options_for(cls, file: LabelledFile) -> dict[str, Any]:
        """The options of a model that is to be trained on this file."""
        return {}

    def adapt_file(self, file: LabelledFile) -> None:
        """Bring the file's targets into the form that this model takes, or raise."""

    def example_from(self, texts: list[str]) -> Any:
        """One example, from a command's arguments."""
        if len(texts) not in self.texts_in_example:
            wanted = " or ".join(map(str, self.texts_in_example))
            raise ValueError(
                f"An example for {self.task} is {wanted} texts, not {len(texts)}. Check the quotes."
            )
        return texts[0] if len(texts) == 1 else tuple(texts)

    # Saving

    def _learned(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in self.learned_options}

    def _restore(self, learned: dict[str, Any], tokenizer: Tokenizer) -> None:
        self.tokenizer, labels = tokenizer, learned.get("labels")
        for name in learned.keys() & self.options.keys() - {"labels"}:
            setattr(self, name, learned[name])
        # With another number of labels, Keras reports that the weights do not fit.
        if labels and self.label_set is not None and len(self.labels or labels) == len(labels):
            self.label_set.fix(labels)

    def save_own_variables(self, store: Any) -> None:
        tokenizer = self.tokenizer.get_config() if self.backbone.learns_words else None
        record = [self._learned(), tokenizer, self.backbone.was_trained]
        store["learned"] = np.frombuffer(json.dumps(record).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        if "learned" in store.keys():  # noqa: SIM118
            learned, tokenizer, self.backbone.was_trained = json.loads(store["learned"].tobytes())
            tokenizer = tokenizer and Tokenizer(**tokenizer).with_max_length(self.max_length)
            self._restore(learned, tokenizer or self.tokenizer)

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
        options = format_1.task_options(cls.task) | config["options"]
        return cls(backbone, backbone.tokenizer_class(**config["tokenizer"]), **options)

    def get_compile_config(self) -> dict[str, Any]:
        # The recipe is left out: its schedule has decayed to zero, and each fit makes a new one.
        return keras.saving.serialize_keras_object(self.trainer.given)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.trainer.compile_from_config(config)

    def __dir__(self) -> list[str]:
        # Keras saves what it finds through dir(). The recipe's moments would triple the file.
        hidden = () if self.trainer.has_optimizer else ("optimizer",)
        return [name for name in super().__dir__() if name not in hidden]


def check_is_task(model: Any) -> None:
    if not isinstance(model, Task):
        raise TypeError(f"Expected a model from presets.load, not a {type(model).__name__}.")
