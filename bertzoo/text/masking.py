"""Masking for the masked language model: choosing the tokens to predict, and hiding them."""

import math
from typing import NamedTuple

import numpy as np

from bertzoo.text.tokenizer import Tokenizer

NOISE_KINDS = 3


class MaskProbabilities(NamedTuple):
    """That a chosen token becomes [MASK], or a random token. Otherwise it stays as it is."""

    mask: float = 0.8
    random: float = 0.1


class Masked(NamedTuple):
    token_ids: np.ndarray  # (B, L) what the model sees
    positions: np.ndarray  # (B, P) the chosen ones, and then filler
    targets: np.ndarray  # (B, P) what was there
    is_chosen: np.ndarray  # (B, P) False for the filler


class Masker:
    """Chooses `rate` of each row's tokens, and at least one. Special tokens are never chosen."""

    def __init__(
        self, tokenizer: Tokenizer, rate: float, whole_word: bool, odds: MaskProbabilities
    ) -> None:
        self.rate, self.odds, self.mask_id = rate, odds, tokenizer.id_of("mask_token")
        self.is_special = tokenizer.is_special
        self.ordinary_ids = np.flatnonzero(~self.is_special)
        self.joins_previous = tokenizer.spelling.continues_a_word & whole_word

    def __call__(self, token_ids: np.ndarray, is_real: np.ndarray, noise: np.ndarray) -> Masked:
        """`noise` is (NOISE_KINDS, B, L), uniform in [0, 1). Each row depends on its own alone."""
        priority, outcome, random_draw = noise
        eligible = is_real & ~self.is_special[token_ids]
        slots = math.ceil(self.rate * token_ids.shape[1])
        # Rounding at random keeps the rate true. The first token is [CLS], so its noise is spare.
        wanted = (self.rate * eligible.sum(1, keepdims=True) + outcome[:, :1]).astype(int)
        chosen = self._choose(token_ids, eligible, priority, wanted, slots)

        random_tokens = self.ordinary_ids[(random_draw * len(self.ordinary_ids)).astype(int)]
        seen = np.where(chosen & (outcome < sum(self.odds)), random_tokens, token_ids)
        seen[chosen & (outcome < self.odds.mask)] = self.mask_id
        positions = np.argsort(~chosen, axis=1, kind="stable")[:, :slots]
        return Masked(
            seen.astype(np.int32),
            positions.astype(np.int32),
            np.take_along_axis(token_ids, positions, axis=1),
            np.take_along_axis(chosen, positions, axis=1),
        )

    def _choose(
        self,
        token_ids: np.ndarray,
        eligible: np.ndarray,
        priority: np.ndarray,
        wanted: np.ndarray,
        slots: int,
    ) -> np.ndarray:
        """Take words in random order while they fit, then make up the count with single tokens."""
        joins = self.joins_previous[token_ids] & eligible & np.roll(eligible, 1, axis=1)
        joins[:, 0] = False
        word = np.cumsum(~joins).reshape(joins.shape) - 1
        word_priority = np.where(eligible, priority, 2)[~joins][word]
        order = np.argsort(word_priority, axis=1, kind="stable")

        def in_order(array: np.ndarray) -> np.ndarray:
            return np.take_along_axis(array, order, axis=1)

        size, may = in_order(np.bincount(word.ravel())[word]), in_order(eligible)
        tokens_so_far = np.cumsum(size * in_order(~joins), axis=1)  # to the end of this word
        taken = may & (tokens_so_far <= np.maximum(wanted, size[:, :1]))
        taken[:, slots:] = False
        singles = may & ~taken & (size == 1)
        taken |= singles & (np.cumsum(singles, axis=1) <= wanted - taken.sum(axis=1, keepdims=True))
        chosen = np.empty_like(taken)
        np.put_along_axis(chosen, order, taken, axis=1)
        return chosen
