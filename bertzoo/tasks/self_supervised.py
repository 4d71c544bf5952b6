"""Tasks that learn from raw text: a `Corpus`, or documents in memory."""

import os
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from bertzoo.data.corpus import Corpus
from bertzoo.data.token_cache import cached_documents, temporary_documents
from bertzoo.tasks.trainable import Data, Trainable
from bertzoo.text.documents import Documents, Sentences, tokenize
from bertzoo.text.inputs import as_strings
from bertzoo.text.sequences import Sequences
from bertzoo.training.batches import Batching
from bertzoo.training.objectives import TokenCrossEntropy
from bertzoo.training.rows import read_rows

_TOKENS_PER_BATCH = 4096  # BERT-base trains on this many in 8 GB


@dataclass(frozen=True)
class TestText:
    documents: Documents
    most_rows: int | None

    @property
    def digest(self) -> str:
        return self.documents.digest


class SelfSupervised(Trainable):
    """A subclass gives `_batches` and `_test`. Its `batch_size` counts rows of `max_length`."""

    @property
    def least_documents(self) -> int:
        """The fewest that the objective works on."""
        return 1

    @property
    def default_batch_size(self) -> int:
        """Rows in a batch, unless `fit` is told."""
        return min(32, max(1, _TOKENS_PER_BATCH // self.max_length))

    def documents(self, x: Any, most_batches: int | None = None) -> Documents:
        """A corpus, strings or padded arrays, as tokens on disk. A corpus's are cached."""
        if isinstance(x := self._text(x, most_batches), Corpus):
            return cached_documents(x, self.tokenizer)
        if not isinstance(x, dict):
            texts = ([text] for text in x)
            return temporary_documents(tokenize(texts, self.tokenizer), self.tokenizer)
        sequences = self._sequences(x)
        is_text = ~np.isin(sequences.token_ids, self.tokenizer.framing_ids)
        token_ids, lengths = (
            sequences.token_ids[is_text],
            np.add.reduceat(is_text, sequences.starts),
        )
        each_a_document = Sentences(
            Sequences(token_ids, token_ids, lengths), np.arange(len(lengths))
        )
        return temporary_documents([each_a_document], self.tokenizer)

    def steps_in_epoch(self, x: Any, batch_size: int | None = None, accumulate: int = 1) -> int:
        """How many updates it takes to see `x` once."""
        batching = Batching(batch_size or self.default_batch_size, accumulate)
        return self._batches(self.documents(x), batching).per_epoch // accumulate

    def _text(self, x: Any, most_batches: int | None) -> Any:
        """A corpus, a list of documents, or a dict of padded arrays."""
        if isinstance(x, Corpus):
            return x
        if isinstance(x, str):
            raise TypeError("x is one string. Pass a list of documents, or bertzoo.Corpus(path).")
        rows = read_rows(x, most_batches=most_batches)
        if rows.y:
            raise ValueError(f"The {self.task} task makes its own targets. Yield only the text.")
        if isinstance(rows.x, dict):
            return rows.x
        strings = as_strings(rows.x, "x")[0]
        if strings and all(map(os.path.isfile, strings[:3])):
            raise TypeError("x holds the names of files. Pass bertzoo.Corpus(x).")
        return strings

    def _split(
        self, data: Data, validation: Data, share: float, class_weight: Any
    ) -> tuple[Documents, TestText | None, int]:
        data = data._replace(x=self._text(data.x, data.steps))  # an iterator can be read only once
        if not isinstance(data.x, dict):
            self.learn_vocabulary(data.x)
        documents = self._checked_documents(data, "The corpus")
        batch_size = self.default_batch_size if data.batch_size is None else data.batch_size
        if validation.x is not None:
            x = validation.x
            x = x[0] if isinstance(x, tuple) and len(x) == 1 else x  # Keras's (x,)
            held_out = self._checked_documents(validation._replace(x=x), "The validation text")
        elif share:
            count = max(round(share * len(documents)), self.least_documents)
            if not 0 < share < 1 or len(documents) - count < self.least_documents:
                raise ValueError(
                    f"validation_split={share} holds out {count} of {len(documents)} documents."
                )
            documents, held_out = documents.split(count)
        else:
            return documents, None, batch_size
        most_rows = validation.steps and validation.steps * (validation.batch_size or batch_size)
        return documents, TestText(held_out, most_rows), batch_size

    def _test_set(self, data: Data) -> TestText:
        most_rows = data.steps and data.steps * (data.batch_size or self.default_batch_size)
        return TestText(self._checked_documents(data, "The corpus"), most_rows)

    def _test_logs(self, test_set: TestText, batch_size: int) -> dict[str, Any]:
        """Over the same rows every time, so that two results can be compared."""
        batches = self._batches(test_set.documents, Batching(batch_size))
        count = min(batches.per_epoch, batches.batching.batches_for(test_set.most_rows or 1e18))
        return self._logs_over(batches, count)

    def _default_loss(self) -> keras.Loss:
        return TokenCrossEntropy()

    def _checked_documents(self, data: Data, subject: str) -> Documents:
        if data.y is not None or data.sample_weight is not None:
            raise ValueError(f"The {self.task} task makes its own targets and weights.")
        if self.max_length < 16:
            raise ValueError(f"max_length is {self.max_length}. Pretraining needs 16 or more.")
        documents = self.documents(data.x, data.steps)
        if len(documents) < self.least_documents:
            raise ValueError(
                f"{subject} is one document, and a false next sentence must come from another. "
                'Part documents with blank lines, pass --document line (document="line" in '
                "Python), or train without next sentences: --no-nsp (nsp=False)."
            )
        return documents
