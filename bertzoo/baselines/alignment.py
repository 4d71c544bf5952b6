"""Attention as it began: a decoder looks back at the source for each word that it writes.

Axes: Q queries, K keys. All of it is in float32.
"""

from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.baselines.lstm import edges
from bertzoo.layers.base import InputShape
from bertzoo.notices import check_choice

LUONG_SCORES = ("dot", "general", "concat")


@keras.saving.register_keras_serializable("bertzoo")
class LuongAttention(keras.Layer):
    """The three scores of Luong et al. (2015), for a query q and a source vector k.

    "dot" is q · k, "general" is q · Wk, and "concat" is v · tanh(W[q; k]) with `units` rows in W.
    """

    def __init__(self, units: int, score: str = "general", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        check_choice("score", score, LUONG_SCORES)
        self.units, self.score = units, score

    def build(self, query_shape: InputShape, memory_shape: InputShape) -> None:
        def matrix(name: str, *shape: int | None) -> keras.Variable:
            return self.add_weight(shape, "glorot_uniform", name=name)

        if self.score == "general":
            self.key_kernel = matrix("key_kernel", memory_shape[-1], query_shape[-1])
        elif self.score == "concat":  # W in two halves, so that each key is multiplied once
            self.query_kernel = matrix("query_kernel", query_shape[-1], self.units)
            self.key_kernel = matrix("key_kernel", memory_shape[-1], self.units)
            self.vector = matrix("vector", 1, self.units)

    def call(
        self, query: Tensor, memory: Tensor, visible: Tensor = None, keys: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """From (B, Q, H) and (B, K, H), each query's context, (B, Q, H), and weights, (B, Q, K).

        `visible` is boolean and broadcasts to the weights. `keys` avoids recomputing them.
        """
        scores = self.scores(query, self.keys(memory) if keys is None else keys)
        weights = ops.softmax(scores if visible is None else ops.where(visible, scores, -1e30))
        return ops.matmul(weights, memory), weights

    def keys(self, memory: Tensor) -> Tensor:
        """The part of the scores that does not depend on the query."""
        return memory if self.score == "dot" else ops.matmul(memory, self.key_kernel)

    def scores(self, query: Tensor, keys: Tensor) -> Tensor:
        """(B, Q, K)"""
        if self.score != "concat":
            return ops.einsum("BQH,BKH->BQK", query, keys)
        both = ops.matmul(query, self.query_kernel)[:, :, None] + keys[:, None]
        return ops.sum(ops.tanh(both) * self.vector, axis=-1)


@keras.saving.register_keras_serializable("bertzoo")
class BahdanauAttention(LuongAttention):
    """The additive score of Bahdanau et al. (2015): v · tanh(Wq + Uk).

    It is what Luong calls "concat". They differ in the query: see `AttentionDecoder`.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, "concat", **kwargs)


@keras.saving.register_keras_serializable("bertzoo")
class AttentionPooling(keras.Layer):
    """Weighs a text's tokens by v · tanh(Wx + b): attention whose one query is learned."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def build(self, x_shape: InputShape) -> None:
        width = x_shape[-1]
        self.kernel = self.add_weight((width, width), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")
        self.vector = self.add_weight((1, width), "glorot_uniform", name="vector")

    def call(self, x: Tensor, numbers: Tensor) -> Tensor:
        """(B, L, L): at each position, the weights of its own text's tokens. They add up to 1."""
        scores = ops.sum(ops.tanh(ops.matmul(x, self.kernel) + self.bias) * self.vector, axis=-1)
        # [CLS] and [SEP] have seen the whole text, and would take the weight from its words.
        scores = ops.where(ops.logical_or(*edges(numbers)), -1e4, scores)
        own_text = ops.equal(numbers[:, :, None], numbers[:, None])
        return ops.softmax(ops.where(own_text, scores[:, None], -1e30))
