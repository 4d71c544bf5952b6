"""Give a text, or a pair of texts, a number."""

from typing import Any

import keras
import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.notices import did_you_mean, warn
from bertzoo.tasks.embedding import prefixed
from bertzoo.tasks.whole_text import WholeText
from bertzoo.text.inputs import as_numbers, as_texts
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.examples import Examples
from bertzoo.training.objectives import takes_logits
from bertzoo.training.rows import Rows

_RANGES = {"linear": (-np.inf, np.inf), "sigmoid": (0, 1), "tanh": (-1, 1)}


@keras.saving.register_keras_serializable("bertzoo")
class Regression(WholeText):
    """One linear output on the pooled vector, trained by squared error. Rerankers are these too.

    Args:
        score_activation: "linear", "sigmoid" or "tanh". A direct call returns the logit before it.
        prompts: Texts to put before an input, by name, as a cross-encoder records them.
        default_prompt: The name of the one that is used.
    """

    task = "regression"
    main_score = "spearman"

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        score_activation: str = "linear",
        prompts: dict[str, str] | None = None,
        default_prompt: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **{"both_orders": backbone.config.causal} | options)
        if score_activation not in _RANGES:
            hint = did_you_mean(str(score_activation), _RANGES)
            raise ValueError(f"There is no score_activation {score_activation!r}. {hint}")
        self.score_activation = score_activation
        self.prompts, self.default_prompt = dict(prompts or {}), default_prompt
        if default_prompt is not None and default_prompt not in self.prompts:
            raise ValueError(f"This model has no prompt named {default_prompt!r}.")
        self.classifier = Classifier(1, backbone.config.head_dropout, name="classifier")
        self.classifier.build((None, backbone.config.hidden_size))
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, (B, 1)."""
        return self.classifier(self._encode(inputs, training), training=training)

    def score(self, text: Any) -> Any:
        """A float for one text or pair, an array for many."""
        self._require_trained("classifier")
        texts, single = as_texts(text)
        results = self._predict(texts)
        return float(results[0]) if single else results

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None, training: bool = True
    ) -> Tensor:
        if self.score_activation != "linear" and not takes_logits(keras.losses.get(self.loss)):
            y_pred = self._activate(y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def _orders(self, x: Any) -> Sequences:
        if self.default_prompt is not None and not isinstance(x, dict):
            x = prefixed(self.prompts[self.default_prompt], as_texts(x)[0])
        return super()._orders(x)

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        return self._examples_of(rows.x, as_numbers(rows.y)[:, None], rows.weights)

    def _before_training(self, examples: Examples) -> None:
        low, high = _RANGES[self.score_activation]
        if examples.targets.min() < low or examples.targets.max() > high:
            warn(f"The targets are outside the range of {self.score_activation}, so it is removed.")
            self.score_activation = "linear"
        # Fine-tuning moves a weight by hundredths in all, so a new head starts on the data's scale.
        if not self.classifier.trained and self.score_activation == "linear":
            head, narrowness = self.classifier, (768 / self.backbone.config.hidden_size) ** 0.5
            head.bias.assign(examples.targets.mean(axis=0))
            head.kernel.assign(head.kernel * float(narrowness * (examples.targets.std() or 1)))

    def _predict(self, x: Any) -> np.ndarray:
        return self._activated(self._logits(self._orders(x)))

    def _activated(self, logits: np.ndarray) -> np.ndarray:
        """On the host, where a new shape is not a new compilation."""
        if self.score_activation == "sigmoid":
            return np.exp(-np.logaddexp(0, -logits[:, 0]))
        return np.tanh(logits[:, 0]) if self.score_activation == "tanh" else logits[:, 0]

    def _activate(self, logits: Tensor) -> Tensor:
        return keras.activations.get(self.score_activation)(logits)

    def _default_loss(self) -> keras.Loss:
        return keras.losses.MeanSquaredError()

    def _default_metrics(self) -> list[keras.Metric]:
        return []

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        return scores.correlations(examples.targets[:, 0], self._activated(logits))
