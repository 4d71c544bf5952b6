"""Keras's losses and metrics, fitted to logits in packed batches."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras import losses, metrics, ops

from bertzoo.backends import Tensor

# Keras's plain metrics ignore sample weights but must skip empty slots, which weigh 0.
# So a real example weighs at least this.
LEAST_WEIGHT = 1e-20

# Keras's classes share no base that tells which form of target they take.
_BINARY = (
    *(losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy, metrics.BinaryCrossentropy),
    *(metrics.AUC, metrics.BinaryAccuracy, metrics.BinaryIoU, metrics.Precision, metrics.Recall),
    *(metrics.PrecisionAtRecall, metrics.SensitivityAtSpecificity, metrics.TruePositives),
    *(metrics.RecallAtPrecision, metrics.SpecificityAtSensitivity, metrics.TrueNegatives),
    *(metrics.FalsePositives, metrics.FalseNegatives),
)
_ONE_HOT = (
    *(losses.CategoricalCrossentropy, losses.CategoricalFocalCrossentropy, losses.CategoricalHinge),
    *(metrics.CategoricalAccuracy, metrics.CategoricalCrossentropy, metrics.CategoricalHinge),
    *(metrics.TopKCategoricalAccuracy, metrics.OneHotIoU, metrics.OneHotMeanIoU),
    metrics.FBetaScore,
)
RANKING = (metrics.SparseCategoricalAccuracy, metrics.SparseTopKCategoricalAccuracy)


def takes_logits(objective: Any) -> bool | None:
    """A loss's or metric's `from_logits`, or None if it has no such setting."""
    if hasattr(objective, "get_config"):
        return objective.get_config().get("from_logits")
    setting = inspect.signature(objective).parameters.get("from_logits")
    return setting.default if setting else None


def check_loss(loss: Any) -> None:
    resolved = keras.losses.get(loss)
    name = getattr(resolved, "name", None) or getattr(resolved, "__name__", "")
    if takes_logits(resolved) is False or name == "kl_divergence":
        raise ValueError(
            f"The loss {name} expects probabilities, and this model returns logits. Leave the "
            "loss out, or pass a keras.losses object made with from_logits=True."
        )


def is_binary(metric: keras.Metric) -> bool:
    """Whether a metric wants one probability an example, as AUC and precision do."""
    return isinstance(metric, _BINARY) and metric.get_config().get("class_id") is None


def targets_for(objective: Any, y: Tensor, logits: Tensor) -> Tensor:
    """Class indices, made one-hot if a built-in loss or metric wants them so."""
    if ops.ndim(y) < ops.ndim(logits) and isinstance(objective, _ONE_HOT + _BINARY):
        return ops.one_hot(ops.cast(y, "int32"), logits.shape[-1])
    return y


class PackedMetric(keras.Metric):
    """Feeds `metric` the real examples of a batch, in the form that `adapt` gives them."""

    def __init__(
        self,
        metric: keras.Metric,
        adapt: Callable[[keras.Metric, Tensor, Tensor], tuple[Tensor, Tensor]],
        weighted: bool,
    ) -> None:
        super().__init__(name=metric.name)
        self.metric, self.adapt, self.weighted = metric, adapt, weighted
        if hasattr(metric, "_direction"):  # how EarlyStopping tells better from worse
            self._direction = metric._direction

    def update_state(self, y: Tensor, logits: Tensor, sample_weight: Tensor = None) -> None:
        if sample_weight is not None and not self.weighted:
            sample_weight = ops.cast(ops.greater(sample_weight, 0), "float32")
        self.metric.update_state(*self.adapt(self.metric, y, logits), sample_weight=sample_weight)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()
