"""Low-rank adaptation (LoRA): a frozen kernel W is used as W + AB, where A and B are thin."""

from typing import Any

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape, Sublayer


class LowRankAdapter(Sublayer):
    """`x @ a @ b`, times `alpha / rank`. It starts as zero, since `b` does."""

    alpha = 16  # with this scale, one learning rate suits every rank

    def __init__(self, rank: int, units: int, **kwargs: Any) -> None:
        super().__init__(name="adapter", **kwargs)
        self.rank, self.units = rank, units

    def build(self, x_shape: InputShape) -> None:
        def fixed_noise(shape: tuple[int, int], dtype: str) -> Tensor:  # so a seeded run repeats
            noise = np.random.RandomState(0).uniform(-1, 1, shape) / shape[0] ** 0.5
            return ops.convert_to_tensor(noise.astype(dtype))

        self.a = self.add_weight((x_shape[-1], self.rank), fixed_noise, name="a", autocast=False)
        self.b = self.add_weight((self.rank, self.units), "zeros", name="b", autocast=False)

    def call(self, x: Tensor) -> Tensor:
        narrow = kernels.linear(x, self.a.value, None) * (self.alpha / self.rank)
        return kernels.linear(narrow, self.b.value, None)

    def change(self) -> np.ndarray:
        """What it adds to the kernel."""
        return self.a.numpy() @ self.b.numpy() * np.float32(self.alpha / self.rank)
