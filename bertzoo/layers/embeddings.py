"""The embedding layer: from ids to vectors."""

from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape
from bertzoo.layers.norm import Norm
from bertzoo.layers.projection import normal


@keras.saving.register_keras_serializable("bertzoo")
class Embeddings(keras.Layer):
    """The sum of the token, position and segment embeddings, then a norm and dropout.

    GPT-1 has neither segments (`num_segments=0`) nor the norm (`norm_epsilon=None`). With only one
    segment embedding, both texts of a pair get it. Position 0 is row `first_position` of its table.
    ModernBERT has no such table (`learned_positions=False`), and no bias in its norm.
    """

    def __init__(
        self,
        vocab_size: int,
        hidden_size: int,
        max_positions: int = 512,
        num_segments: int = 2,
        dropout: float = 0.1,
        norm_epsilon: float | None = 1e-12,
        stddev: float = 0.02,
        first_position: int = 0,
        learned_positions: bool = True,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size, self.hidden_size = vocab_size, hidden_size
        self.max_positions, self.num_segments = max_positions, num_segments
        self.dropout, self.stddev, self.first_position = dropout, stddev, first_position
        self.learned_positions = learned_positions
        self.seeds = keras.random.SeedGenerator()
        self.norm = None
        if norm_epsilon is not None:
            self.norm = Norm(norm_epsilon, use_bias, dtype=self.dtype_policy, name="norm")

    def build(self, token_ids_shape: InputShape) -> None:
        def table(name: str, rows: int) -> keras.Variable:
            # Without autocast, only the rows looked up are cast, and not the whole table.
            shape = (rows, self.hidden_size)
            return self.add_weight(shape, normal(self.stddev), name=name, autocast=False)

        self.tokens = table("tokens", self.vocab_size)
        if self.learned_positions:
            self.positions = table("positions", self.first_position + self.max_positions)
        if self.num_segments:
            self.segments = table("segments", self.num_segments)
        if self.norm is not None:
            self.norm.build((*token_ids_shape, self.hidden_size))

    def call(
        self,
        token_ids: Tensor,
        segment_ids: Tensor = None,
        position_ids: Tensor = None,
        training: bool = False,
    ) -> Tensor:
        """Ids (B, L) to vectors (B, L, H). By default: segment 0, and positions 0, 1, 2 ..."""
        if segment_ids is None or self.num_segments == 1:
            segment_ids = ops.zeros_like(token_ids)
        if position_ids is None:
            if isinstance(token_ids.shape[1], int) and token_ids.shape[1] > self.max_positions:
                raise ValueError(
                    f"Rows of {token_ids.shape[1]} tokens are longer than this model's "
                    f"{self.max_positions} positions."
                )
            position_ids = row_positions(token_ids)
        x = _look_up(self.tokens, token_ids)
        if self.num_segments:
            x = x + _look_up(self.segments, segment_ids)
        if self.learned_positions:
            x = x + _look_up(self.positions, position_ids + self.first_position)
        x = ops.cast(x, self.compute_dtype) if self.norm is None else self.norm(x)
        return kernels.dropout(x, self.dropout if training else 0, self.seeds)

    def logits(self, x: Tensor) -> Tensor:
        """The tied output layer: (..., H) to a float32 logit for each token, (..., V)."""
        return kernels.tied_logits(x, self.tokens.value, ops.zeros(self.vocab_size))

    def compute_output_shape(self, token_ids_shape: InputShape) -> InputShape:
        return (*token_ids_shape, self.hidden_size)


def _look_up(table: keras.Variable, ids: Tensor) -> Tensor:
    return kernels.gather(table.value, ops.cast(ids, "int32"))


def row_positions(token_ids: Tensor) -> Tensor:
    """(1, L): 0, 1, 2 ... Counted, since the ONNX exporter has no `arange` of a free length."""
    return ops.cumsum(ops.ones_like(token_ids[:1], "int32"), axis=1) - 1
