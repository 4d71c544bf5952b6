"""What a task is trained toward: its loss, the activation of its logits, and its metrics."""

from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.training import scores
from bertzoo.training.keras_metrics import RANKING, is_binary, takes_logits, targets_for

IMPOSSIBLE = -1e9  # the float32 logit of a choice that does not exist


class Objective:
    """Regression by squared error, after an `activation`. The other objectives override it."""

    main_score = "spearman"  # the metric that says which epoch was best
    activation = "linear"

    def loss(self) -> keras.Loss:
        if (
            self.activation == "sigmoid"
        ):  # a squared error's gradient vanishes where it is most wrong
            return keras.losses.BinaryCrossentropy(from_logits=True)
        return keras.losses.MeanSquaredError()

    def metrics(self) -> list[keras.Metric]:
        """Those that can be averaged step by step, and so are logged during training."""
        return []

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """The activation in NumPy, where a new shape is not a new compilation."""
        if self.activation == "softmax":
            odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
            return odds / odds.sum(axis=-1, keepdims=True)
        if self.activation == "sigmoid":
            return np.exp(-np.logaddexp(0, -logits))
        return np.tanh(logits) if self.activation == "tanh" else logits

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        """The metrics that need a whole data set."""
        return scores.correlations(targets[:, 0], self.predictions(logits)[:, 0])

    def mean_loss(self, over_batches: float) -> float:
        """The loss that `evaluate` reports."""
        return over_batches

    def compute_loss(self, model: keras.Model, x: Any, y: Any, logits: Any, *rest: Any) -> Tensor:
        """The compiled loss. `rest` are Keras's `sample_weight` and `training`."""
        if self.activation != "linear" and not takes_logits(keras.losses.get(model.loss)):
            logits = keras.activations.get(self.activation)(logits)
        return keras.Model.compute_loss(model, x, y, logits, *rest)

    def compute_metrics(self, model: keras.Model, x: Any, y: Any, logits: Any, weights: Any) -> Any:
        return keras.Model.compute_metrics(model, x, y, logits, weights)

    def metric(self, given: Any) -> keras.Metric:
        """A metric that `compile` was given, as an object. "accuracy" depends on the objective."""
        for own in self.metrics():
            if given == own.name or (given, own.name) == ("acc", "accuracy"):
                own.name = given
                return own
        if isinstance(metric := keras.metrics.get(given), keras.Metric):
            return metric
        return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)

    def metric_inputs(self, metric: keras.Metric, y: Tensor, logits: Tensor) -> tuple[Any, Any]:
        """The targets and predictions in the form that this metric takes."""
        return y, logits if takes_logits(metric) else keras.activations.get(self.activation)(logits)


class CrossEntropy(Objective):
    """Choosing one of several classes."""

    main_score = "accuracy"
    activation = "softmax"

    def loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def metrics(self) -> list[keras.Metric]:
        return [keras.metrics.SparseCategoricalAccuracy(name="accuracy")]

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        return scores.class_scores(likeliest(targets), logits.argmax(axis=1), logits.shape[1])

    def compute_loss(self, model: keras.Model, x: Any, y: Any, logits: Any, *rest: Any) -> Tensor:
        if _are_soft(y, logits):  # each class is an example, which weighs its probability
            (weights, *others), count = rest, logits.shape[-1]
            weights = 1 if weights is None else ops.cast(weights[..., None], y.dtype)
            rest = (y * count * weights, *others)
            y = ops.zeros_like(y, "int32") + ops.arange(count, dtype="int32")
            logits = ops.repeat(logits[..., None, :], count, axis=-2)
        return keras.Model.compute_loss(model, x, targets_for(model.loss, y, logits), logits, *rest)

    def metric_inputs(self, metric: keras.Metric, y: Tensor, logits: Tensor) -> tuple[Any, Any]:
        y = ops.argmax(y, axis=-1) if _are_soft(y, logits) else y
        if isinstance(metric, RANKING):  # a softmax over a vocabulary is slow, and changes no rank
            return y, logits
        if logits.shape[-1] == 2 and ops.ndim(y) < ops.ndim(logits) and is_binary(metric):
            margin = logits[..., 1] - logits[..., 0]
            return y, margin if takes_logits(metric) else ops.sigmoid(margin)
        return super().metric_inputs(metric, targets_for(metric, y, logits), logits)


class BinaryCrossEntropy(Objective):
    """A separate yes or no for each label."""

    main_score = "f1"
    activation = "sigmoid"

    def metrics(self) -> list[keras.Metric]:
        return [keras.metrics.MeanMetricWrapper(_all_labels_right, name="accuracy")]

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> dict[str, float]:
        return scores.multi_label_scores(targets > 0.5, logits > 0)

    def compute_loss(self, model: keras.Model, x: Any, y: Any, logits: Any, *rest: Any) -> Tensor:
        return keras.Model.compute_loss(model, x, y, logits, *rest)


def likeliest(targets: np.ndarray) -> np.ndarray:
    """Classes, from classes or from soft labels."""
    return targets.argmax(axis=1) if targets.ndim == 2 else targets


def _are_soft(y: Tensor, logits: Tensor) -> bool:
    return len(y.shape) == len(logits.shape) and y.shape[-1] == logits.shape[-1]


def _all_labels_right(y: Tensor, probabilities: Tensor) -> Tensor:
    return ops.cast(ops.all(ops.equal(y > 0.5, probabilities > 0.5), axis=-1), "float32")
