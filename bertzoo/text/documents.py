"""Tokenised documents in four files, read through memory maps.

tokens  every token id, end to end
marks   a byte for each token: whether it begins a word or a sentence
starts  where each document begins, and where the last one ends
extras  each token's `Sequences.extras`, side by side. Usually it is empty.
"""

import bisect
import functools
import hashlib
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, NamedTuple, Self

import numpy as np

from bertzoo.text.sentences import split_sentences
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer

WORD, SENTENCE = 1, 2
_CHARACTERS_AT_ONCE = 1_000_000


class DocumentFiles(NamedTuple):
    tokens: IO[bytes]
    marks: IO[bytes]
    starts: IO[bytes]
    extras: IO[bytes]


class Sentences(NamedTuple):
    """Tokenised sentences, and the number of each one's document."""

    tokens: Sequences
    documents: np.ndarray


def tokenize(documents: Iterable[Iterable[str]], tokenizer: Tokenizer) -> Iterator[Sentences]:
    """From documents that each come in parts. The tokenizer shares a batch among the cores."""
    sentences: list[str] = []
    numbers, size = [], 0
    for number, parts in enumerate(documents):
        for sentence in _running_text(parts, tokenizer):
            sentences.append(sentence)
            numbers.append(number)
            size += len(sentence) + 20  # a result's own bulk
            if size >= _CHARACTERS_AT_ONCE:
                yield Sentences(tokenizer.running_text(sentences), np.array(numbers))
                sentences, numbers, size = [], [], 0
    yield Sentences(tokenizer.running_text(sentences), np.array(numbers, int))


def _running_text(parts: Iterable[str], tokenizer: Tokenizer) -> Iterator[str]:
    if tokenizer.end_id is not None:  # GPT-2 learns line breaks and spacing too
        return (part.replace("\r\n", "\n") for part in parts)
    space = tokenizer.spelling.space
    return (space * bool(at) + sentence for at, sentence in enumerate(split_sentences(parts)))


@dataclass(frozen=True)
class Documents:
    """Documents number `first` up to `last` of the files."""

    files: DocumentFiles
    dtype: str
    files_digest: str
    first: int
    last: int

    @classmethod
    def write(
        cls, files: DocumentFiles, batches: Iterable[Sentences], tokenizer: Tokenizer
    ) -> Self:
        """Fill the files. A document without a token is left out."""
        dtype = "<u2" if len(tokenizer.vocabulary) <= 2**16 else "<u4"
        digests = [hashlib.sha256() for _ in files]
        total, count, previous = 0, 0, -1
        for sentences, numbers in batches:
            starts, numbers = (each[sentences.lengths > 0] for each in (sentences.starts, numbers))
            marks = np.where(tokenizer.spelling.continues_a_word[sentences.token_ids], 0, WORD)
            marks[starts] = SENTENCE
            opening = total + starts[np.diff(numbers, prepend=previous) > 0]
            arrays = (
                sentences.token_ids.astype(dtype),
                marks.astype("u1"),
                opening.astype("<i8"),
                np.hstack([np.zeros((len(marks), 0), "u1"), *sentences.extras.values()]).ravel(),
            )
            for file, digest, array in zip(files, digests, arrays, strict=True):
                file.write(array.data)
                digest.update(array.data)
            total, count = total + len(marks), count + len(opening)
            previous = numbers.max(initial=previous)
        files.starts.write(total.to_bytes(8, "little"))
        for file in files:
            file.flush()
        whole = hashlib.sha256(b"".join(digest.digest() for digest in digests))
        return cls(files, dtype, whole.hexdigest(), 0, count)

    def __len__(self) -> int:
        return self.last - self.first

    @property
    def digest(self) -> str:
        return f"{self.files_digest} {self.first} {self.last}"

    @property
    def token_count(self) -> int:
        return len(self.map().span)

    def split(self, count: int) -> tuple[Self, Self]:
        """All but the last `count` documents, and those."""
        return replace(self, last=self.last - count), replace(self, first=self.last - count)

    def map(self) -> MappedText:
        """Pages count as this process's memory until their map is dropped, so take one a batch."""
        return MappedText(self)


class MappedText:
    """Looks things up by a token's position in the files."""

    def __init__(self, documents: Documents) -> None:
        self._files = documents.files
        tokens, self._marks, starts = map(_mapped, documents.files[:3])
        self.tokens = np.frombuffer(tokens, documents.dtype)
        self._starts = memoryview(starts).cast("q")[documents.first : documents.last + 1]
        self.span = range(self._starts[0], self._starts[-1])

    @functools.cached_property
    def extras(self) -> np.ndarray:
        return np.frombuffer(_mapped(self._files.extras), "u1").reshape(len(self.tokens), -1)

    def document_at(self, position: int) -> range:
        after = bisect.bisect_right(self._starts, position)
        return range(self._starts[after - 1], self._starts[after])

    def last_mark(self, mark: int, earliest: int, position: int) -> int | None:
        """The last token from `earliest` to `position` that has this mark."""
        found = self._marks.rfind(bytes([mark]), earliest, position + 1)
        return None if found < 0 else found

    def all_marks(self, mark: int, start: int, stop: int) -> list[int]:
        return (
            start + (np.frombuffer(self._marks[start:stop], "u1") == mark).nonzero()[0]
        ).tolist()


def _mapped(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
