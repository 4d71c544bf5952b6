"""An LSTM decoder between two steps: all that it knows of its own output is its state."""

import keras
import numpy as np
from keras import ops

from bertzoo.backends.compiling import Function
from bertzoo.inference.runner import check_finite
from bertzoo.text.sequences import Sequences

_NARROWEST = 32


class LstmDecoder:
    """A `decoding.Decoder`. Sizes are rounded up, so that few shapes are compiled.

    `begin` encodes padded sources and gives the first state. `step` reads a token for each beam.
    """

    def __init__(
        self,
        begin: Function,
        step: Function,
        sources: Sequences,
        beams: int,
        opening: int,
        known_tokens: int,
    ) -> None:
        self.step, self.count, self.known_tokens = step, len(sources), known_tokens
        rows = next(size for size in (1, 8, 16, 32, 64) if size >= len(sources))
        width = max(_NARROWEST, 1 << int(sources.lengths.max() - 1).bit_length())
        self.rows = np.arange(rows).clip(max=self.count - 1)  # the spare ones repeat the last
        padded = {
            "token_ids": sources.pad(sources.token_ids, width)[self.rows],
            "padding_mask": sources.pad(np.ones_like(sources.token_ids), width)[self.rows],
        }
        source, state = keras.tree.map_structure(ops.convert_to_numpy, begin(padded))
        self.source = {name: array.repeat(beams, axis=0) for name, array in source.items()}
        self.state = state[:, None]
        self.advance(np.full((self.count, beams), opening), np.zeros((self.count, beams), int))

    def advance(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        state = self.state[self.rows[:, None], parents[self.rows]]
        inputs = {
            "token_ids": tokens[self.rows].reshape(-1, 1).astype(np.int32),
            "state": state.reshape(-1, state.shape[-1]),
        }
        logits, self.state, self.weights = (
            ops.convert_to_numpy(each).reshape(*state.shape[:2], -1)[: self.count]
            for each in self.step(inputs | self.source)
        )
        self.logits = check_finite(logits[..., : self.known_tokens])
