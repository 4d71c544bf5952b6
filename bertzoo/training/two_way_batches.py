"""The batches of ELMo's pretraining: sentences end to end, and each word's two neighbours."""

import numpy as np

from bertzoo.text.documents import Documents
from bertzoo.text.sequences import CHARACTERS_KEY
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batch, Batching
from bertzoo.training.running_batches import RunningBatches


class TwoWayBatches(RunningBatches):
    """Each sentence is read alone. One that a row's end cuts is read in two parts."""

    def __init__(
        self, documents: Documents, tokenizer: Tokenizer, width: int, batching: Batching
    ) -> None:
        super().__init__(documents, width, batching)
        self.opens, self.closes = map(tokenizer.id_of, ("cls_token", "sep_token"))

    def share(self, step: int, replica: int) -> Batch:
        text, firsts = self.documents.map(), self.row_starts(step, replica)
        at = np.full(self.shape, -1)
        at[: len(firsts)] = np.add.outer(firsts, np.arange(self.shape.width))
        is_real = (at >= text.span.start) & (at < text.span.stop)
        before, token_ids, after = (
            text.tokens.take(at + shift, mode="clip").astype(np.int32) for shift in (-1, 0, 1)
        )
        numbers = (1 + np.cumsum(token_ids == self.opens, axis=1)) * is_real
        inputs = {
            CHARACTERS_KEY: text.characters.take(at, axis=0, mode="clip"),
            "sequence_ids": numbers.astype(np.int32),
            "token_ids": token_ids,
        }
        weights = {
            "forward": (is_real & (token_ids != self.closes)).astype(np.float32),
            "backward": (is_real & (token_ids != self.opens)).astype(np.float32),
        }
        return inputs, {"forward": after, "backward": before}, weights
