"""Two ways to tell attention how far apart two tokens are, which BERT itself does not use."""

from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape, Sublayer
from bertzoo.layers.embeddings import row_positions
from bertzoo.layers.projection import normal

_BUCKETS, _FARTHEST = 32, 128


def rotation(positions: Tensor, width: int, theta: float) -> tuple[Tensor, Tensor]:
    """Rotary position embeddings (RoPE): the cosines and sines, (B, 1, L, D / 2), for (B, L).

    Queries and keys are turned by an angle that grows with their position, so that their dot
    product depends only on the distance between them.
    """
    frequencies = 1 / np.float32(theta) ** (np.arange(0, width, 2, dtype=np.float32) / width)
    angles = ops.cast(positions, "float32")[:, None, :, None] * ops.convert_to_tensor(frequencies)
    return ops.cos(angles), ops.sin(angles)


@keras.saving.register_keras_serializable("bertzoo")
class RelativePositionBias(Sublayer):
    """MPNet's: each head adds a learned number to a score, by how far the key is from the query."""

    def __init__(self, num_heads: int, stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads, self.stddev = num_heads, stddev

    def build(self, token_ids_shape: InputShape) -> None:
        shape = (_BUCKETS, self.num_heads)
        self.buckets = self.add_weight(shape, normal(self.stddev), name="buckets", autocast=False)

    def call(self, token_ids: Tensor) -> Tensor:
        """(B, L) to (1, N, L, L). A packed text's tokens are adjacent, so one row serves all."""
        columns = row_positions(token_ids)
        distance = ops.clip(columns[:, None, :] - columns[:, :, None], -_FARTHEST, _FARTHEST)
        by_distance = kernels.gather(self.buckets.value, ops.convert_to_tensor(_buckets()))
        return ops.transpose(kernels.gather(by_distance, distance + _FARTHEST), (0, 3, 1, 2))


def _buckets() -> np.ndarray:
    """For each key − query: one bucket a distance under 8, then two each time that it doubles."""
    distance = np.arange(-_FARTHEST, _FARTHEST + 1)
    far = np.minimum(2 + 2 * np.log2(np.maximum(abs(distance), 1)), 15)
    return (np.where(abs(distance) < 8, abs(distance), far) + 16 * (distance > 0)).astype(np.int32)
