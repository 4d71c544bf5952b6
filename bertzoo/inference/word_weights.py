"""Which words an answer rests on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bertzoo.text.frame import truncate_longest_first
from bertzoo.text.highlighting import Highlighted, ScoredSpan
from bertzoo.text.inputs import Text, as_texts, at_position, like_input
from bertzoo.text.long_texts import split_passages

_MOST_CHARACTERS = 200_000
# Each word costs one pass over its passage, so the time grows only as the text does.
_PASSAGE_TOKENS = 128

Place = tuple[int, int]


def word_weights(self: Any, text: Any) -> Any:
    """Each word's share in the answer: how much that weakens, or a score moves, without the word.

    The shares add up to 1. A pair gives a list for each side. A BiLSTM gives its pooling's weights.
    """
    self.require_trained("classifier")
    texts, single = as_texts(text)
    for position, each in enumerate(texts):
        if (length := sum(map(len, _sides(each)))) > _MOST_CHARACTERS:
            raise ValueError(
                f"The text {at_position(position)} has {length:,} characters, and word_weights "
                f"takes {_MOST_CHARACTERS:,}. Pass a part of it."
            )
    results = []
    for each, logits in zip(texts, self.reader.logits(self.reader.windows(texts)), strict=True):
        sides = _sides(each)
        words = _words_read(self, each)
        is_whole = len(sides) == 1 and (self.truncate or self.reader.windows([each]).counts[0] == 1)
        if self.backbone.pools_by_attention and not self.layer_mix and is_whole:
            weights = _by_attention(self, sides[0], words[0])
        else:
            weights = _by_removal(self, sides, words, logits)
        shares, found = iter(weights.tolist()), []
        for side, places in zip(sides, words, strict=True):
            spans = (ScoredSpan(side[start:end], start, end, next(shares)) for start, end in places)
            found.append(Highlighted(spans, side, shaded=True))
        results.append(found[0] if isinstance(each, str) else tuple(found))
    return like_input(results, single)


def _sides(text: Text) -> list[str]:
    return [text] if isinstance(text, str) else list(text)


def _words_read(model: Any, text: Text) -> list[list[Place]]:
    """Those of each side. A model that truncates never sees the later ones."""
    tokenizer, sides = model.tokenizer, _sides(text)
    words = tokenizer.words(sides)
    if not model.truncate:
        return words
    pieces, _, lengths, is_pair = tokenizer.sides([text], offsets=True)
    kept, read = truncate_longest_first(lengths, tokenizer.room(is_pair))[0], []
    for own, offsets, count in zip(words, pieces.split(pieces.offsets), kept, strict=False):
        offsets = (
            offsets[len(offsets) - count :] if tokenizer.truncation_side == "left" else offsets
        )
        first, last = (offsets[0, 0], offsets[count - 1, 1]) if count else (0, 0)
        read.append([(start, end) for start, end in own if start < last and end > first])
    return read


def _by_attention(model: Any, text: str, words: list[Place]) -> np.ndarray:
    ends = [end for _, end in model.tokenizer(text).offsets[1:-1]]
    word_of = np.searchsorted([start for start, _ in words[1:]], ends)
    return np.bincount(word_of, model.attention(text)[0, 0, 0, 1:-1], len(words))[: len(words)]


def _by_removal(
    model: Any, sides: list[str], words: list[list[Place]], logits: np.ndarray
) -> np.ndarray:
    """Occlusion: the model reads each passage once without each of its words."""
    sides = [side[: own[-1][1] if own else 0] for side, own in zip(sides, words, strict=True)]
    changes = [np.zeros((0, len(logits)))]
    for at, side in enumerate(sides):
        for variants in _without_each_word(model, side, words[at]):
            x = [(*sides[:at], each, *sides[at + 1 :]) if sides[1:] else each for each in variants]
            found = model.reader.logits(model.reader.windows(x))
            changes.append(found[0] - found[1:])
    change = np.concatenate(changes)
    if model.label_set is None:
        weights = np.abs(change[:, 0])
    elif model.multi_label:
        weights = change[:, (logits > 0) | (logits == logits.max())].sum(axis=1)
    else:  # the answer against the other labels, each as likely as it is
        odds = np.exp(np.delete(logits, best := logits.argmax()) - np.sort(logits)[-2])
        weights = change[:, best] - np.delete(change, best, axis=1) @ (odds / odds.sum())
    weights = np.maximum(weights, 0) + 1e-12  # if no word matters, all matter alike
    return weights / weights.sum()


def _without_each_word(model: Any, text: str, words: list[Place]) -> Iterator[list[str]]:
    """For each passage: itself, then a copy without each word that starts in it."""
    [passages] = split_passages(model.tokenizer, [text], _PASSAGE_TOKENS)
    firsts = np.searchsorted([start for start, _ in words], [each.start for each in passages[1:]])
    for (_, first, last), own in zip(passages, np.split(np.array(words, int), firsts), strict=True):
        parts = ((text[first:start].rstrip(), text[end:last].lstrip()) for start, end in own)
        yield [text[first:last].strip(), *(" ".join(each).strip() for each in parts)]


def heaviest_words(found: Any) -> list[dict[str, Any]]:
    """The ten that weigh most in one result of `word_weights`, for the command and the server."""
    words = [*found[0], *found[1]] if isinstance(found, tuple) else found
    heaviest = sorted(words, key=lambda word: -word.score)[:10]
    return [{"text": word.text, "score": word.score} for word in heaviest]
