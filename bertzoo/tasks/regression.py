"""Give a text, or a pair of texts, a number."""

from typing import Any

import keras
import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.tasks.whole_text import WholeText
from bertzoo.text.inputs import as_numbers, as_texts
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.examples import Examples
from bertzoo.training.rows import Rows


@keras.saving.register_keras_serializable("bertzoo")
class Regression(WholeText):
    """One linear output on the pooled vector, trained by squared error. Rerankers are these too."""

    task = "regression"
    main_score = "spearman"

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer, **options: Any) -> None:
        super().__init__(backbone, tokenizer, **{"both_orders": backbone.config.causal} | options)
        self.classifier = Classifier(1, backbone.config.head_dropout, name="classifier")
        self.classifier.build((None, backbone.config.hidden_size))
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Scores, (B, 1)."""
        return self.classifier(self._encode(inputs, training), training=training)

    def score(self, text: Any) -> Any:
        """A float for one text or pair, an array for many."""
        self._require_trained("classifier")
        texts, single = as_texts(text)
        results = self._predict(texts)
        return float(results[0]) if single else results

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        return self._examples_of(rows.x, as_numbers(rows.y)[:, None], rows.weights)

    def _before_training(self, examples: Examples) -> None:
        # Fine-tuning moves a weight by hundredths in all, so a new head starts on the data's scale.
        if not self.classifier.trained:
            head, narrowness = self.classifier, (768 / self.backbone.config.hidden_size) ** 0.5
            head.bias.assign(examples.targets.mean(axis=0))
            head.kernel.assign(head.kernel * float(narrowness * (examples.targets.std() or 1)))

    def _predict(self, x: Any) -> np.ndarray:
        return self._logits(self._orders(x))[:, 0]

    def _activate(self, logits: Tensor) -> Tensor:
        return logits

    def _default_loss(self) -> keras.Loss:
        return keras.losses.MeanSquaredError()

    def _default_metrics(self) -> list[keras.Metric]:
        return []

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        return scores.correlations(examples.targets[:, 0], logits[:, 0])
