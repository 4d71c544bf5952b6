"""What a decoder remembers of the tokens that it has read."""

from dataclasses import dataclass

from bertzoo.backends import Tensor


@dataclass
class KeyValueCache:
    """One block's keys and values, each (B × N, T, D). Later tokens never change them.

    Rows and heads share an axis, since XLA copies a whole cache to drop an axis of size 1.
    """

    keys: Tensor
    values: Tensor
    start: Tensor  # the slot, of T, for the first new token
