"""The linear map that nearly all of a transformer's time goes into."""

from typing import Any

import keras

from bertzoo.backends import Tensor, backend

InputShape = tuple[int | None, ...]


def normal(stddev: float) -> Any:
    """BERT's initialiser. A `stddev` of 0 is quick, for weights that a checkpoint will fill."""
    return keras.initializers.RandomNormal(stddev=stddev) if stddev else backend().blank


@keras.saving.register_keras_serializable("bertzoo")
class Projection(keras.Layer):
    """`x @ kernel + bias`: Keras's Dense, on each framework's fastest kernel."""

    def __init__(self, units: int, stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.stddev = units, stddev
        self.int8 = False  # whether to round both sides to 8 bits. The weights stay as they are.

    def build(self, input_shape: InputShape) -> None:
        # The backend rounds the weights itself, so that their gradients can stay in float32.
        shape = (input_shape[-1], self.units)
        self.kernel = self.add_weight(
            shape, self.kernel_initializer(), name="kernel", autocast=False
        )
        self.bias = self.add_weight(shape[1:], "zeros", name="bias", autocast=False)

    def kernel_initializer(self) -> Any:
        """What the kernel starts from."""
        return normal(self.stddev)

    def call(self, x: Tensor) -> Tensor:
        return self.activated(x, None)

    def activated(self, x: Tensor, activation: str | None) -> Tensor:
        """With an activation function, which some kernels apply as they write."""
        weights = self.kernel.value, self.bias.value
        if self.int8:
            x = backend().project_int8(x, *weights)
            return backend().activate(x, activation) if activation else x
        if activation:
            return backend().project_activated(x, *weights, activation)
        return backend().project(x, *weights)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (*input_shape[:-1], self.units)
