"""The block that a transformer repeats."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.attention import SelfAttention
from bertzoo.layers.attention_pattern import AttentionPattern
from bertzoo.layers.base import InputShape, Sublayer, direct_calls
from bertzoo.layers.norm import Norm
from bertzoo.layers.projection import Projection

Keep = Callable[[Tensor], Tensor]  # takes the vectors that a head reads out of (B, L, H)


@keras.saving.register_keras_serializable("bertzoo")
class FeedForward(Sublayer):
    """The position-wise feed-forward network: linear, activation, linear.

    If `gated`, the activation is multiplied by a second linear output. With GELU that is GeGLU.
    """

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        activation: str = "gelu",
        stddev: float = 0.02,
        gated: bool = False,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_size, self.activation, self.gated = intermediate_size, activation, gated
        common = {"use_bias": use_bias, "dtype": self.dtype_policy}
        units, fused = (2 * intermediate_size, None) if gated else (intermediate_size, activation)
        self.up = Projection(units, stddev, fused, name="up", **common)
        self.down = Projection(hidden_size, stddev, name="down", **common)

    def build(self, x_shape: InputShape) -> None:
        self.up.build(x_shape)
        self.down.build((*x_shape[:-1], self.intermediate_size))

    def call(self, x: Tensor) -> Tensor:
        if not self.gated:
            return self.down(self.up(x))
        gate, x = ops.split(self.up(x), 2, axis=-1)
        return self.down(kernels.activate(gate, self.activation) * x)


@keras.saving.register_keras_serializable("bertzoo")
class EncoderBlock(Sublayer):
    """Self-attention, then a feed-forward network. Each has a residual connection and a norm."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        intermediate_size: int,
        activation: str = "gelu",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        norm_epsilon: float = 1e-12,
        stddev: float = 0.02,
        gated: bool = False,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        common = {"use_bias": use_bias, "dtype": self.dtype_policy}
        self.dropout = dropout
        self.seeds = keras.random.SeedGenerator()
        self.attention = SelfAttention(
            hidden_size, num_heads, attention_dropout, stddev, name="attention", **common
        )
        self.attention_norm = Norm(norm_epsilon, name="attention_norm", **common)
        self.feed_forward = FeedForward(
            hidden_size, intermediate_size, activation, stddev, gated, name="feed_forward", **common
        )
        self.feed_forward_norm = Norm(norm_epsilon, name="feed_forward_norm", **common)

    def build(self, x_shape: InputShape) -> None:
        for part in self.attention, self.attention_norm, self.feed_forward, self.feed_forward_norm:
            part.build(x_shape)

    @direct_calls()
    def call(self, x: Tensor, attention_mask: Any = None, training: bool = False) -> Tensor:
        """(B, L, H) to (B, L, H). See `SelfAttention` for the mask."""
        dropout = self._dropout(training)
        x = self.attention_norm(x + dropout(self.attention(x, attention_mask, training)))
        return self.feed_forward_norm(x + dropout(self.feed_forward(x)))

    @direct_calls()
    def call_only(self, keep: Keep, x: Tensor, pattern: AttentionPattern, training: bool) -> Tensor:
        """`keep(call(...))`, but faster: after attention, tokens do not depend on each other."""
        dropout, context = self._dropout(training), self.attention.context(x, pattern, training)
        x = self.attention_norm(keep(x) + dropout(self.attention.out(keep(context))))
        return self.feed_forward_norm(x + dropout(self.feed_forward(x)))

    def attention_maps(self, x: Tensor, pattern: AttentionPattern) -> Tensor:
        """The attention weights for this input, (B, N, L, L)."""
        return self.attention.maps(x, pattern)

    def _dropout(self, training: bool) -> Callable[[Tensor], Tensor]:
        return lambda x: kernels.dropout(x, self.dropout, self.seeds) if training else x
