"""The block of GPT-2 and ModernBERT, which normalizes before each sublayer and not after it."""

from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.layers.attention_pattern import AttentionPattern
from bertzoo.layers.base import InputShape, direct_calls
from bertzoo.layers.block import EncoderBlock, Keep


@keras.saving.register_keras_serializable("bertzoo")
class PreNormBlock(EncoderBlock):
    """Its residual stream is never normalized and grows large, so it stays in float32.

    Without `first_norm`, the input has just been normalized, and is not normalized again.
    """

    def __init__(self, first_norm: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first_norm = first_norm

    def build(self, x_shape: InputShape) -> None:
        for part in self.attention, self.feed_forward, self.feed_forward_norm:
            part.build(x_shape)
        if self.first_norm:
            self.attention_norm.build(x_shape)
        else:
            self.attention_norm.built = True  # without weights

    def call(self, x: Tensor, attention_mask: Any = None, training: bool = False) -> Tensor:
        return self.call_only(lambda x: x, x, AttentionPattern.of(attention_mask), training)

    @direct_calls()
    def call_only(self, keep: Keep, x: Tensor, pattern: AttentionPattern, training: bool) -> Tensor:
        dropout = self._dropout(training)
        context = self.attention.context(self._normalized(x), pattern, training)
        x = _add(keep(x), dropout(self.attention.out(keep(context))))
        return _add(x, dropout(self.feed_forward(self.feed_forward_norm(x))))

    def attention_maps(self, x: Tensor, pattern: AttentionPattern) -> Tensor:
        return self.attention.maps(self._normalized(x), pattern)

    def _normalized(self, x: Tensor) -> Tensor:
        return self.attention_norm(x) if self.first_norm else ops.cast(x, self.compute_dtype)


def _add(x: Tensor, y: Tensor) -> Tensor:
    return ops.add(ops.cast(x, "float32"), y)
