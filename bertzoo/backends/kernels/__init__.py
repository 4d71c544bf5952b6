"""The tensor operations of the layers, written once in `keras.ops`.

Axes: B rows, L positions in a row, H hidden size, N attention heads, D width of a head.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor, for_this_backend
from bertzoo.backends.distribution import distribution

ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "silu", "tanh")
TensorTuple = tuple[Tensor, ...]
Step = Callable[[TensorTuple, TensorTuple], TensorTuple]


class Kernels:
    # `linear` with int8 quantization and no gradient, where that is faster.
    linear_int8: Callable[..., Tensor] | None = None

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """Zeros that will be overwritten, and so need no memory until then."""
        return ops.zeros(shape, dtype)

    def linear(
        self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None
    ) -> Tensor:
        """`activation(x @ kernel + bias)`, computed in the dtype of `x`. The bias may be None."""
        y = ops.matmul(x, ops.cast(kernel, x.dtype))
        return self.activate(y if bias is None else y + ops.cast(bias, x.dtype), activation)

    def tied_logits(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        """`x @ table.T + bias` in float32: a logit for each row of an embedding table."""
        return ops.cast(self.linear(x, ops.transpose(table), bias), "float32")

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Keras's sparse cross-entropy, without its one-hot copy of a whole vocabulary."""
        right = ops.take_along_axis(logits, ops.cast(targets, "int32")[..., None], axis=-1)
        return ops.logsumexp(logits, axis=-1) - right[..., 0]

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return ops.take(table, indices, axis=0)

    def gather_positions(self, x: Tensor, positions: Tensor) -> Tensor:
        """(B, L, H) at each row's own positions, (B, P), to (B, P, H)."""
        return ops.take_along_axis(x, positions[..., None], axis=1)

    def segment_reduce(self, x: Tensor, segments: Tensor, count: int, how: str) -> Tensor:
        """The "sum" or "max" of the rows of `x` in each of `count` segments."""
        return (ops.segment_sum if how == "sum" else ops.segment_max)(x, segments, count)

    def activate(self, x: Tensor, name: str | None) -> Tensor:
        """Apply one of `ACTIVATIONS`, or none."""
        if name in ("gelu", "gelu_tanh"):
            return ops.gelu(x, approximate=name == "gelu_tanh")
        return x if name in (None, "linear") else getattr(ops, str(name))(x)

    def layer_norm(
        self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, dtype: str
    ) -> Tensor:
        """Over the last axis. It is computed in float32, and returned in `dtype`."""
        normal = ops.layer_normalization(ops.cast(x, "float32"), gamma, beta, -1, epsilon)
        return ops.cast(normal, dtype)

    def einsum(self, axes: str, a: Tensor, b: Tensor) -> Tensor:
        """With a float32 result."""
        return ops.cast(ops.einsum(axes, a, b), "float32")

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float
    ) -> Tensor:
        """`layers.attention.scaled_dot_product_attention` in one kernel, or None without one."""
        return None

    def needs_no_mask(self, query: Tensor, pattern: Any) -> bool:
        """Whether `fused_attention` goes text by text, and so builds no L × L matrix."""
        return False

    def split_heads(self, qkv: Tensor, heads: int) -> Sequence[Tensor]:
        """(B, L, 3 × H) to queries, keys and values, each (B, N, L, D)."""
        shape = (*ops.shape(qkv)[:2], heads, qkv.shape[-1] // (3 * heads))
        return [ops.swapaxes(ops.reshape(part, shape), 1, 2) for part in ops.split(qkv, 3, -1)]

    def join_heads(self, x: Tensor) -> Tensor:
        """(B, N, L, D) to (B, L, H)."""
        x = ops.swapaxes(x, 1, 2)
        return ops.reshape(x, (*ops.shape(x)[:2], x.shape[2] * x.shape[3]))

    def rotate(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Turn each pair (x[i], x[i + D / 2]) by its angle. `cos` and `sin` are (..., D / 2)."""
        first, second = ops.split(ops.cast(x, cos.dtype), 2, -1)
        turned = [first * cos - second * sin, second * cos + first * sin]
        return ops.cast(ops.concatenate(turned, -1), x.dtype)

    def dropout(self, x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
        """Dropout whose noise is a hash of each element's index.

        Under XLA on a CPU this is some thirty times faster than drawing random numbers, which
        would be a fifth of a training step.
        """
        if not rate:
            return x
        seed = ops.cast(seeds.next(), "uint32")
        key = _scramble(_scramble(seed[0] + distribution.replica_number()) + seed[1])
        index = ops.reshape(ops.cast(ops.arange(ops.size(x)), "uint32"), ops.shape(x))
        noise = _scramble(ops.bitwise_xor(index * np.uint32(0x9E3779B9), key))
        return ops.where(noise >= np.uint32(rate * 2**32), x / (1 - rate), ops.zeros_like(x))

    def scan(self, step: Step, state: TensorTuple, inputs: TensorTuple) -> TensorTuple:
        """Every state of `state = step(state, inputs)`, going along the inputs' first axis."""
        return ops.scan(lambda *both: (step(*both),) * 2, state, inputs)[1]

    def map(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function` of each slice along the inputs' first axis, one at a time to save memory."""
        return ops.stack(list(map(function, *map(ops.unstack, inputs), strict=True)))

    def seed(self, seed: int) -> None:
        """Seed the randomness that lives outside Keras's seed generators."""

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        """One of Keras's optimizers, which clips by global norm."""
        return kind(**options)


def saved_as(kind: str) -> Callable[[type], type]:
    """Registers a backend's form of one of Keras's optimizers. Other backends load their own."""
    return keras.saving.register_keras_serializable("bertzoo.optimizers", kind)


for _kind in ("AdamW", "Lamb"):
    keras.saving.get_custom_objects().setdefault(
        f"bertzoo.optimizers>{_kind}", getattr(keras.optimizers, _kind)
    )


def _scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser: each bit that goes in flips half of those that come out."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = ops.bitwise_xor(bits, ops.right_shift(bits, np.uint32(shift))) * np.uint32(factor)
    return bits


kernels = for_this_backend(Kernels)
