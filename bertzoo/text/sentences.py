"""Streaming sentence splitting."""

from collections.abc import Iterable, Iterator

import sentencex

# The splitter never splits inside quotes, so a stray quote joins all later sentences in a chunk.
_CHARACTERS_AT_ONCE = 2000


def split_sentences(parts: Iterable[str]) -> Iterator[str]:
    """The sentences of one text, which may arrive in chunks of any size, split anywhere."""
    waiting = ""
    for part in parts:
        for start in range(0, len(part), _CHARACTERS_AT_ONCE):
            waiting += part[start : start + _CHARACTERS_AT_ONCE]
            while len(waiting) >= 2 * _CHARACTERS_AT_ONCE:
                sentences = _split(waiting[:_CHARACTERS_AT_ONCE])
                if len(sentences) > 1:  # the last may be unfinished
                    end = waiting.rfind(sentences.pop(), 0, _CHARACTERS_AT_ONCE)
                else:
                    end = _last_space(waiting[:_CHARACTERS_AT_ONCE])
                    sentences = [waiting[:end].strip()]
                yield from filter(None, sentences)
                waiting = waiting[end:]
    yield from _split(waiting)


def sentence_ends(text: str) -> list[int]:
    """The offset at which each sentence of the text ends."""
    ends, end = [], 0
    for sentence in split_sentences([text]):
        ends.append(end := max(text.find(sentence, end), end) + len(sentence))
    return ends


def _split(text: str) -> list[str]:
    # The English rules split Korean at the same punctuation, and know its borrowed abbreviations.
    return [sentence.strip() for sentence in sentencex.segment("en", text) if sentence.strip()]


def _last_space(text: str) -> int:
    return max(text.rfind(" "), text.rfind("\n")) + 1 or len(text)
