"""What classification and tagging share: labels, which may come with the first `fit`."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.tasks.labels import Label, Labels
from bertzoo.tasks.supervised import Supervised
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import objectives
from bertzoo.training.examples import Examples


class Labelled(Supervised):
    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        labels: list[Label] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.classifier = Classifier(0, backbone.config.head_dropout, name="classifier")
        if labels is not None:
            self._take_labels(labels)
        self.build()

    @property
    def labels(self) -> list[Label] | None:
        """The label of each column of `predict`."""
        return list(self._labels.values) if self.classifier.built else None

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, with the labels along the last axis."""
        if not self.classifier.built:
            raise ValueError("The labels are not known yet. Load the model with `labels=`.")
        return self.classifier(self._encode(inputs, training), training=training)

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None, training: bool = True
    ) -> Tensor:
        y = objectives.targets_for(self.loss, y, y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def _meet_labels(self, rows: Iterable[Iterable[Any]]) -> None:
        if not self.classifier.built:
            self._labels = Labels.found_in(rows)

    def _before_training(self, examples: Examples) -> None:
        self._take_labels(self._labels.values)

    def _take_labels(self, labels: list[Label]) -> None:
        self._labels = Labels(labels)
        if not self.classifier.built:
            self.classifier.units = len(self._labels)
            self.classifier.build((None, self.backbone.config.hidden_size))

    def _metric_inputs(self, metric: keras.Metric, y: Tensor, logits: Tensor) -> tuple[Any, Any]:
        if (
            len(self._labels) == 2
            and ops.ndim(y) < ops.ndim(logits)
            and objectives.is_binary(metric)
        ):
            margin = logits[..., 1] - logits[..., 0]
            return y, margin if objectives.takes_logits(metric) else ops.sigmoid(margin)
        return super()._metric_inputs(metric, objectives.targets_for(metric, y, logits), logits)
