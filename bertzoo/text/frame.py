"""The special tokens around a text or a pair, and the room that they leave."""

from typing import Any, NamedTuple

import numpy as np
import tokenizers

from bertzoo.text.sequences import Sequences, spans


class Frame(NamedTuple):
    """A pair as five runs of tokens: opening, first text, separator, second text, closing."""

    ids: np.ndarray
    starts: np.ndarray
    segments: np.ndarray
    extras: dict[str, np.ndarray]  # for each of `ids`, as in `Sequences`

    @classmethod
    def of(cls, engine: tokenizers.Tokenizer) -> Frame:
        one_token = engine.encode("a", add_special_tokens=False)
        one_token.truncate(1)
        sample = engine.post_process(one_token, one_token)
        first, second = np.flatnonzero(np.equal(sample.special_tokens_mask, 0))
        starts = np.array([0, first, first + 1, second, second + 1])
        segments = np.take(sample.type_ids, starts, mode="clip")
        return cls(np.array(sample.ids, np.int32), starts, segments.astype(np.int32), {})

    def lengths(self, is_pair: np.ndarray) -> np.ndarray:
        """The length of each run around empty texts."""
        runs = np.diff(self.starts, append=len(self.ids))
        return runs * np.where(is_pair[..., None], [1, 0, 1, 0, 1], [1, 0, 0, 0, 1])

    def around(
        self, pieces: Sequences, starts: np.ndarray, lengths: np.ndarray, is_pair: np.ndarray
    ) -> Sequences:
        run_starts, run_lengths = np.tile(self.starts, (len(starts), 1)), self.lengths(is_pair)
        run_starts[:, 1::2], run_lengths[:, 1::2] = starts + len(self.ids), lengths
        taken = spans(run_starts.ravel(), run_lengths.ravel())

        def framed(own: Any, theirs: Any) -> np.ndarray:
            return np.concatenate([own, theirs])[taken]

        has_offsets = len(pieces.offsets) == len(pieces.token_ids)
        nowhere = np.zeros((len(self.ids), 2), np.int32)
        return Sequences(
            framed(self.ids, pieces.token_ids),
            np.repeat(self.segments * is_pair[:, None], run_lengths.ravel()),
            run_lengths.sum(axis=1),
            framed(nowhere, pieces.offsets) if has_offsets else pieces.offsets,
            {name: framed(own, pieces.extras[name]) for name, own in self.extras.items()},
        )


def truncate_longest_first(lengths: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Shorten the longer side of each pair first. The longer side gets an odd token."""
    first, second = lengths.T
    half = (room + (first > second)) // 2
    first = np.minimum(first, np.maximum(half, room - second))
    return np.stack([first, np.minimum(second, room - first)], axis=1)
