"""Gradient accumulation: one update from several batches.

Keras's own accumulation fails on several TensorFlow devices, and on JAX computes a whole update
for every batch.
"""

from typing import Any, Self

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.distribution import distribution


@keras.saving.register_keras_serializable("bertzoo.optimizers")
class Accumulating(keras.optimizers.Optimizer):
    """Gives `inner_optimizer` the mean of each `count` gradients."""

    def __init__(self, inner_optimizer: keras.optimizers.Optimizer, count: int) -> None:
        super().__init__(learning_rate=0.0)
        self.inner_optimizer, self.count = inner_optimizer, count

    def get_config(self) -> dict[str, Any]:
        inner = keras.optimizers.serialize(self.inner_optimizer)
        return {"inner_optimizer": inner, "count": self.count}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        inner = keras.optimizers.deserialize(config["inner_optimizer"], custom_objects)
        return cls(inner, config["count"])

    def build(self, variables: list[keras.Variable]) -> None:
        self.inner_optimizer.build(variables)
        super().build(variables)
        self.targets = tuple(variables)
        self.waiting = self.add_variable((), dtype="int32", name="waiting")
        self.means = [self.add_variable_from_reference(each, "mean") for each in variables]

    @property
    def variables(self) -> list[keras.Variable]:
        return [self.waiting, *self.means, *self.inner_optimizer.variables]

    @property
    def learning_rate(self) -> Tensor:
        return self.inner_optimizer.learning_rate

    @property
    def iterations(self) -> Tensor:
        return self.inner_optimizer.iterations

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        """For PyTorch and TensorFlow."""
        if not self.built:
            self.build(trainable_variables)
        for mean, gradient in zip(self.means, distribution.mean_gradients(grads), strict=True):
            if gradient is not None:
                mean.assign_add(gradient / self.count)
        self.waiting.assign((self.waiting + 1) % self.count)

        def update() -> None:
            self.inner_optimizer.apply([ops.copy(mean.value) for mean in self.means], self.targets)
            for mean in self.means:
                mean.assign(ops.zeros(mean.shape))

        distribution.when(lambda: ops.equal(self.waiting, 0), update)

    def stateless_apply(
        self, optimizer_variables: list[Any], grads: list[Tensor], trainable_variables: list[Tensor]
    ) -> Any:
        """For JAX, which passes the variables' values in and takes them out."""
        waiting, *rest = map(ops.convert_to_tensor, optimizer_variables)
        waiting, inner = (waiting + 1) % self.count, rest[len(grads) :]
        means = [mean + gradient / self.count for mean, gradient in zip(rest, grads, strict=False)]

        def update() -> Any:
            weights, moved = self.inner_optimizer.stateless_apply(inner, means, trainable_variables)
            return weights, [waiting, *map(ops.zeros_like, means), *moved]

        return ops.cond(
            waiting == 0, update, lambda: (trainable_variables, [waiting, *means, *inner])
        )
