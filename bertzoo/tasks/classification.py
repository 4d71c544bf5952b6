"""Give a text, or a pair of texts, one label or several."""

import itertools
import re
from typing import Any

import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.data.labelled import LabelledFile
from bertzoo.inference.labelling import as_records, best_labels, zero_shot
from bertzoo.inference.reader import Reader
from bertzoo.inference.report import Outcome, Report
from bertzoo.inference.transfer import BothOrders
from bertzoo.inference.word_weights import word_weights
from bertzoo.layers import Classifier
from bertzoo.layers.pooling import POOLINGS
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text.inputs import (
    are_pairs,
    are_soft_labels,
    as_texts,
    check_count,
    is_multi_hot,
    like_input,
    y_at,
)
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Data, Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.labels import Label, Labels, label_words
from bertzoo.training.linear_probe import Probe, class_probe, value_probe
from bertzoo.training.objectives import BinaryCrossEntropy, CrossEntropy, likeliest
from bertzoo.training.plan import FEW_FOR_A_LABEL
from bertzoo.training.rows import Rows, read_rows

_YES = 6  # the logit that a new multi-label head gives a label that applies
# From few examples a label is learnt too narrowly. Training asks this much more of its logit.
_MARGIN = 1


@register_task
class Classification(FineTuning):
    """A linear layer on the pooled vector.

    Args:
        multi_label: Whether each label is its own yes or no.
        both_orders: Read a pair as (a, b) and as (b, a), and add the two vectors.
        takes_pairs: Whether the examples are pairs, or None if only some are. `fit` sets it.
        pooling: "pooler" is BERT's. "mean", "cls", "max" or "last" give the head a sentence
            embedder's unit vector. By default the first `fit` chooses.
        truncate: Read only the first `max_length` tokens of a text, not all of its windows.
    """

    task = "classification"
    calibrates = True
    word_weights = word_weights

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        multi_label: bool = False,
        labels: list[Label] | None = None,
        both_orders: bool = False,
        takes_pairs: bool | None = None,
        pooling: str | None = None,
        truncate: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.multi_label, self.both_orders, self.takes_pairs = multi_label, both_orders, takes_pairs
        if both_orders:
            self.readout, self.input_axes = BothOrders(self), ("batch", 2, "length")
        self.pooling, self.truncate, self.reader = pooling, truncate, Reader(self)
        self.classifier = Classifier(0, backbone.config.head_dropout, name="classifier")
        self.label_set = Labels(self.classifier, backbone.config.hidden_size, labels)
        self.objective = BinaryCrossEntropy() if multi_label else CrossEntropy()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, (B, labels)."""
        self.label_set.require_known()
        logits = self.reader(inputs, training)
        has_margin = training and self.multi_label and self.pooling in POOLINGS
        return logits - _MARGIN if has_margin else logits

    def takes_best_window(self, is_pair: Any) -> Any:
        """Whether a long text's logits are its windows' largest, and not their mean."""
        return self.multi_label

    def classify(self, text: Any, top_k: int | None = None) -> Any:
        """The likeliest label and its probability; if multi-label, all over 0.5, best first.

        With `top_k`, a list of that many.
        """
        self.require_trained("classifier")
        if top_k is not None:
            check_count("top_k", top_k)
        texts, single = as_texts(text)
        labels, probabilities = self.label_set.values, self._predict(texts)
        if top_k or not self.multi_label:
            return like_input(best_labels(probabilities, labels, top_k), single)
        most = int((probabilities > 0.5).sum(1).max(initial=1))
        found = best_labels(probabilities, labels, most)
        return like_input([[it for it in each if it.score > 0.5] for each in found], single)

    def zero_shot(
        self, text: Any, labels: Any, template: str | None = None, top_k: int | None = None
    ) -> Any:
        """For an NLI model: the label that the text best entails, as "This example is {}."."""
        self.require_trained("classifier")
        entails = [str(label).lower().startswith("entail") for label in self.label_set.values]
        if not any(entails):
            raise ValueError(
                f"Zero-shot needs an embedder, or an NLI model with the label entailment, such as "
                f"nli-MiniLM2-L6-H768. This model's labels are {self.label_set}."
            )

        def entailment(texts: list[str], hypotheses: list[str]) -> np.ndarray:
            pairs = self.reader.windows(list(itertools.product(texts, hypotheses)))
            return self.reader.logits(pairs)[:, entails.index(True)].reshape(len(texts), -1)

        template = "This example is {}." if template is None else template
        return zero_shot(entailment, text, labels, template, top_k, reads_pairs=True)

    def report(self, x: Any, y: Any) -> Report:
        """Each label's precision, recall, F1 and count, and the mistakes."""
        self.require_trained("classifier")
        rows, labels = read_rows(x, y), self.label_set.values
        windows, targets, _ = self.data.test_set(Data(rows.x, rows.y or None)).reference
        texts = rows.x if isinstance(rows.x, list) else self.tokenizer.decode(rows.x["token_ids"])
        odds = self.objective.predictions(self.reader.logits(windows))
        if not self.multi_label:
            targets = likeliest(targets)
            answers = enumerate(zip(texts, targets, best_labels(odds, labels, None), strict=True))
            outcomes = [Outcome(at, text, labels[it], *found) for at, (text, it, found) in answers]
            return Report.of(outcomes, labels)
        outcomes = []
        for at, column in np.argwhere((targets > 0.5) | (odds > 0.5)).tolist():
            label, chance = labels[column], float(odds[at, column])
            answer = (label, chance) if chance > 0.5 else (None, 1 - chance)
            outcomes.append(
                Outcome(at, texts[at], label if targets[at, column] > 0.5 else None, *answer)
            )
        return Report.of(outcomes, labels)

    def _predict(self, x: Any) -> np.ndarray:
        return self.objective.predictions(self.reader.read(x))

    # Training

    def infer_labels(self, rows: Rows) -> None:
        is_table = are_soft_labels(rows.y) or (self.multi_label and is_multi_hot(rows.y))
        self.label_set.infer([range(len(rows.y[0]))] if is_table else self._label_lists(rows.y))

    def infer_options(self, rows: Rows) -> None:
        super().infer_options(rows)
        self.takes_pairs = are_pairs(rows.x)
        self.choose_pooling(rows)

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded. A target is a label's index, or else a row of them."""
        labels, is_soft = self.label_set, are_soft_labels(rows.y)
        if self.multi_label or is_soft:  # an example takes the mean of its labels' weights
            targets = self._soft_labels(rows.y) if is_soft else self._multi_hot(rows.y)
            by_label, counts = labels.weights(class_weight, targets.sum(0)), targets.sum(1)
            weights = np.where(counts, targets @ by_label / np.maximum(counts, 1), 1)
        elif len(labels) < 2:
            raise ValueError(f"Classification needs two labels or more, not only {labels}.")
        else:
            targets, weights = labels.targets(self._label_lists(rows.y), class_weight)
        return self.reader.examples(rows.x, targets, rows.weights * weights)

    def training_rows(self, rows: Rows) -> Rows:
        """To an embedder with few examples, a label's name is one more, unless it is a number."""
        labels, self.named = self.label_set.values, 0
        names = list(map(label_words, labels))
        are_words = len({re.sub(r"[\W\d]", "", name) for name in names}) == len(names)
        is_few = self.takes_pairs is False and len(rows.y) < FEW_FOR_A_LABEL * len(labels)
        is_wanted = self.pooling in POOLINGS and are_words and is_few
        if not is_wanted or is_multi_hot(rows.y) or are_soft_labels(rows.y):
            return rows
        self.named, weights = len(names), np.full(len(names), rows.weights.mean())
        return rows._replace(
            x=rows.x + names,
            y=rows.y + [[label] for label in labels],
            weights=np.append(rows.weights, weights),
        )

    def probe(self, examples: Examples) -> Probe | None:
        if (found := self.probe_vectors(examples)) is None:
            return None
        vectors, targets, weights = found
        if self.multi_label:
            return value_probe(vectors, _YES * (2 * targets - 1))
        if targets.ndim == 2:  # soft labels, whose logarithms are the logits to give
            return value_probe(vectors, np.log(targets.clip(np.exp(-_YES))))
        return class_probe(vectors, targets, weights, len(self.label_set), self.named)

    def _label_lists(self, y: list[Any]) -> list[Any]:
        wanted = "a list of labels" if self.multi_label else "one label, unless multi_label=True"
        for position, labels in enumerate(y):
            is_many = isinstance(labels, list | tuple | set | np.ndarray)
            if is_many != self.multi_label and not (isinstance(labels, list) and len(labels) == 1):
                raise TypeError(f"{y_at(position)} is {labels!r}, but must be {wanted}.")
        return [each if self.multi_label or isinstance(each, list) else [each] for each in y]

    def _soft_labels(self, y: list[Any]) -> np.ndarray:
        for position, row in enumerate(map(np.asarray, y)):
            fits = row.shape == (len(self.label_set),) and ((row >= 0) & (row <= 1)).all()
            if not (fits and (self.multi_label or abs(row.sum() - 1) < 0.02)):
                raise ValueError(
                    f"{y_at(position)} must hold a probability for each of {self.label_set}"
                    + ("." if self.multi_label else ", and they must add up to 1.")
                )
        return np.array(y, np.float32)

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
        return self.reader.test(examples)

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

    def records(self, x: list[Any], top_k: int | None = None) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        return as_records(self.classify(x, top_k))
