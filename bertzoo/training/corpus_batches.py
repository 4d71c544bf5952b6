"""What the batches of a corpus share: full rows, from all over it, in a random order."""

import functools
import math
import random

from bertzoo.text.documents import Documents
from bertzoo.text.packing import Shape
from bertzoo.text.shuffling import Shuffle
from bertzoo.training.batches import Batches, Batching


class CorpusBatches(Batches):
    """A row depends only on the seed, the epoch and its number.

    So a process makes just its own, and a run is the same on any number of devices.
    """

    def __init__(self, documents: Documents, width: int, batching: Batching, rows: float) -> None:
        self.documents, self.batching = documents, batching
        self.shape = Shape(math.ceil(batching.size / batching.replicas), width)
        self.per_epoch = batching.batches_for(rows)
        self.rows_in_epoch = self.per_epoch * batching.size
        self.description = (
            f"{len(documents):,} documents of {documents.token_count:,} tokens in all"
        )
        self.digest = documents.digest
        self.tokens_per_batch = batching.size * width
        self._epoch_plan = functools.lru_cache(maxsize=2)(self._plan_epoch)

    def places(self, step: int, replica: int) -> tuple[dict[int, int], float]:
        """For each of a share's rows, by its number in the run, its place in the corpus's order.

        Also a shift, from 0 to 1, that makes the rows' cuts fall elsewhere each epoch.
        """
        size, (order, shift) = self.batching.size, self._epoch_plan(step // self.per_epoch)
        numbers = range(step * size + replica, (step + 1) * size, self.batching.replicas)
        return {number: order[number % self.rows_in_epoch] for number in numbers}, shift

    def _plan_epoch(self, epoch: int) -> tuple[Shuffle | range, float]:
        rng, count = random.Random(f"{self.batching.seed} {epoch}"), self.rows_in_epoch
        order = Shuffle(count, rng) if self.batching.shuffle else range(count)
        return order, rng.random() if epoch else 0
