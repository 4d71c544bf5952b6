"""Tasks that learn from labelled examples."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import LayerMix
from bertzoo.layers.pooling import pool
from bertzoo.notices import bars_shown
from bertzoo.tasks.trainable import Data, Trainable
from bertzoo.text.inputs import strings_in
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import objectives
from bertzoo.training.batches import Batching
from bertzoo.training.examples import ExampleBatches, Examples
from bertzoo.training.rows import Rows, first_steps, hold_out, read_rows, read_validation_rows

IMPOSSIBLE = -1e9  # the float32 logit of a choice that does not exist


class Supervised(Trainable):
    """A subclass gives its `call` and the methods under "What a task defines".

    For the feature-based approach, `freeze` leaves the backbone as it is, and `layer_mix` gives the
    head a learned mix of all its layers in place of the last. A decoder also goes on learning
    to predict each next token: `lm_weight` times that loss is added, by default 0.5. `columns` are
    those of the file that `bertzoo train` read, by which the other commands read theirs.
    """

    main_score: Any  # the name of the metric that says which epoch was best
    frames_text = True
    pools: ClassVar[bool] = True  # whether the head reads one vector a text, or one a token

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        freeze: bool = False,
        layer_mix: bool = False,
        lm_weight: float | None = None,
        columns: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(backbone, tokenizer)
        if lm_weight and not (backbone.config.causal and lm_weight > 0):
            raise ValueError("`lm_weight` must be 0 or more, and needs a decoder, such as GPT-1.")
        self.layer_mix, self.columns = layer_mix, columns
        self.lm_weight = 0.5 * backbone.config.causal if lm_weight is None else lm_weight
        if freeze:
            backbone.trainable = False
        if layer_mix:
            self.mix = LayerMix(backbone.config.num_layers + 1, dtype="float32", name="mix")
            self.mix.build(None)

    @classmethod
    def uses_pooler(cls, options: dict[str, Any]) -> bool:
        return cls.pools and not options.get("layer_mix")

    @property
    def takes_targets(self) -> bool:
        """Whether `fit` needs a `y`."""
        return True

    @property
    def freeze(self) -> bool:
        """Whether training leaves the backbone as it is."""
        return not self.backbone.trainable

    def check(self, x: Any, y: Any) -> None:
        """Raise what `fit` would raise about these examples, without training."""
        rows = self._labelled(read_rows(x, y))
        self._meet(rows)
        tokenizer, learned = self.tokenizer, self._learned()
        try:
            self._meet_words(rows)
            self._examples(rows)
        finally:
            self.tokenizer = tokenizer  # a vocabulary is to come from the data of `fit`
            self._adopt(learned)

    # What a task defines

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """Check and encode labelled rows."""
        raise NotImplementedError

    def _logits(self, sequences: Sequences) -> np.ndarray:
        raise NotImplementedError

    def _predict(self, x: Any) -> Any:
        """What `predict` returns for a list of examples or for padded arrays."""
        raise NotImplementedError

    def _loss_inputs(self, examples: Examples, logits: np.ndarray) -> tuple[np.ndarray, ...]:
        """The whole set's targets, logits and weights, in the form that the loss takes."""
        return examples.targets, logits, examples.weights

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        """The metrics that need the whole set."""
        raise NotImplementedError

    @property
    def _kind_of_data(self) -> str:
        """The task whose examples these look like."""
        return self.task

    def _meet(self, rows: Rows) -> None:
        """See the rows of a `fit` before they are encoded."""

    def _meet_words(self, rows: Rows) -> None:
        if not isinstance(rows.x, dict):
            self.learn_vocabulary(strings_in(rows.x))

    # What `Trainable` asks for

    def _split(
        self, data: Data, validation: Data, share: float, class_weight: Any
    ) -> tuple[Examples, Examples | None, int]:
        rows = self._labelled(read_rows(data.x, data.y, data.sample_weight, data.steps))
        rows, self.columns = rows._replace(for_format_1=data.holdout_seed is None), None
        batch_size = (rows.batch_size or 32) if data.batch_size is None else data.batch_size
        self._meet(rows)
        is_x_alone = isinstance(validation.x, list) and not self.takes_targets
        given = (validation.x,) if is_x_alone else validation.x
        held_out = None if given is None else read_validation_rows(given, validation.steps)
        if given is None and share:
            rows, held_out = hold_out(rows, self._kind_of_data, share, data.holdout_seed or 0)
        self._meet_words(rows)
        examples = self._examples(rows, class_weight)
        if held_out is None:
            return examples, None, batch_size
        held_out = first_steps(held_out, validation.steps, validation.batch_size or batch_size)
        held_out = self._labelled(held_out)._replace(for_format_1=rows.for_format_1)
        return examples, self._examples(held_out), batch_size

    def _batches(self, training_set: Examples, batching: Batching) -> ExampleBatches:
        next_tokens = bool(self.lm_weight) and not self.freeze
        return ExampleBatches(training_set, batching, next_tokens, self.backbone.column_cost)

    def _test_set(self, data: Data) -> Examples:
        rows = read_rows(data.x, data.y, data.sample_weight, data.steps)
        return self._examples(self._labelled(first_steps(rows, data.steps, data.batch_size or 32)))

    def _test(self, test_set: Examples) -> tuple[dict[str, Any], dict[str, float]]:
        logits = self._logits(test_set.sequences)
        logs = self._compiled_logs([self._loss_inputs(test_set, logits)])
        return logs, self._scores(test_set, logits)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """One row an example: probabilities in the order of `labels`, or else the task's scores."""
        self._warn_if_untrained()
        rows = first_steps(read_rows(x, most_batches=steps), steps, batch_size or 32)
        callbacks = keras.callbacks.CallbackList(
            callbacks, model=self, verbose=verbose, epochs=1, steps=None
        )
        callbacks.on_predict_begin()
        with bars_shown(verbose):
            results = self._predict(rows.x)
        callbacks.on_predict_end()
        return results

    def _labelled(self, rows: Rows) -> Rows:
        if not len(rows.weights):
            raise ValueError("There are no examples: x is empty.")
        if self.takes_targets and not rows.y:
            raise ValueError(
                "The targets are missing: pass y, with one for each example, or a dataset."
            )
        if rows.y and not self.takes_targets:
            raise ValueError("This objective takes no y: the order of an example's texts says it.")
        return rows._replace(weights=np.maximum(rows.weights, objectives.LEAST_WEIGHT))

    def _encode(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """What the head reads: a vector for each text if the task `pools`, else for each token."""
        if len(inputs["token_ids"].shape) == 3:  # padded arrays of several texts an example
            return for_each_text(lambda texts: Supervised._encode(self, texts, training), inputs)
        inputs = dict(inputs)
        next_token_weights = inputs.pop("next_token_weights", None)
        # A frozen backbone has nothing to regularise, so it runs without dropout.
        training = training and self.backbone.trainable
        if self.pools and not self.layer_mix and next_token_weights is None:
            return self.backbone.summarize(inputs, training)
        outputs = self.backbone(inputs, training=training, hidden_states=self.layer_mix)
        x = outputs["sequence_output"]
        if next_token_weights is not None:
            following = ops.roll(inputs["token_ids"], -1, axis=1)
            losses = objectives.TokenCrossEntropy().call(
                following, self.backbone.embeddings.score(x)
            )
            self.add_loss(self.lm_weight * ops.mean(losses * next_token_weights))
        if self.layer_mix:
            # In the lower layers [CLS] has hardly seen the text yet, so a mix is pooled by mean.
            mixed = self.mix(outputs["hidden_states"])
            return pool(mixed, inputs, "mean") if self.pools else mixed
        return pool(x, inputs, "last") if self.pools else x


def for_each_text(to_vectors: Callable[[Any], Tensor], inputs: dict[str, Tensor]) -> Tensor:
    """Apply a function of padded arrays (B, L) to arrays (B, texts, L)."""
    texts = ops.shape(inputs["token_ids"])[1]
    vectors = to_vectors(
        {name: ops.reshape(array, (-1, *ops.shape(array)[2:])) for name, array in inputs.items()}
    )
    return ops.reshape(vectors, (-1, texts, vectors.shape[-1]))


def softmax(logits: np.ndarray) -> np.ndarray:
    """On the host, where a new shape is not a new compilation."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
