"""Multi-head self-attention."""

from collections.abc import Callable
from typing import Any

import keras

from bertzoo.backends import Tensor, backend
from bertzoo.layers.cache import KeyValueCache
from bertzoo.layers.projection import InputShape, Projection

Pick = Callable[[Tensor], Tensor]  # takes the vectors that will be read out of (B, L, H)


@keras.saving.register_keras_serializable("bertzoo")
class SelfAttention(keras.Layer):
    """Lets each token gather from the others, in `num_heads` separate ways.

    `attention_mask` is boolean, broadcasts to (B, 1, L, L), and says which keys a query sees.
    """

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        dropout: float = 0.1,
        stddev: float = 0.02,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.dropout = num_heads, dropout
        self.seeds = keras.random.SeedGenerator()
        # Queries, keys and values side by side: one large product beats three small ones.
        self.qkv = Projection(3 * hidden_size, stddev, dtype=self.dtype_policy, name="qkv")
        self.out = Projection(hidden_size, stddev, dtype=self.dtype_policy, name="out")

    def build(self, x_shape: InputShape) -> None:
        self.qkv.build(x_shape)
        self.out.build(x_shape)

    def call(
        self,
        x: Tensor,
        attention_mask: Tensor = None,
        training: bool = False,
        cache: KeyValueCache | None = None,
        pick: Pick | None = None,
    ) -> Tensor:
        """(B, L, H) to (B, L, H), or to the part of that which `pick` takes.

        With a `cache`, the keys are its T slots: the mask ends in T.
        """
        query, key, value = backend().split_heads(self.qkv.call(x), self.num_heads)
        if cache:
            mixed = backend().attend_cached((query, key, value), cache, attention_mask)
        else:
            dropout = self.dropout if training else 0.0
            mixed = backend().attend(query, key, value, attention_mask, dropout, self.seeds)
        mixed = backend().join_heads(mixed)
        return self.out.call(pick(mixed) if pick else mixed)

    def maps(self, x: Tensor, attention_mask: Tensor = None) -> Tensor:
        """(B, N, L, L): the share of its attention that each query gives each key."""
        query, key, _ = backend().split_heads(self.qkv.call(x), self.num_heads)
        return backend().attention_weights(query, key, attention_mask)

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return x_shape
