"""Multi-head self-attention."""

from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor, backend
from bertzoo.layers.cache import KeyValueCache
from bertzoo.layers.projection import InputShape, Projection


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
        self.hidden_size, self.num_heads, self.dropout = hidden_size, num_heads, dropout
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
    ) -> Tensor:
        """(B, L, H) to (B, L, H). With a `cache`, the keys are its T slots: the mask ends in T."""
        query, key, value = self._split_heads(x)
        if cache:
            mixed = cache.attend(query, key, value, attention_mask)
        else:
            dropout = self.dropout if training else 0.0
            mixed = backend().attend(query, key, value, attention_mask, dropout, self.seeds)
        return self.out(ops.reshape(mixed, ops.shape(x)))

    def maps(self, x: Tensor, attention_mask: Tensor = None) -> Tensor:
        """(B, N, L, L): the share of its attention that each query gives each key."""
        query, key, _ = self._split_heads(x)
        return backend().attention_weights(query, key, attention_mask)

    def _split_heads(self, x: Tensor) -> list[Tensor]:
        """Queries, keys and values, each (B, L, N, D)."""
        shape = (*ops.shape(x)[:2], self.num_heads, self.hidden_size // self.num_heads)
        return [ops.reshape(part, shape) for part in ops.split(self.qkv(x), 3, axis=-1)]

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return x_shape
