"""The batches of a corpus: full rows, from all over it, in a random order."""

import functools
import math
import random

import numpy as np

from bertzoo.text.documents import Documents
from bertzoo.text.packing import Shape
from bertzoo.text.shuffling import Shuffle
from bertzoo.training.batches import Batch, Batches, Batching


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

        Also a shift, from 0 to 1, that moves the row boundaries each epoch.
        """
        size, (order, shift) = self.batching.size, self._epoch_plan(step // self.per_epoch)
        numbers = range(step * size + replica, (step + 1) * size, self.batching.replicas)
        return {number: order[number % self.rows_in_epoch] for number in numbers}, shift

    def _plan_epoch(self, epoch: int) -> tuple[Shuffle | range, float]:
        rng, count = random.Random(f"{self.batching.seed} {epoch}"), self.rows_in_epoch
        order = Shuffle(count, rng) if self.batching.shuffle else range(count)
        return order, rng.random() if epoch else 0


class RunningBatches(CorpusBatches):
    """For a causal language model: running text, in which each document attends only to itself."""

    def __init__(
        self, documents: Documents, width: int, batching: Batching, end_id: int | None = None
    ) -> None:
        self.end_id = end_id  # the target after a document's last token, if there is one
        # One more row, since after the first epoch the row boundaries are shifted.
        super().__init__(documents, width, batching, rows=documents.token_count / width + 1)

    def row_starts(self, step: int, replica: int) -> list[int]:
        """Positions in the corpus. A row may begin before the text does, or end after it."""
        (places, shift), first = self.places(step, replica), self.documents.map().span.start
        return [first + int((place - shift) * self.shape.width // 1) for place in places.values()]

    def share(self, step: int, replica: int) -> Batch:
        text = self.documents.map()
        token_ids, positions, numbers, targets, has_target = np.zeros((5, *self.shape), np.int32)
        for row, first in enumerate(self.row_starts(step, replica)):
            start, end = max(first, text.span.start), min(first + self.shape.width, text.span.stop)
            while start < end:
                document = text.document_at(start)
                stop = min(end, document.stop)
                own = row, slice(start - first, stop - first)
                token_ids[own], positions[own] = text.tokens[start:stop], np.arange(stop - start)
                numbers[own] = 1 + start - first
                following = text.tokens[start + 1 : min(stop + 1, document.stop)]
                if stop == document.stop and self.end_id is not None:
                    following = np.append(following, self.end_id)
                targets[own][: len(following)], has_target[own][: len(following)] = following, 1
                start = stop
        inputs = {"position_ids": positions, "sequence_ids": numbers, "token_ids": token_ids}
        return inputs, targets, has_target.astype(np.float32)
