"""Give a text, or a pair of texts, one label or several."""

from typing import Any, NamedTuple

import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.data.labelled import LabelledFile
from bertzoo.inference import inspection
from bertzoo.inference.transfer import BothOrders
from bertzoo.layers import Classifier
from bertzoo.tasks.task import FineTuning, register_task
from bertzoo.text.inputs import are_pairs, as_texts, is_multi_hot, like_input, y_at
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.labels import Label, Labels
from bertzoo.training.objectives import BinaryCrossEntropy, CrossEntropy
from bertzoo.training.rows import Rows


class Labelling(NamedTuple):
    label: Label
    score: float


@register_task
class Classification(FineTuning):
    """A linear layer on the pooled vector.

    Args:
        multi_label: Whether each label is its own yes or no.
        both_orders: Read a pair as (a, b) and as (b, a), and add the two vectors.
        takes_pairs: Whether the examples are pairs, or None if only some are. `fit` sets it.
    """

    task = "classification"
    word_weights = inspection.word_weights

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        multi_label: bool = False,
        labels: list[Label] | None = None,
        both_orders: bool = False,
        takes_pairs: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.multi_label, self.both_orders, self.takes_pairs = multi_label, both_orders, takes_pairs
        if both_orders:
            self.readout, self.input_axes = BothOrders(self), ("batch", 2, "length")
        self.classifier = Classifier(0, backbone.config.head_dropout, name="classifier")
        self.label_set = Labels(self.classifier, backbone.config.hidden_size, labels)
        self.objective = BinaryCrossEntropy() if multi_label else CrossEntropy()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, (B, labels)."""
        self.label_set.require_known()
        return self.classifier(self.readout(inputs, training), training=training)

    def classify(self, text: Any) -> Any:
        """The likeliest label and its probability; if multi-label, all over 0.5, best first."""
        self.require_trained("classifier")
        texts, single = as_texts(text)
        labels, results = self.label_set.values, []
        for row in self._predict(texts):
            chosen = np.flatnonzero(row > 0.5) if self.multi_label else [row.argmax()]
            found = [Labelling(labels[at], float(row[at])) for at in chosen]
            results.append(
                sorted(found, key=lambda each: -each.score) if self.multi_label else found[0]
            )
        return like_input(results, single)

    def _predict(self, x: Any) -> np.ndarray:
        return self.objective.predictions(self.readout.logits(self.readout.sequences(x)))

    # Training

    def infer_labels(self, rows: Rows) -> None:
        is_table = self.multi_label and is_multi_hot(rows.y)
        self.label_set.infer([range(len(rows.y[0]))] if is_table else self._label_lists(rows.y))

    def infer_options(self, rows: Rows) -> None:
        super().infer_options(rows)
        self.takes_pairs = are_pairs(rows.x)

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded. A target is a label's index, or else multi-hot."""
        labels = self.label_set
        if self.multi_label:  # an example with several labels takes the mean of their weights
            targets = self._multi_hot(rows.y)
            by_label, counts = labels.weights(class_weight, targets.sum(0)), targets.sum(1)
            weights = np.where(counts, targets @ by_label / np.maximum(counts, 1), 1)
        elif len(labels) < 2:
            raise ValueError(f"Classification needs two labels or more, not only {labels}.")
        else:
            targets, weights = labels.targets(self._label_lists(rows.y), class_weight)
        sequences = self.readout.sequences(rows.x)
        return Examples(sequences, targets, rows.weights * weights, group=self.readout.group)

    def _label_lists(self, y: list[Any]) -> list[Any]:
        wanted = "a list of labels" if self.multi_label else "one label, unless multi_label=True"
        for position, labels in enumerate(y):
            is_many = isinstance(labels, list | tuple | set | np.ndarray)
            if is_many != self.multi_label and not (isinstance(labels, list) and len(labels) == 1):
                raise TypeError(f"{y_at(position)} is {labels!r}, but must be {wanted}.")
        return [each if self.multi_label or isinstance(each, list) else [each] for each in y]

    def _multi_hot(self, y: list[Any]) -> np.ndarray:
        count = len(self.label_set)
        if is_multi_hot(y) and (width := len(y[0])) == count:
            return np.array(y, np.float32)
        if is_multi_hot(y) and width > 2:
            raise ValueError(f"y has {width} columns of 0 and 1, for {count} labels.")
        lists, targets = self._label_lists(y), np.zeros((len(y), count), np.float32)
        targets[np.arange(len(y)).repeat(list(map(len, lists))), self.label_set.indices(lists)] = 1
        return targets

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        targets, logits = examples.targets, self.readout.logits(examples.sequences)
        return [(targets, logits, examples.weights)], self.objective.scores(targets, logits)

    # For the commands

    @classmethod
    def options_for(cls, file: LabelledFile) -> dict[str, Any]:
        # Annotation tools write a single label as a list too.
        is_asked_for = file.layout.multi_label or file.layout.empty_labels or file.reader.label[1:]
        has_several = any(isinstance(row, list) and len(row) > 1 for row in file.y)
        return {"labels": file.labels(), "multi_label": bool(is_asked_for) or has_several}

    def adapt_file(self, file: LabelledFile) -> None:
        if not self.multi_label:
            file.require_a_label()
        elif not isinstance(file.y[0], list):
            if not set(file.y) <= set(self.label_set.values):
                raise ValueError(
                    "This model is multi-label. Name the labels' separator with --multi-label."
                )
            file.y = [[label] for label in file.y]

    def records(self, x: list[Any]) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        if self.multi_label:
            return [{"labels": [it._asdict() for it in found]} for found in self.classify(x)]
        return [found._asdict() for found in self.classify(x)]
