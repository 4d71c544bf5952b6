"""Which keys each query attends to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from keras import ops

from bertzoo.backends import Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class AttentionPattern:
    """What attention must know of a batch. Each kernel makes its own mask or offsets from it."""

    sequence_ids: Tensor = None  # (B, L) in packed rows: the text that each token belongs to
    most_texts: Any = None  # in packed rows: how many texts they may hold in all
    padding_mask: Tensor = None  # (B, L) in padded rows: whether each token is real
    positions: Tensor = None  # (B, L) or (1, L): where each token is in its text
    causal: bool = False  # whether a token sees only itself and those before it
    window: int | None = None  # how many tokens it sees on each side, if not all
    rotation: tuple[Tensor, Tensor] | None = None  # for rotary positions: see `positions.py`
    bias: Tensor = None  # for relative positions: (1, N, L, L), added to the scores
    given_mask: Tensor = None  # a caller's own booleans, where there are no ids or padding mask
    kv_cache: Any = None  # in generation: the keys and values of the earlier tokens

    @classmethod
    def of(cls, attention_mask: Self | Tensor) -> Self:
        """A pattern as it is, or the pattern for a boolean mask or None."""
        return attention_mask if isinstance(attention_mask, cls) else cls(given_mask=attention_mask)

    @cached_property
    def mask(self) -> Tensor:
        """Booleans that broadcast to (B, 1, queries, keys), or None if every key is seen.

        Each query has at least one key, so that its softmax is defined.
        """
        mask = self.given_mask
        if (ids := self.sequence_ids) is not None:
            mask = ops.equal(ids[:, None, :, None], ids[:, None, None, :])
        elif self.padding_mask is not None:
            real = ops.cast(self.padding_mask, "bool")[:, None, None, :]
            mask = real | ~ops.any(real, axis=-1, keepdims=True)  # an empty row sees its padding
        if not self.causal and self.window is None:
            return mask
        distance = self.positions[:, None, :, None] - self.positions[:, None, None, :]
        near = distance >= (0 if self.causal else -(self.window or 0))
        if self.window is not None:
            near &= distance <= self.window
        if self.sequence_ids is None and mask is not None:
            mask = mask | ops.equal(distance, 0)  # padding may have no real token in reach
        return near if mask is None else near & mask
