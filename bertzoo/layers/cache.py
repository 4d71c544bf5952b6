"""What a decoder remembers of the tokens that it has read."""

from dataclasses import dataclass

from keras import ops

from bertzoo.backends import Tensor, backend


@dataclass
class KeyValueCache:
    """One block's keys and values, each (B × N, T, D). Later tokens never change them.

    Rows and heads share an axis, since XLA copies a whole cache to drop an axis of size 1.
    """

    keys: Tensor
    values: Tensor
    start: Tensor  # the slot, of T, for the first new token

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """Store the new tokens' keys and values, (B, L, N, D), then attend over all slots."""
        dtype, (rows, length, heads, width) = query.dtype, query.shape
        query, key, value = (
            ops.cast(ops.reshape(ops.swapaxes(part, 1, 2), (-1, length, width)), self.keys.dtype)
            for part in (query, key, value)
        )
        self.keys = backend().write_slots(self.keys, self.start, key)
        self.values = backend().write_slots(self.values, self.start, value)
        mixed = backend().attend_by_head(
            query, self.keys, self.values, ops.repeat(mask[:, 0], heads, 0)
        )
        return ops.cast(ops.swapaxes(ops.reshape(mixed, (rows, heads, length, width)), 1, 2), dtype)
