"""Splitting running text into the units that a tagger labels: words, subwords or characters."""

import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from bertzoo.text.sentences import sentence_ends
from bertzoo.text.spans import Span
from bertzoo.text.tokenizer import Tokenizer, continues_a_character

Place = tuple[int, int]
Unit = str | tuple[int, ...]  # a word, or the token ids of a part of one


class SplitText(NamedTuple):
    places: list[Place]
    units: list[Unit]


def split_characters(text: str) -> SplitText:
    """Each character as a reader counts them, spaces too."""
    starts = [at for at, point in enumerate(text) if not (at and continues_a_character(point))]
    return _with_strings(text, list(zip(starts, [*starts[1:], len(text)], strict=False)))


def split_words(tokenizer: Tokenizer, texts: Sequence[str]) -> list[SplitText]:
    return list(map(_with_strings, texts, tokenizer.words(texts), strict=True))


def split_subwords(tokenizer: Tokenizer, texts: Sequence[str]) -> list[SplitText]:
    """A unit for each token. Tokens that share a character, as its bytes do, are one."""
    tokens, results = tokenizer.pieces(texts, offsets=True), []
    columns = texts, tokens.split(tokens.token_ids), tokens.split(tokens.offsets)
    for text, token_ids, offsets in zip(*columns, strict=True):
        places: list[Place] = []
        units: list[tuple[int, ...]] = []
        waiting: tuple[int, ...] = ()  # a token for a space goes with what follows it
        for token_id, (start, end) in zip(token_ids.tolist(), offsets.tolist(), strict=True):
            start = end - len(text[start:end].lstrip())
            if start == end:
                waiting = (token_id,)
            elif places and start < places[-1][1]:
                places[-1] = places[-1][0], max(end, places[-1][1])
                units[-1] += (token_id,)
            else:
                places.append((start, end))
                units.append((*waiting, token_id))
                waiting = ()
        results.append(SplitText(places, list(units)))
    return results


def joined(words: Sequence[str], space: str) -> SplitText:
    """The words as a split of `space.join(words)`."""
    starts = accumulate((len(word) + len(space) for word in words), initial=0)
    places = [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
    return SplitText(places, list(words))


def in_sentences(text: str, split: SplitText, size: int) -> list[list[Unit]]:
    """The units in runs of whole sentences. A run of several has at most `size` units."""
    stops = [bisect_left(split.places, (end,)) for end in sentence_ends(text)]
    cuts = [0]
    for stop, following in pairwise(stops):
        if following - cuts[-1] > size:
            cuts.append(stop)
    return [split.units[start:end] for start, end in pairwise([*cuts, None])]


def boundaries_inside(
    texts: Sequence[str], splits: Sequence[SplitText], spans: Sequence[Sequence[Span]]
) -> list[tuple[str, int]]:
    """For each end of a span that lies inside a unit: the unit's key, and how far inside."""
    return [
        (_key(text[start:end]), at - start)
        for text, (places, _), own in zip(texts, splits, spans, strict=True)
        if (ends := {at for span in own for at in span[:2]})
        for start, end in places
        for at in ends.intersection(range(start + 1, end))
    ]


def split_further(
    tokenizer: Tokenizer,
    texts: Sequence[str],
    splits: list[SplitText],
    boundaries: Sequence[tuple[str, int]],
) -> list[SplitText]:
    """Split each unit at the places that `boundaries_inside` found in an identical one."""
    offsets = defaultdict(list)
    for key, at in sorted(boundaries):
        offsets[key].append(at)

    def finer(text: str, split: SplitText) -> SplitText:
        result = SplitText([], [])
        for (start, end), unit in zip(*split, strict=True):
            inside = [start + at for at in offsets.get(_key(text[start:end]), ())]
            for first, last in pairwise([start, *inside, end]):
                if inside:
                    is_later = first and text[first - 1 : first + 1].isalnum()
                    unit = (
                        _continuing(tokenizer, text[first:last]) if is_later else text[first:last]
                    )
                result.places.append((first, last))
                result.units.append(unit)
        return result

    return list(map(finer, texts, splits, strict=True)) if offsets else splits


def _continuing(tokenizer: Tokenizer, part: str) -> Unit:
    """A later part of a word, tokenized as it is inside one."""
    token_ids = tokenizer.word_pieces([part]).token_ids.tolist()
    if tokenizer.has_open_vocabulary or not token_ids:
        return part
    token_ids[0] = int(tokenizer.spelling.continuing_ids[token_ids[0]])
    return tuple(each for each in token_ids if each >= 0)


def _with_strings(text: str, places: list[Place]) -> SplitText:
    return SplitText(places, [text[start:end] for start, end in places])


def _key(unit: str) -> str:
    """A checksum, since the keys are saved with the model and a unit may be someone's name."""
    return f"{len(unit)}-{zlib.crc32(unit.encode()):08x}"
