"""Layer normalisation."""

from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor, backend
from bertzoo.layers.projection import InputShape


@keras.saving.register_keras_serializable("bertzoo")
class Norm(keras.Layer):
    """Brings each vector to mean 0 and variance 1, then scales and shifts it, in float32.

    Keras's own fixes its axis when it is built, and then misreads an input of another rank.
    """

    def __init__(self, epsilon: float = 1e-12, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.epsilon = epsilon

    def build(self, input_shape: InputShape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma", autocast=False)
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(self.normalize(x), self.compute_dtype)

    def normalize(self, x: Tensor) -> Tensor:
        """In the dtype of `x`."""
        return backend().normalize(x, self.gamma.value, self.beta.value, self.epsilon)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return input_shape
