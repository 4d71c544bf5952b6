"""Multi-head self-attention: softmax(QKᵀ / √d) V.

Axes: B rows, L positions in a row, H hidden size, N heads, D = H / N width of a head.
"""

import math
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.attention_pattern import AttentionPattern
from bertzoo.layers.base import InputShape, Sublayer
from bertzoo.layers.long_attention import in_blocks
from bertzoo.layers.projection import Projection


def attention_weights(query: Tensor, key: Tensor, pattern: AttentionPattern) -> Tensor:
    """softmax(QKᵀ / √d), (B, N, L, L). In float32, since half precision is too coarse for it."""
    scores = kernels.einsum("...QD,...KD->...QK", query / math.sqrt(query.shape[-1]), key)
    scores = scores if pattern.bias is None else scores + pattern.bias
    return ops.softmax(scores if pattern.mask is None else ops.where(pattern.mask, scores, -1e30))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pattern: AttentionPattern,
    dropout: float = 0.0,
    seeds: Any = None,
) -> Tensor:
    """For each query, a weighted mean of the values. All four tensors are (B, N, L, D)."""
    if (context := kernels.fused_attention(query, key, value, pattern, dropout)) is not None:
        return context  # the same as the lines below, in a framework's own kernel
    weights = kernels.dropout(attention_weights(query, key, pattern), dropout, seeds)
    context = kernels.einsum("...QK,...KD->...QD", ops.cast(weights, value.dtype), value)
    return ops.cast(context, value.dtype)


@keras.saving.register_keras_serializable("bertzoo")
class SelfAttention(Sublayer):
    """Each token gathers information from the others, in `num_heads` separate ways.

    `attention_mask` says which keys a query sees. It is an `AttentionPattern`, or booleans that
    broadcast to (B, 1, L, L).
    """

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        dropout: float = 0.1,
        stddev: float = 0.02,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.dropout = num_heads, dropout
        self.seeds = keras.random.SeedGenerator()
        common = {"stddev": stddev, "use_bias": use_bias, "dtype": self.dtype_policy}
        # Queries, keys and values side by side: one large matmul is faster than three small ones.
        self.qkv = Projection(3 * hidden_size, name="qkv", **common)
        self.out = Projection(hidden_size, name="out", **common)

    def build(self, x_shape: InputShape) -> None:
        self.qkv.build(x_shape)
        self.out.build(x_shape)

    def call(self, x: Tensor, attention_mask: Any = None, training: bool = False) -> Tensor:
        """(B, L, H) to (B, L, H)."""
        return self.out(self.context(x, AttentionPattern.of(attention_mask), training))

    def context(self, x: Tensor, pattern: AttentionPattern, training: bool) -> Tensor:
        """What each head has gathered for each token, side by side: (B, L, H)."""
        # Generation's KV cache and a long row's blocks both end in the same function.
        attend = in_blocks(scaled_dot_product_attention)
        attend = pattern.kv_cache.attend if pattern.kv_cache else attend
        rate = self.dropout if training else 0.0
        return kernels.join_heads(attend(*self._heads(x, pattern), pattern, rate, self.seeds))

    def maps(self, x: Tensor, attention_mask: Any = None) -> Tensor:
        """The attention weights, (B, N, L, L). They add up to 1 for each query."""
        pattern = AttentionPattern.of(attention_mask)
        query, key, _ = self._heads(x, pattern)
        return attention_weights(query, key, pattern)

    def _heads(self, x: Tensor, pattern: AttentionPattern) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = kernels.split_heads(self.qkv(x), self.num_heads)
        if pattern.rotation is not None:
            query, key = (kernels.rotate(each, *pattern.rotation) for each in (query, key))
        return query, key, value
