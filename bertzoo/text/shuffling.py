"""A random permutation of any size, in constant memory."""

import random


class Shuffle:
    """`shuffle[i]` is the i-th of the numbers below `count`, in an order that `rng` picks."""

    def __init__(self, count: int, rng: random.Random) -> None:
        self.count, self.bits = count, max(count - 1, 3).bit_length()
        self.keys = [(rng.getrandbits(self.bits) | 1, rng.getrandbits(self.bits)) for _ in range(4)]

    def __getitem__(self, index: int) -> int:
        # Each line is a bijection on `bits`-bit integers. Repeating until the result is in range
        # (cycle walking) gives a bijection on the integers below `count`.
        while True:
            for odd, addend in self.keys:
                index = (index * odd + addend) % (1 << self.bits)
                index ^= index >> self.bits // 2
            if index < self.count:
                return index
