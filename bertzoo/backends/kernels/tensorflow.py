"""TensorFlow's kernels."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bertzoo.backends import Tensor
from bertzoo.backends import kernels as plain
from bertzoo.backends.distribution import distribution

# For so few, as in generation, a CPU takes longer to cast the weights than to multiply them.
_FEW_ROWS = 32


class Kernels(plain.Kernels):
    def __init__(self) -> None:
        # Turn off TF32, in which a GPU multiplies float32 with 10 bits. PyTorch starts that way.
        tf.config.experimental.enable_tensor_float_32_execution(False)

    def linear(
        self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None
    ) -> Tensor:
        rows, dtype = x.shape[:-1].num_elements(), x.dtype
        if dtype != tf.float32 and rows and rows <= _FEW_ROWS and not distribution.accelerators():
            x = tf.cast(x, tf.float32)
        # One large matmul; tf.matmul would broadcast the kernel over the rows.
        y = tf.tensordot(x, tf.cast(kernel, x.dtype), 1)
        y = y if bias is None else y + tf.cast(bias, x.dtype)
        return self.activate(tf.cast(y, dtype), activation)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return tf.gather(_with_dense_gradient(tf.convert_to_tensor(table)), indices)

    def gather_positions(self, x: Tensor, positions: Tensor) -> Tensor:
        return tf.gather(_with_dense_gradient(x), positions, batch_dims=1)

    def scan(
        self, step: plain.Step, state: plain.TensorTuple, inputs: plain.TensorTuple
    ) -> plain.TensorTuple:
        # Keras's does not state its number of steps, without which XLA has no gradient for it.
        return tf.scan(step, inputs, state)

    def map(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        return tf.map_fn(lambda each: function(*each), inputs, fn_output_signature=inputs[0].dtype)

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        forms = {keras.optimizers.AdamW: ReplicatedAdamW, keras.optimizers.Lamb: ReplicatedLamb}
        return (forms[kind] if distribution.replicas().count > 1 else kind)(**options)


class ClipsTheSum(keras.optimizers.Optimizer):
    """Keras clips each replica's gradient, and then adds them up.

    So give each the mean, and clip that to its share of the limit.
    """

    def __init__(self, *args: Any, global_clipnorm: float | None = None, **options: Any) -> None:
        share = global_clipnorm and global_clipnorm / distribution.replicas().count
        super().__init__(*args, global_clipnorm=share, **options)
        self.limit = global_clipnorm

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        super().apply(distribution.mean_gradients(grads), trainable_variables)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"global_clipnorm": self.limit}


@plain.saved_as("AdamW")
class ReplicatedAdamW(ClipsTheSum, keras.optimizers.AdamW):
    pass


@plain.saved_as("Lamb")
class ReplicatedLamb(ClipsTheSum, keras.optimizers.Lamb):
    pass


@tf.custom_gradient
def _with_dense_gradient(table: Tensor) -> Any:
    """A sparse gradient lists a repeated id twice, which Adam and clipping then square apart."""
    return tf.identity(table), tf.convert_to_tensor
