"""Layer normalization."""

from typing import Any

import keras

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape, Sublayer


@keras.saving.register_keras_serializable("bertzoo")
class Norm(Sublayer):
    """Normalizes each vector to mean 0 and variance 1, then scales and shifts it, in float32.

    Keras's own fixes its axis when it is built, and then misreads an input of another rank.
    """

    def __init__(self, epsilon: float = 1e-12, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.epsilon, self.use_bias = epsilon, use_bias

    def build(self, x_shape: InputShape) -> None:
        self.gamma = self.add_weight(x_shape[-1:], "ones", name="gamma", autocast=False)
        if self.use_bias:
            self.beta = self.add_weight(x_shape[-1:], "zeros", name="beta", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        weights = self.gamma.value, self.beta.value if self.use_bias else None
        return kernels.layer_norm(x, *weights, self.epsilon, self.compute_dtype)
