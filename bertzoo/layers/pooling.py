"""Pooling: from one vector for each token to one for each text."""

import math

from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.embeddings import row_positions

POOLINGS = ("cls", "mean", "max", "last")


def pool(x: Tensor, inputs: dict[str, Tensor], mode: str, skip: int = 0) -> Tensor:
    """(B, L, H) to a vector for each row of padded `inputs`, or each slot of packed ones.

    "cls" takes the first token's and "last" the last one's. "mean" and "max" go over the text's own
    tokens, special ones too. The first `skip` tokens of each text are left out.
    """
    return (_pool_packed if "first_tokens" in inputs else _pool_padded)(x, inputs, mode, skip)


def _pool_padded(x: Tensor, inputs: dict[str, Tensor], mode: str, skip: int) -> Tensor:
    if mode == "cls":
        return x[:, skip]
    real = ops.cast(inputs.get("padding_mask", ops.ones_like(inputs["token_ids"])), "bool")
    if mode == "last":
        last = ops.max(ops.where(real, row_positions(real), 0), axis=1, keepdims=True)
        return kernels.gather_positions(x, last)[:, 0]
    x, real = x[:, skip:], real[:, skip:, None]
    count = ops.sum(ops.cast(real, x.dtype), axis=1)
    if mode == "max":
        return ops.where(count > 0, ops.max(ops.where(real, x, -math.inf), axis=1), 0)
    return ops.sum(ops.where(real, x, 0), axis=1) / ops.maximum(count, 1)


def _pool_packed(x: Tensor, inputs: dict[str, Tensor], mode: str, skip: int) -> Tensor:
    slots, tokens = inputs["first_tokens"], ops.reshape(x, (-1, x.shape[-1]))
    if mode == "cls":
        return kernels.gather(tokens, ops.maximum(slots, 0) + skip)
    # Slot n holds sequence n + 1. Sequence 0 is the padding, and takes the skipped tokens too.
    numbers = ops.reshape(
        ops.where(inputs["position_ids"] < skip, 0, inputs["sequence_ids"]), (-1,)
    )
    segments = math.prod(ops.shape(slots)) + 1

    def reduced(x: Tensor, how: str) -> Tensor:
        return kernels.segment_reduce(x, numbers, segments, how)[1:]

    count = reduced(ops.ones_like(tokens[:, :1], "float32"), "sum")
    if mode == "last":
        # Clipped for empty slots, and for the made-up batch that Keras builds on.
        lengths = skip + ops.cast(ops.reshape(count, ops.shape(slots)), "int32")
        return kernels.gather(tokens, ops.clip(slots + lengths - 1, 0, ops.shape(tokens)[0] - 1))
    if mode == "max":
        pooled = ops.where(count > 0, reduced(tokens, "max"), 0)
    else:
        pooled = reduced(tokens, "sum") / ops.maximum(count, 1)
    return ops.reshape(pooled, (*ops.shape(slots), x.shape[-1]))


def unit_length(vectors: Tensor) -> Tensor:
    """L2 normalization. A vector of zeros stays zero, and has a gradient."""
    return vectors / ops.sqrt(ops.maximum(ops.sum(vectors**2, axis=-1, keepdims=True), 1e-24))
