"""The user's own losses and metrics, fitted to logits in packed batches."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor, backend

# Keras's plain metrics ignore sample weights but must skip empty slots, which weigh 0.
# So a real example weighs at least this.
LEAST_WEIGHT = 1e-20

# Keras's classes share no base that tells which form of target they take, but their names do.
_BINARY = re.compile("AUC|Binary|Precision|Recall|Sensitivity|Specificity|(True|False)(Pos|Neg)")
_ONE_HOT = re.compile("Categorical|TopKCategorical|OneHot|F1Score|FBetaScore")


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


class TokenCrossEntropy(keras.Loss):
    """Sparse cross-entropy on logits, for as many classes as a vocabulary has."""

    def call(self, y: Tensor, logits: Tensor) -> Tensor:
        return backend().cross_entropy(logits, y)


class Perplexity(keras.metrics.Mean):
    """From losses in nats a token."""

    def __init__(self, name: str = "perplexity", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def result(self) -> Tensor:
        return ops.exp(super().result())


def tracked_mean(
    loss: Callable[[Tensor, Tensor, Tensor], Tensor],
    tracker: keras.metrics.Mean,
    y: Tensor,
    logits: Tensor,
    weights: Tensor,
    training: bool,
) -> Tensor:
    """A Keras loss as the mean over all replicas' targets, and not its array. `tracker` logs it."""
    weights = ops.ones_like(y, "float32") if weights is None else weights
    count = backend().mean_over_replicas(ops.sum(weights)) if training else ops.sum(weights)
    mean = loss(
        y, logits, weights * ops.divide_no_nan(ops.cast(ops.size(weights), "float32"), count)
    )
    tracker.update_state(mean * backend().loss_divisor(), sample_weight=count)
    return mean


def is_binary(metric: keras.Metric) -> bool:
    """Whether a metric wants one probability an example: AUC, precision and their kin."""
    return (
        bool(_BINARY.match(type(metric).__name__)) and metric.get_config().get("class_id") is None
    )


def targets_for(objective: Any, y: Tensor, logits: Tensor) -> Tensor:
    """Class indices, made one-hot if a built-in loss or metric wants them so."""
    name = type(objective).__name__
    if ops.ndim(y) < ops.ndim(logits) and (_ONE_HOT.match(name) or _BINARY.match(name)):
        return ops.one_hot(ops.cast(y, "int32"), logits.shape[-1])
    return y


def as_metric(metric: Any) -> keras.Metric:
    resolved = keras.metrics.get(metric)
    if isinstance(resolved, keras.Metric):
        return resolved
    return keras.metrics.MeanMetricWrapper(resolved, name=resolved.__name__)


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
