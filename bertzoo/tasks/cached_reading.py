"""A decoder that reads each token once, and keeps its keys and values.

Tokens fill the cache's slots in the order that they come, and a mask says which slots each may
see. So prompts of unequal length are padded on the left, and beams share one row: a beam sees the
slots of its ancestors, and nothing has to move when one beam replaces another.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backbones import Transformer
from bertzoo.backends import backend
from bertzoo.tasks.runner import check_finite
from bertzoo.text.decoding import Decoding

# Prompts are read this many tokens at a time, so that their length is no new shape to compile.
_PROMPT_CHUNK = 32
_LEAST_SLOTS = 256


class CachedReader:
    """See `decoding.Reader`. `start` takes an empty cache, and gives the function for a step."""

    def __init__(
        self,
        start: Callable[[list[Any]], Any],
        backbone: Transformer,
        prompts: Sequence[list[int]],
        decoding: Decoding,
    ) -> None:
        self.count, config = len(prompts), backbone.config
        rows = _power_of_two(len(prompts))
        width = -(-max(map(len, prompts)) // _PROMPT_CHUNK) * _PROMPT_CHUNK
        slots = max(
            _LEAST_SLOTS, _power_of_two(width + decoding.max_new_tokens * decoding.num_beams)
        )
        shape = (rows * config.num_heads, slots, config.hidden_size // config.num_heads)
        dtype = backend().cache_dtype(backbone.compute_dtype)
        cache = [ops.zeros(shape, dtype) for _ in range(2 * config.num_layers)]
        self.step, self.used = start(cache), 0

        token_ids, is_real = np.zeros((rows, width), np.int32), np.zeros((rows, slots), bool)
        for row, prompt in enumerate(prompts):
            token_ids[row, -len(prompt) :], is_real[row, width - len(prompt) : width] = prompt, True
        positions = np.maximum(np.cumsum(is_real, axis=1) - 1, 0)
        for first in range(0, width, _PROMPT_CHUNK):
            chunk = np.arange(first, first + _PROMPT_CHUNK)
            earlier = is_real[:, None] & (np.arange(slots) < chunk[:, None])
            visible = self._run(token_ids[:, chunk], positions[:, chunk], earlier, wanted=1)
        self.visible, self.positions = visible[:, -1:], positions[:, -1:]

    def read(self, tokens: np.ndarray, parents: np.ndarray) -> None:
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
                "attention_mask": visible[:, None],
                "first_slot": np.array(self.used, np.int32),
                "wanted": np.tile(np.arange(count - wanted, count, dtype=np.int32), (rows, 1)),
            }
        )
        self.logits, self.used = (
            check_finite(ops.convert_to_numpy(logits)[: self.count]),
            self.used + count,
        )
        return visible


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
