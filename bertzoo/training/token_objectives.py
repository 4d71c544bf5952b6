"""The objectives of language models: sums of losses, each a mean over the predicted tokens."""

import functools
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.distribution import distribution
from bertzoo.backends.kernels import kernels
from bertzoo.training.objectives import CrossEntropy


class TokenCrossEntropy(keras.Loss):
    """Sparse cross-entropy on logits, for as many classes as a vocabulary has."""

    def call(self, y: Tensor, logits: Tensor) -> Tensor:
        return kernels.cross_entropy(logits, y)


class Perplexity(keras.metrics.Mean):
    """From losses in nats a token."""

    def __init__(self, name: str = "perplexity", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def result(self) -> Tensor:
        return ops.exp(super().result())


@dataclass
class Term:
    """One head's loss. Its metrics must be attributes of the model too, for Keras to log them."""

    tracker: keras.metrics.Mean  # logs the loss
    head: str = ""  # its key in the targets and weights. A model with one head has plain tensors.
    weight: float = 1
    loss: keras.Loss | None = None  # None: it takes the compiled loss and metrics
    accuracy: keras.Metric | None = None

    def select(self, y: Any, outputs: Any, weights: Any) -> tuple[Tensor, Tensor, Tensor]:
        """This head's targets, logits and weights."""
        if not self.head:
            return y, outputs, weights
        targets = y[self.head] if self.head in y else outputs["replaced"]  # ELECTRA makes its own
        return targets, outputs[f"{self.head}_logits"], (weights or {}).get(self.head)


class TokenLosses(CrossEntropy):
    """The weighted sum of `terms`. `accuracy` names the default metric, if there is one."""

    def __init__(self, *terms: Term, accuracy: str | None = "accuracy") -> None:
        self.terms, self.accuracy = list(terms), accuracy

    def loss(self) -> keras.Loss:
        return TokenCrossEntropy()

    def metrics(self) -> list[keras.Metric]:
        name = self.accuracy
        return [keras.metrics.SparseCategoricalAccuracy(name=name)] if name else []

    def mean_loss(self, over_batches: float) -> float:
        means = (term.weight * keras.metrics.Mean.result(term.tracker) for term in self.terms)
        return float(ops.convert_to_numpy(sum(means)))

    def compute_loss(self, model: keras.Model, x: Any, y: Any, logits: Any, *rest: Any) -> Tensor:
        (all_weights, training), total = rest, 0
        compiled = functools.partial(keras.Model.compute_loss, model, x, training=training)
        for term in self.terms:
            targets, own, weights = term.select(y, logits, all_weights)
            weights = ops.ones_like(targets, "float32") if weights is None else weights
            # Keras would divide by the array's size. We want the mean over all replicas' targets.
            count = ops.sum(weights)
            count = distribution.mean_over_replicas(count) if training else count
            scale = ops.divide_no_nan(ops.cast(ops.size(weights), "float32"), count)
            mean = (term.loss or compiled)(targets, own, weights * scale)
            term.tracker.update_state(mean * distribution.loss_divisor(), sample_weight=count)
            total += term.weight * mean
        return total

    def compute_metrics(self, model: keras.Model, x: Any, y: Any, logits: Any, weights: Any) -> Any:
        for term in self.terms:
            if term.accuracy:
                term.accuracy.update_state(*term.select(y, logits, weights))
        for term in self.terms:
            if not term.loss:
                logs = keras.Model.compute_metrics(model, x, *term.select(y, logits, weights))
        return logs
