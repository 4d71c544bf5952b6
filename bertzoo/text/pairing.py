"""Choosing the spans of a corpus that fill a row of pretraining examples."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from bertzoo.text.documents import SENTENCE, WORD, MappedText

SHORT_SHARE = 0.1  # of rows begin with a short example, as fine-tuning's texts mostly are
_LEAST_ROOM = 8  # a row with fewer free tokens is full
_TRIES = 4  # to find another document that is long enough
_REACH = 512  # tokens to search for the start of a sentence


class Pair(NamedTuple):
    first: range
    second: range = range(0)
    follows: bool | None = None  # None for a single text


@dataclass(frozen=True)
class Pairing:
    width: int
    sentence_task: str | None  # "next", "order", or None for single texts
    special_tokens: int  # in an example

    @property
    def most_examples(self) -> int:
        return max(1, self.width // 4)

    def fill_row(self, text: MappedText, position: int, rng: random.Random) -> list[Pair]:
        """Examples from `position` on, until the row is full. None crosses a document's end."""
        examples: list[Pair] = []
        free = self.width
        while position < text.span.stop and len(examples) < self.most_examples:
            room = free - self.special_tokens
            if not examples and rng.random() < SHORT_SHARE:
                room = rng.randint(2, room)
            document = text.document_at(position)
            start = _beginning(text, max(document.start, position - room // 2), position)
            segment = range(start, min(start + room, document.stop))
            example, position = Pair(segment), segment.stop
            if self.sentence_task == "next":
                example = _pair(text, segment, document, room, rng)
            elif self.sentence_task == "order":
                example = _in_either_order(text, segment, document, rng)
                position = max(example.first.stop, example.second.stop)
            examples.append(example)
            free -= self.special_tokens + len(example.first) + len(example.second)
            if free < _LEAST_ROOM:
                break
        return examples


def _pair(text: MappedText, segment: range, document: range, room: int, rng: random.Random) -> Pair:
    """A next sentence prediction pair, split between sentences or else words. Half are false."""
    for mark in (SENTENCE, WORD):
        if splits := text.all_marks(mark, segment.start + 1, segment.stop):
            break
    else:
        return Pair(segment)
    split = rng.choice(splits)
    first, second = range(segment.start, split), range(split, segment.stop)
    if rng.random() < 0.5:
        return Pair(first, second, follows=True)
    return Pair(first, _negative(text, second, document, mark, room - len(first), rng), False)


def _in_either_order(text: MappedText, segment: range, document: range, rng: random.Random) -> Pair:
    """ALBERT's sentence order pair. Whole sentences only: a truncated one would leak the order."""
    bounds = text.all_marks(SENTENCE, segment.start, min(segment.stop + 1, document.stop))
    bounds += [document.stop] * (segment.stop == document.stop)
    if len(bounds) < 3:
        return Pair(segment)
    split = rng.choice(bounds[1:-1])
    first, second = range(bounds[0], split), range(split, bounds[-1])
    return Pair(first, second, True) if rng.random() < 0.5 else Pair(second, first, False)


def _negative(
    text: MappedText, true: range, document: range, mark: int, room: int, rng: random.Random
) -> range:
    """A negative sample: random text from another document, to replace `true`.

    It has a similar length, start and end, so that a full stop cannot leak the label.
    """
    ends_document = true.stop == document.stop
    for _ in range(_TRIES):
        position = rng.randrange(text.span.start, text.span.stop - len(document))
        position += len(document) * (position >= document.start)
        if len(other := text.document_at(position)) > (1 if ends_document else len(true)):
            break
    if ends_document:  # as many of its last sentences, or words, as there is room for
        earliest = max(other.start + 1, other.stop - room)
        starts = text.all_marks(mark, earliest, other.stop)
        starts = starts[-len(text.all_marks(mark, true.start, true.stop)) :]
        return range(starts[0] if starts else max(other.start, other.stop - len(true)), other.stop)
    position = max(other.start, min(position, other.stop - len(true)))
    start = _beginning(text, max(other.start, position - _REACH), position, mark)
    return range(start, min(start + len(true), other.stop))


def _beginning(text: MappedText, earliest: int, position: int, mark: int = SENTENCE) -> int:
    """Back from `position` to the start of its sentence or, if that is too far, of its word."""
    for each in (mark, WORD):
        if (found := text.last_mark(each, earliest, position)) is not None:
            return found
    return position
