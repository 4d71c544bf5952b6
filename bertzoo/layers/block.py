"""The block that a transformer repeats.

Its parts are run by `call`: on a short text, the checks in Keras's `__call__` would take longer
than the arithmetic.
"""

from typing import Any

import keras

from bertzoo.backends import Tensor, backend
from bertzoo.layers.attention import Pick, SelfAttention
from bertzoo.layers.cache import KeyValueCache
from bertzoo.layers.norm import Norm
from bertzoo.layers.projection import InputShape, Projection


@keras.saving.register_keras_serializable("bertzoo")
class FeedForward(keras.Layer):
    """Widens each token's vector, bends it and narrows it again."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        activation: str = "gelu",
        stddev: float = 0.02,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = activation
        self.up = Projection(intermediate_size, stddev, dtype=self.dtype_policy, name="up")
        self.down = Projection(hidden_size, stddev, dtype=self.dtype_policy, name="down")

    def build(self, input_shape: InputShape) -> None:
        self.up.build(input_shape)
        self.down.build(self.up.compute_output_shape(input_shape))

    def call(self, x: Tensor) -> Tensor:
        return self.down.call(self.up.activated(x, self.activation))

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return input_shape


@keras.saving.register_keras_serializable("bertzoo")
class EncoderBlock(keras.Layer):
    """Self-attention, then a feed-forward layer. Each is added to its input and normalised."""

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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.dropout = dropout
        self.seeds = keras.random.SeedGenerator()
        self.attention = SelfAttention(
            hidden_size, num_heads, attention_dropout, stddev, dtype=dtype, name="attention"
        )
        self.attention_norm = Norm(norm_epsilon, dtype=dtype, name="attention_norm")
        self.feed_forward = FeedForward(
            hidden_size, intermediate_size, activation, stddev, dtype=dtype, name="feed_forward"
        )
        self.feed_forward_norm = Norm(norm_epsilon, dtype=dtype, name="feed_forward_norm")

    def build(self, x_shape: InputShape) -> None:
        for part in (
            self.attention,
            self.attention_norm,
            self.feed_forward,
            self.feed_forward_norm,
        ):
            part.build(x_shape)

    def call(
        self,
        x: Tensor,
        attention_mask: Tensor = None,
        training: bool = False,
        cache: KeyValueCache | None = None,
        pick: Pick | None = None,
    ) -> Tensor:
        """(B, L, H) to (B, L, H). See `SelfAttention` for the other arguments."""

        def drop(update: Tensor) -> Tensor:
            return backend().dropout(update, self.dropout if training else 0, self.seeds)

        gathered = self.attention.call(x, attention_mask, training, cache, pick)
        x = self.attention_norm.normalize((pick(x) if pick else x) + drop(gathered))
        return self.feed_forward_norm.normalize(x + drop(self.feed_forward.call(x)))

    def projections(self) -> list[Projection]:
        """Its four matrix products."""
        return [
            self.attention.qkv,
            self.attention.out,
            self.feed_forward.up,
            self.feed_forward.down,
        ]

    def advance_seeds(self) -> None:
        """Move the dropout seeds on as one call in training does."""
        for seeds in (self.attention.seeds, self.seeds, self.seeds):
            seeds.next()

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return x_shape
