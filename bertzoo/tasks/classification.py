"""Give a text, or a pair of texts, one label or several."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.tasks.labelled import Labelled
from bertzoo.tasks.labels import Label
from bertzoo.tasks.supervised import softmax
from bertzoo.tasks.whole_text import WholeText
from bertzoo.text.inputs import as_texts, is_multi_hot, like_input
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.examples import Examples
from bertzoo.training.rows import Rows


class Labelling(NamedTuple):
    label: Label
    score: float


@keras.saving.register_keras_serializable("bertzoo")
class Classification(Labelled, WholeText):
    """A linear layer on the pooled vector. With `multi_label`, each label is its own yes or no."""

    task = "classification"

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        multi_label: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.multi_label = multi_label

    @property
    def main_score(self) -> str:
        """The metric that says which epoch was best."""
        return "f1" if self.multi_label else "accuracy"

    def classify(self, text: Any) -> Any:
        """The likeliest label and its probability; if multi-label, all over 0.5, best first."""
        self._require_trained("classifier")
        texts, single = as_texts(text)
        labels, results = self._labels.values, []
        for row in self._predict(texts):
            chosen = np.flatnonzero(row > 0.5) if self.multi_label else [row.argmax()]
            found = [Labelling(labels[at], float(row[at])) for at in chosen]
            results.append(
                sorted(found, key=lambda each: -each.score) if self.multi_label else found[0]
            )
        return like_input(results, single)

    def _meet(self, rows: Rows) -> None:
        if self.multi_label and is_multi_hot(rows.y):
            self._meet_labels([range(len(rows.y[0]))])
        else:
            self._meet_labels(self._label_lists(rows.y))

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        labels = self._labels
        if self.multi_label:
            targets = self._multi_hot(rows.y)
            # An example with several labels takes the mean of their weights.
            by_label, counts = (
                labels.weights(class_weight, targets.sum(axis=0)),
                targets.sum(axis=1),
            )
            weights = np.where(counts, targets @ by_label / np.maximum(counts, 1), 1)
        else:
            if len(labels) < 2:
                raise ValueError(f"Classification needs two labels or more, not only {labels}.")
            targets = labels.indices(self._label_lists(rows.y))
            weights = labels.weights(class_weight, np.bincount(targets, minlength=len(labels)))[
                targets
            ]
        return self._examples_of(rows.x, targets, rows.weights * weights)

    def _label_lists(self, y: list[Any]) -> list[Any]:
        for position, labels in enumerate(y):
            if isinstance(labels, list | tuple | set | np.ndarray) != self.multi_label and not (
                isinstance(labels, list) and len(labels) == 1
            ):
                wanted = (
                    "a list of labels" if self.multi_label else "one label, unless multi_label=True"
                )
                raise TypeError(f"y at position {position} is {labels!r}, but must be {wanted}.")
        return [
            labels if self.multi_label or isinstance(labels, list) else [labels] for labels in y
        ]

    def _multi_hot(self, y: list[Any]) -> np.ndarray:
        if is_multi_hot(y) and (width := len(y[0])) == len(self._labels):
            return np.array(y, np.float32)
        if is_multi_hot(y) and width > 2:
            raise ValueError(f"y has {width} columns of 0 and 1, for {len(self._labels)} labels.")
        lists = self._label_lists(y)
        targets = np.zeros((len(y), len(self._labels)), np.float32)
        targets[
            np.repeat(np.arange(len(y)), list(map(len, lists))), self._labels.indices(lists)
        ] = 1
        return targets

    def _predict(self, x: Any) -> np.ndarray:
        logits = self._logits(self._orders(x))
        return np.exp(-np.logaddexp(0, -logits)) if self.multi_label else softmax(logits)

    def _activate(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits) if self.multi_label else ops.softmax(logits)

    def _default_loss(self) -> keras.Loss:
        if self.multi_label:
            return keras.losses.BinaryCrossentropy(from_logits=True)
        return super()._default_loss()

    def _default_metrics(self) -> list[keras.Metric]:
        if self.multi_label:
            return [keras.metrics.MeanMetricWrapper(_all_labels_right, name="accuracy")]
        return super()._default_metrics()

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        if self.multi_label:
            return scores.multi_label_scores(examples.targets > 0, logits > 0)
        return scores.class_scores(examples.targets, logits.argmax(axis=1), len(self._labels))


def _all_labels_right(y: Tensor, probabilities: Tensor) -> Tensor:
    return ops.cast(ops.all(ops.equal(y > 0.5, probabilities > 0.5), axis=-1), "float32")
