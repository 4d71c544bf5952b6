"""The data source of a task that learns from raw text: a `Corpus`, or documents in memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bertzoo.data.corpus import Corpus
from bertzoo.data.token_cache import cached_documents, temporary_documents
from bertzoo.text.documents import Documents, Sentences, tokenize
from bertzoo.text.inputs import as_strings
from bertzoo.training.batches import Batches, Batching, Data, Evaluation
from bertzoo.training.plan import Plan
from bertzoo.training.rows import read_rows

_TOKENS_PER_BATCH = 4096  # BERT-base trains on this many in 8 GB
_USUAL_ROW = 1024  # ModernBERT learned from such rows, and from longer ones only at the end


@dataclass(frozen=True)
class TestText:
    documents: Documents
    most_rows: int | None

    @property
    def digest(self) -> str:
        return self.documents.digest


@dataclass
class CorpusData:
    """A batch's size counts rows of `row_length` tokens."""

    model: Any
    make_batches: Callable[[Documents, Batching], Batches]
    least_documents: int = 1  # the fewest that the objective works on
    test_tokens: int = _TOKENS_PER_BATCH  # in a batch of `evaluate`

    @property
    def row_length(self) -> int:
        """The model's `max_length`, if the user has set it or it is not very long."""
        is_given = getattr(self.model, "truncate", False)
        return self.model.max_length if is_given else min(self.model.max_length, _USUAL_ROW)

    @property
    def default_batch_size(self) -> int:
        return min(32, max(1, _TOKENS_PER_BATCH // self.row_length))

    def batches(self, training_set: Documents, batching: Batching) -> Batches:
        return self.make_batches(training_set, batching)

    def documents(self, x: Any, most_batches: int | None = None) -> Documents:
        """A corpus, strings or padded arrays, as tokens on disk. A corpus's are cached."""
        x, tokenizer = self._text(x, most_batches), self.model.tokenizer
        if isinstance(x, Corpus):
            return cached_documents(x, tokenizer)
        if not isinstance(x, dict):
            return temporary_documents(tokenize(([text] for text in x), tokenizer), tokenizer)
        sequences = self.model.sequences(x)
        is_text = ~np.isin(sequences.token_ids, tokenizer.framing_ids)
        texts = sequences.take_tokens(is_text, np.add.reduceat(is_text, sequences.starts))
        return temporary_documents([Sentences(texts, np.arange(len(texts)))], tokenizer)

    def steps_in_epoch(self, x: Any, batch_size: int | None = None, accumulate: int = 1) -> int:
        """How many updates it takes to see `x` once."""
        batching = Batching(batch_size or self.default_batch_size, accumulate)
        return self.batches(self.documents(x), batching).per_epoch // accumulate

    def _text(self, x: Any, most_batches: int | None) -> Any:
        """A corpus, a list of documents, or a dict of padded arrays."""
        if isinstance(x, Corpus):
            return x
        if isinstance(x, str):
            raise TypeError("x is one string. Pass a list of documents, or bertzoo.Corpus(path).")
        rows = read_rows(x, most_batches=most_batches)
        if rows.y:
            raise ValueError(
                f"The {self.model.task} task makes its own targets. Yield only the text."
            )
        if isinstance(rows.x, dict):
            return rows.x
        strings = as_strings(rows.x, "x")[0]
        if strings and all(map(os.path.isfile, strings[:3])):
            raise TypeError("x holds the names of files. Pass bertzoo.Corpus(x).")
        return strings

    def split(
        self, data: Data, validation: Data, share: float | None, class_weight: Any
    ) -> tuple[Documents, TestText | None, Plan]:
        data = data._replace(x=self._text(data.x, data.steps))  # an iterator can be read only once
        if not isinstance(data.x, dict):
            self.model.learn_vocabulary(data.x)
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
            return documents, None, Plan(batch_size=batch_size)
        most_rows = validation.steps and validation.steps * (validation.batch_size or batch_size)
        return documents, TestText(held_out, most_rows), Plan(batch_size=batch_size)

    def test_set(self, data: Data) -> TestText:
        most_rows = data.steps and data.steps * (data.batch_size or self.default_batch_size)
        return TestText(self._checked_documents(data, "The corpus"), most_rows)

    def test(self, test_set: TestText) -> Evaluation:
        """Over the same rows every time, so that two results can be compared."""
        size = min(32, max(1, self.test_tokens // self.row_length))
        batches = self.batches(test_set.documents, Batching(size))
        count = min(batches.per_epoch, batches.batching.batches_for(test_set.most_rows or 1e18))
        return self.model.runner.outputs(batches, count), {}

    def _checked_documents(self, data: Data, subject: str) -> Documents:
        if data.y is not None or data.sample_weight is not None:
            raise ValueError(f"The {self.model.task} task makes its own targets and weights.")
        if (length := self.model.max_length) < 16:
            raise ValueError(f"max_length is {length}. Pretraining needs 16 or more.")
        documents = self.documents(data.x, data.steps)
        if len(documents) < self.least_documents:
            raise ValueError(
                f"{subject} is one document, and a false next sentence must come from another. "
                'Separate documents with blank lines, pass --document line (document="line" in '
                "Python), or train without next sentences: --no-nsp (nsp=False)."
            )
        return documents
