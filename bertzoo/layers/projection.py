"""The linear layer, in which a transformer spends nearly all of its time."""

from typing import Any

import keras

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape, Sublayer
from bertzoo.layers.lora import LowRankAdapter


def normal(stddev: float) -> Any:
    """BERT's initialiser. A `stddev` of 0 is quick, for weights that a checkpoint will fill."""
    return keras.initializers.RandomNormal(stddev=stddev) if stddev else kernels.blank


@keras.saving.register_keras_serializable("bertzoo")
class Projection(Sublayer):
    """`activation(x @ kernel + bias)`: Keras's Dense, on each framework's fastest kernel."""

    def __init__(
        self,
        units: int,
        stddev: float = 0.02,
        activation: str | None = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.stddev, self.activation = units, stddev, activation
        self.use_bias = use_bias
        self.lora_rank: int | None = None  # set before it is built, to add a low-rank adapter
        self.int8 = False  # whether it is quantized as it runs. The stored weights stay float32.
        self.calibration: tuple[tuple[int, ...], int] | None = None  # for int8

    def build(self, x_shape: InputShape) -> None:
        # The kernel casts the weights itself, so that their gradients can stay in float32.
        shape = (x_shape[-1], self.units)
        self.kernel = self.add_weight(
            shape, self.kernel_initializer(), name="kernel", autocast=False
        )
        if self.use_bias:
            self.bias = self.add_weight(shape[1:], "zeros", name="bias", autocast=False)
        if self.lora_rank:
            self.adapter = LowRankAdapter(self.lora_rank, self.units, dtype=self.dtype_policy)
            self.adapter.build(x_shape)

    def kernel_initializer(self) -> Any:
        """The initializer of the kernel."""
        return normal(self.stddev)

    def call(self, x: Tensor) -> Tensor:
        if self.lora_rank:
            return kernels.activate(self._linear(x) + self.adapter(x), self.activation)
        return self._linear(x, self.activation)

    def _linear(self, x: Tensor, activation: str | None = None) -> Tensor:
        weights = self.kernel.value, self.bias.value if self.use_bias else None
        if self.int8 and kernels.linear_int8:
            # The first input is `use_int8`'s sample.
            self.calibration = self.calibration or _calibrated(x, self.units > x.shape[-1])
            return kernels.activate(kernels.linear_int8(x, *weights, *self.calibration), activation)
        return kernels.linear(x, *weights, activation)

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return (*x_shape[:-1], self.units)


def _calibrated(x: Tensor, is_from_a_norm: bool) -> tuple[tuple[int, ...], int]:
    """The channels that int8 leaves as they are, and the level from 0 to 255 that stands for 0."""
    values = keras.ops.convert_to_numpy(x).astype("float32").reshape(-1, x.shape[-1])
    if is_from_a_norm:  # a few channels are ten times the others, whatever the text is
        return tuple(sorted(abs(values).max(axis=0).argsort()[-8:].tolist())), 128
    return (), 24 if -8 * values.min() < values.max() else 128  # GELU is hardly ever negative
