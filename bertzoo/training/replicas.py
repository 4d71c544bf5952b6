"""Sharing each step among several devices and processes."""

from typing import Any

import keras
import numpy as np

from bertzoo.backends.distribution import distribution
from bertzoo.training.batches import Batch, Batches


def distribute() -> int:
    """Train on every device and process, and return their number. Call it before `load`.

    On one machine, JAX and TensorFlow need nothing more. PyTorch, and several machines, need a
    launcher: see docs/scaling.md.
    """
    distribution.distribute()
    return distribution.replicas().count


class Stream(keras.utils.PyDataset):
    """This process's shares of the batches from step `first` on. Keras splits them into epochs."""

    num_batches = None

    def __init__(self, batches: Batches, first: int) -> None:
        super().__init__()
        self.batches, self.first = batches, first
        self.replicas = distribution.replicas()

    def __getitem__(self, index: int) -> Batch:
        local = self.replicas.local
        if not self.replicas.share_one_array:  # then the framework deals them out in turn
            step, turn = divmod(index, len(local))
            return self.batches.share(self.first + step, local[turn])
        shares = [_shifted(self.batches.share(self.first + index, each), each) for each in local]
        return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *shares)


def _shifted(share: Batch, replica: int) -> Batch:
    """Renumber what counts from the start of a share, to count from the start of the batch."""
    inputs: dict[str, Any] = dict(share[0])
    if "first_tokens" in inputs:
        first, numbers = inputs["first_tokens"], inputs["sequence_ids"]
        inputs["first_tokens"] = np.where(first < 0, first, first + replica * numbers.size)
        inputs["sequence_ids"] = np.where(numbers, numbers + replica * first.size, numbers)
    return inputs, *share[1:]
