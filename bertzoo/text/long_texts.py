"""Texts that are longer than a model's positions: as windows of tokens, or as passages."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from bertzoo.text.frame import truncate_longest_first
from bertzoo.text.inputs import Text, at_position, strings_in
from bertzoo.text.sentences import sentence_ends
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.tokenizer import Tokenizer

# The most in one text: more than War and Peace. Tokenizing takes 100 bytes a character.
MOST_CHARACTERS = 5_000_000
_SMALLEST_SHARE = MOST_CHARACTERS // 8192  # so that a chunk has at most 8,192 texts
_MARGIN = 2  # tokens, since a passage's first word may split otherwise without its space
_SECTION, _CONTEXT = 200_000, 2000  # characters


class Windowed(NamedTuple):
    """The windows of each example, one after another."""

    sequences: Sequences
    counts: np.ndarray
    is_pair: np.ndarray

    def mean(self, by_window: np.ndarray) -> np.ndarray:
        """One row an example."""
        return self._reduced(np.add, by_window) / self.counts[:, None].astype(np.float32)

    def largest(self, by_window: np.ndarray) -> np.ndarray:
        return self._reduced(np.maximum, by_window)

    def sample(self, most: int) -> tuple[Windowed, np.ndarray]:
        """At most so many examples, always the same ones, and their positions."""
        chosen = np.sort(np.random.default_rng(0).permutation(len(self.counts))[:most])
        windows = spans((np.cumsum(self.counts) - self.counts)[chosen], self.counts[chosen])
        parts = self.sequences.take(windows), self.counts[chosen], self.is_pair[chosen]
        return Windowed(*parts), chosen

    def _reduced(self, how: np.ufunc, by_window: np.ndarray) -> np.ndarray:
        if len(by_window) == len(self.counts):
            return by_window
        return how.reduceat(by_window, np.cumsum(self.counts) - self.counts)

    @classmethod
    def one_each(cls, sequences: Sequences) -> Windowed:
        return cls(sequences, np.ones(len(sequences), int), np.zeros(len(sequences), bool))


class Passage(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    text: str
    start: int
    end: int


class Section(NamedTuple):
    """A part of text number `source`, from `offset` on. It is `own` with context on each side."""

    text: str
    source: int
    offset: int
    own: range


def section_chunks(texts: Iterable[str]) -> Iterator[list[Section]]:
    """Texts of any length, in portions that take little memory to tokenize with offsets."""
    sections = (
        Section(text[offset : own.stop + _CONTEXT], source, offset, own)
        for source, text in enumerate(texts)
        for start in range(0, len(text), _SECTION)
        for offset, own in [(max(start - _CONTEXT, 0), range(start, start + _SECTION))]
    )
    return in_chunks(sections, lambda section: len(section.text), 2 * _SECTION)


def in_chunks[T](items: Iterable[T], size: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Lists of items, each closed as soon as its sizes add up to `most`."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        if (total := total + size(item)) >= most:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def text_chunks(texts: Iterable[Text], copies: int = 1) -> Iterator[list[Any]]:
    """As many texts at a time as are safe to tokenize whole, so many times each."""

    def size(numbered: tuple[int, Text]) -> int:
        position, text = numbered
        length = len(text) if isinstance(text, str) else sum(map(len, strings_in(text)))
        if length > MOST_CHARACTERS:
            raise ValueError(
                f"The text {at_position(position)} has {length:,} characters, and the limit is "
                f"{MOST_CHARACTERS:,}. Split it, or pass only a part."
            )
        return copies * max(length, _SMALLEST_SHARE)

    for chunk in in_chunks(enumerate(texts), size, MOST_CHARACTERS):
        yield [text for _, text in chunk]


def in_windows(tokenizer: Tokenizer, texts: Sequence[Text]) -> Windowed:
    """Split each text into the fewest windows of equal length. One that fits is unchanged.

    The short side of a pair is repeated in each window. Two long sides advance together.
    """
    parts, all_counts = [], [np.zeros(0, int)]
    for chunk in text_chunks(texts):
        pieces, starts, lengths, is_pair = tokenizer.sides(chunk)
        sizes = truncate_longest_first(lengths, tokenizer.room(is_pair))
        counts = np.ceil(lengths / np.maximum(sizes, 1)).max(axis=1, initial=1).astype(int)
        sizes = np.where(lengths > sizes, -(-lengths // counts[:, None]), sizes).clip(max=sizes)
        text, number = np.arange(len(chunk)).repeat(counts), spans(np.zeros_like(counts), counts)
        shifts = (lengths - sizes)[text] * number[:, None] // np.maximum(counts - 1, 1)[text, None]
        parts.append(tokenizer.frame(pieces, starts[text] + shifts, sizes[text], is_pair[text]))
        all_counts.append(counts)
    pairs = np.array([not isinstance(text, str) for text in texts], bool)
    return Windowed(Sequences.concatenate(parts), np.concatenate(all_counts), pairs)


def split_passages(
    tokenizer: Tokenizer, texts: Sequence[str], room: int, size: int | None = None
) -> list[list[Passage]]:
    """A text of at most `room` tokens is one passage. Longer ones are cut to at most `size`."""
    results = [[Passage(text, 0, len(text))] for text in texts]
    # A token takes a byte or more, and offsets are slow: first see cheaply which texts fit.
    long = [at for at, text in enumerate(texts) if len(text.encode(errors="replace")) >= room]
    long = list(compress(long, tokenizer.pieces([texts[at] for at in long]).lengths > room))
    pieces = tokenizer.pieces([texts[at] for at in long], offsets=True)
    for at, offsets in zip(long, pieces.split(pieces.offsets), strict=True):
        results[at] = _cut(texts[at], offsets, max(1, min(room - _MARGIN, size or room)))
    return results


def _cut(text: str, offsets: np.ndarray, size: int) -> list[Passage]:
    """Each passage ends after its last whole sentence; failing that, word; failing that, token."""
    starts, ends = offsets.T
    after_sentences = np.searchsorted(ends, sentence_ends(text), "right").tolist()
    after_words = [at + 1 for at, end in enumerate(ends.tolist()) if text[end : end + 1].isspace()]
    choices, cuts = ([0, *after_sentences], [0, *after_words]), [0]  # in tokens
    while (limit := cuts[-1] + size) < len(offsets):
        latest = (places[bisect_right(places, limit) - 1] for places in choices)
        cuts.append(next((at for at in latest if at > cuts[-1]), limit))
    passages = []
    for start, end in pairwise([0, *starts[cuts[1:]].tolist(), len(text)]):
        if words := text[start:end].strip():
            start = text.index(words, start)
            passages.append(Passage(words, start, start + len(words)))
    return passages or [Passage("", 0, 0)]
