"""The KV cache: a decoder computes each token's keys and values once, and keeps them.

Tokens fill the cache's T slots in the order that they come, and a mask says which slots each may
see. So prompts of unequal length are padded on the left, and beams share one row: a beam sees the
slots of its ancestors, and nothing has to move when one beam replaces another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor
from bertzoo.backends.compiling import StartDecoding, compiler
from bertzoo.backends.distribution import distribution
from bertzoo.inference.decoding import Decoding
from bertzoo.inference.runner import check_finite
from bertzoo.layers.attention import AttentionPattern, scaled_dot_product_attention

# Prompts are read this many tokens at a time, so that their length is no new shape to compile.
_PROMPT_CHUNK = 32
_LEAST_SLOTS = 256


@dataclass
class KeyValueCache:
    """One block's keys and values, each (B × N, T, D).

    Rows and heads share an axis, since XLA copies a whole cache to drop an axis of size 1.
    """

    keys: Tensor
    values: Tensor
    start: Tensor  # the slot for the first new token

    def attend(self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, *_: Any) -> Tensor:
        """Store the new keys and values, then attend to the slots. The tensors are (B, N, L, D)."""
        rows, heads, length, width = shape = query.shape
        if not compiler.compiles:  # any shape will do, so write in place and skip the empty slots
            end = int(self.start) + length
            keys = self.keys.reshape(rows, heads, -1, width)[:, :, :end]
            values = self.values.reshape(rows, heads, -1, width)[:, :, :end]
            keys[:, :, -length:], values[:, :, -length:] = key, value
            used = AttentionPattern(given_mask=pattern.mask[..., :end])
            return scaled_dot_product_attention(query, keys, values, used)
        dtype, corner = query.dtype, ops.stack([0 * self.start, self.start, 0 * self.start])
        flat = (ops.reshape(each, (-1, length, width)) for each in (query, key, value))
        query, key, value = (ops.cast(each, self.keys.dtype) for each in flat)
        self.keys = ops.slice_update(self.keys, corner, key)
        self.values = ops.slice_update(self.values, corner, value)
        by_head = AttentionPattern(given_mask=ops.repeat(pattern.mask[:, 0], heads, 0))
        context = scaled_dot_product_attention(query, self.keys, self.values, by_head)
        return ops.cast(ops.reshape(context, shape), dtype)


def empty_cache(backbone: Transformer, rows: int, slots: int) -> list[Tensor]:
    """Each block's keys, then its values."""
    config = backbone.config
    shape = (rows * config.num_heads, slots, config.hidden_size // config.num_heads)
    # On a CPU, XLA would upcast a half-precision cache to write to it, and so copy it.
    is_xla_on_cpu = compiler.compiles and not distribution.accelerators()
    dtype = "float32" if is_xla_on_cpu else backbone.compute_dtype
    return [ops.zeros(shape, dtype) for _ in range(2 * config.num_layers)]


def encode_cached(
    backbone: Transformer, inputs: dict[str, Tensor], cache: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The new tokens' vectors, and the cache with their keys and values from `first_slot` on."""
    pairs = zip(cache[::2], cache[1::2], strict=True)
    caches = [KeyValueCache(*pair, inputs["first_slot"]) for pair in pairs]
    patterns = [AttentionPattern(given_mask=inputs["visible"], kv_cache=each) for each in caches]
    x = backbone.encode(inputs, False, patterns=patterns)
    return x, [part for each in caches for part in (each.keys, each.values)]


class KvCacheDecoder:
    """A `decoding.Decoder` for a transformer."""

    def __init__(
        self, start: StartDecoding, backbone: Transformer, prompts: list[Any], decoding: Decoding
    ) -> None:
        self.count, rows = len(prompts), _power_of_two(len(prompts))
        width = -(-max(map(len, prompts)) // _PROMPT_CHUNK) * _PROMPT_CHUNK
        needed = width + decoding.max_new_tokens * decoding.num_beams
        slots = max(_LEAST_SLOTS, _power_of_two(needed))
        self.step, self.used = start(empty_cache(backbone, rows, slots)), 0

        token_ids, is_real = np.zeros((rows, width), np.int32), np.zeros((rows, slots), bool)
        for row, prompt in enumerate(prompts):
            token_ids[row, -len(prompt) :], is_real[row, width - len(prompt) : width] = prompt, True
        positions = np.maximum(np.cumsum(is_real, axis=1) - 1, 0)
        for first in range(0, width, _PROMPT_CHUNK):
            chunk = np.arange(first, first + _PROMPT_CHUNK)
            earlier = is_real[:, None] & (np.arange(slots) < chunk[:, None])
            visible = self._run(token_ids[:, chunk], positions[:, chunk], earlier, wanted=1)
        self.visible, self.positions = visible[:, -1:], positions[:, -1:]

    def advance(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        spare_rows = ((0, len(self.visible) - self.count), (0, 0))
        tokens, parents = np.pad(tokens, spare_rows), np.pad(parents, spare_rows)
        self.positions = self.positions + 1
        positions = np.broadcast_to(self.positions, tokens.shape)
        earlier = self.visible[np.arange(len(parents))[:, None], parents]
        self.visible = self._run(tokens, positions, earlier, wanted=tokens.shape[1])

    def _run(
        self, token_ids: np.ndarray, positions: np.ndarray, earlier: np.ndarray, wanted: int
    ) -> np.ndarray:
        """Read tokens into the next slots, score after the last `wanted`, and return the mask."""
        rows, count = token_ids.shape
        visible = earlier | np.eye(count, earlier.shape[-1], self.used, bool)
        logits = self.step(
            {
                "token_ids": token_ids,
                "position_ids": positions.astype(np.int32),
                "visible": visible[:, None],
                "first_slot": np.array(self.used, np.int32),
                "wanted": np.tile(np.arange(count - wanted, count, dtype=np.int32), (rows, 1)),
            }
        )
        self.logits = check_finite(ops.convert_to_numpy(logits)[: self.count])
        self.used += count
        return visible


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
