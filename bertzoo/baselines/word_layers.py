"""A word's vector before any context: looked up in a table, or built from its characters."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.baselines.characters import FIRST_MARK, WORD_LENGTH
from bertzoo.layers.base import InputShape
from bertzoo.layers.projection import Projection, normal


@keras.saving.register_keras_serializable("bertzoo")
class TokenTable(keras.Layer):
    """A vector for each token. Unlike Keras's `Embedding`, it trains alike on every backend."""

    def __init__(self, vocab_size: int, width: int, stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.vocab_size, self.width, self.stddev = vocab_size, width, stddev

    def build(self, token_ids_shape: InputShape) -> None:
        shape = (self.vocab_size, self.width)
        self.table = self.add_weight(shape, normal(self.stddev), name="table", autocast=False)

    def call(self, token_ids: Tensor) -> Tensor:
        return kernels.gather(self.table.value, ops.cast(token_ids, "int32"))


@keras.saving.register_keras_serializable("bertzoo")
class Highway(keras.Layer):
    """A dense layer with a gate, which says how much of it replaces the input."""

    def build(self, x_shape: InputShape) -> None:
        width = int(x_shape[-1] or 0)
        self.gate, self.transform = (
            Projection(width, width**-0.5, activation, dtype=self.dtype_policy, name=name)
            for name, activation in (("gate", None), ("transform", "relu"))
        )
        self.gate.build(x_shape)
        self.transform.build(x_shape)
        self.gate.bias.assign(self.gate.bias - 2)  # at first, most of the input passes

    def call(self, x: Tensor) -> Tensor:
        share = ops.sigmoid(self.gate.call(x))
        return share * self.transform.call(x) + (1 - share) * x


@keras.saving.register_keras_serializable("bertzoo")
class CharacterCnn(keras.Layer):
    """Convolutions over a word's characters, then max pooling. Each filter is a (width, count).

    Highway layers and a projection to `units` follow. So any word has a vector, also a new one.
    """

    def __init__(
        self,
        units: int,
        filters: Sequence[Sequence[int]],
        character_size: int = 16,
        num_highways: int = 1,
        activation: str = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        dtype, self.activation = self.dtype_policy, activation
        self.widths = tuple(width for width, _ in filters)
        self.characters = TokenTable(261, character_size, 1.0, name="characters")
        self.filters = [
            Projection(count, (width * character_size) ** -0.5, dtype=dtype, name=f"filters_{at}")
            for at, (width, count) in enumerate(filters)
        ]
        self.highways = [Highway(dtype=dtype, name=f"highway_{at}") for at in range(num_highways)]
        self.matches = sum(count for _, count in filters)
        self.out = Projection(units, self.matches**-0.5, dtype=dtype, name="out")

    def build(self, character_ids_shape: InputShape) -> None:
        self.characters.build(character_ids_shape)
        for width, filters in zip(self.widths, self.filters, strict=True):
            filters.build((None, width * self.characters.width))
        for highway in self.highways:
            highway.build((None, self.matches))
        self.out.build((None, self.matches))

    def call(self, character_ids: Tensor) -> Tensor:
        """(B, L, 50), as ELMo's tokenizer gives them, to (B, L, units)."""
        ids = ops.cast(ops.reshape(character_ids, (-1, WORD_LENGTH)), "int32")
        ids = ops.where(ids < FIRST_MARK, ids, ids - FIRST_MARK + 256)  # marks follow the bytes
        x, best = ops.cast(self.characters.call(ids), self.compute_dtype), []
        for width, filters in zip(self.widths, self.filters, strict=True):
            places = WORD_LENGTH - width + 1
            windows = ops.concatenate([x[:, at : at + places] for at in range(width)], axis=-1)
            best.append(ops.max(filters.call(windows), axis=1))
        x = kernels.activate(ops.concatenate(best, axis=-1), self.activation)
        for highway in self.highways:
            x = highway.call(x)
        return ops.reshape(self.out.call(x), (*ops.shape(character_ids)[:2], self.out.units))
