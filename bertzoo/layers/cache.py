"""What a decoder remembers of the tokens that it has read."""

from dataclasses import dataclass

from keras import ops

from bertzoo.backends import Tensor, backend


@dataclass
class KeyValueCache:
    """One block's keys and values, each (B, N, T, D). Later tokens never change them."""

    keys: Tensor
    values: Tensor
    start: Tensor  # the slot, of T, for the first new token

    def extend(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the new tokens', (B, L, N, D), and return all slots, (B, T, N, D)."""
        self.keys = backend().write_slots(self.keys, self.start, ops.swapaxes(key, 1, 2))
        self.values = backend().write_slots(self.values, self.start, ops.swapaxes(value, 1, 2))
        return ops.swapaxes(self.keys, 1, 2), ops.swapaxes(self.values, 1, 2)
