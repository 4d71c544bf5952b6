"""The batches of a language model: running text, in which each token's target is the next."""

import numpy as np

from bertzoo.text.documents import Documents
from bertzoo.training.batches import Batch, Batching
from bertzoo.training.corpus_batches import CorpusBatches


class RunningBatches(CorpusBatches):
    """An epoch cuts the corpus into rows end to end. Documents in one row do not see each other."""

    def __init__(self, documents: Documents, width: int, batching: Batching) -> None:
        # One more row, since after the first epoch the cuts are shifted.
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
                targets[own][: len(following)], has_target[own][: len(following)] = following, 1
                start = stop
        inputs = {"position_ids": positions, "sequence_ids": numbers, "token_ids": token_ids}
        return inputs, targets, has_target.astype(np.float32)
