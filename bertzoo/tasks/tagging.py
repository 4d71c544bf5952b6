"""Give each word, or each character, a tag: named entities, parts of speech."""

from itertools import chain, compress
from typing import Any, NamedTuple

import keras
import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.tasks.labelled import Labelled
from bertzoo.tasks.labels import Label
from bertzoo.tasks.supervised import softmax
from bertzoo.text import entities
from bertzoo.text.highlighting import Highlighted
from bertzoo.text.inputs import as_list, as_strings, check_count, like_input, one_or_many_lists
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.words import WordWindows, lay_out_words, split_characters
from bertzoo.training import scores
from bertzoo.training.examples import Examples
from bertzoo.training.rows import Rows

_IGNORED = -100  # in padded arrays, as in transformers


class Entity(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    label: Label
    text: str
    start: int
    end: int
    score: float


@keras.saving.register_keras_serializable("bertzoo")
class Tagging(Labelled):
    """A linear layer on each word's first token.

    Windows that share `stride` tokens cover a text of any length.
    With `characters`, the "words" are single characters, spaces among them, as in KLUE. Left out,
    the first `fit` sets it.
    """

    task = "tagging"
    pools = False

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        characters: bool | None = None,
        stride: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        if stride is not None:
            check_count("stride", stride, least=0)
        self.characters, self.stride = characters, stride

    @property
    def main_score(self) -> str:
        """The metric that says which epoch was best."""
        return "f1" if entities.marks_entities(self._labels.values) else "accuracy"

    def tag(self, text: Any) -> Any:
        """The entities of a text. Under plain tags, such as parts of speech, each word is one."""
        self._require_trained("classifier")
        texts, single = as_strings(text, "text")
        places = map(split_characters, texts) if self.characters else self.tokenizer.words(texts)
        located = list(zip(texts, places, strict=True))
        sentences = [[text[start:end] for start, end in spans] for text, spans in located]
        results = [
            Highlighted(self._entities(text, spans, probabilities), text)
            for (text, spans), probabilities in zip(located, self._predict(sentences), strict=True)
        ]
        return like_input(results, single)

    def tag_words(self, words: Any) -> Any:
        """One tag for each word of a list, or a list of tags for each of several lists."""
        self._require_trained("classifier")
        sentences, single = one_or_many_lists(words, "words")
        return like_input([self._tags(each) for each in self._predict(sentences)], single)

    def _entities(
        self, text: str, spans: list[tuple[int, int]], probabilities: np.ndarray
    ) -> list[Entity]:
        tags, sureness = self._tags(probabilities), probabilities.max(axis=1)
        if self.characters or entities.marks_entities(self._labels.values):
            found = entities.find_entities(tags)
        else:
            found = [(tag, index, index + 1) for index, tag in enumerate(tags)]
        return [
            Entity(label, text[start:end], start, end, float(sureness[first:last].mean()))
            for label, first, last in found
            for start, end in [(spans[first][0], spans[last - 1][1])]
            if not text[start:end].isspace()
        ]

    def _tags(self, probabilities: np.ndarray) -> list[Label]:
        return [self._labels.values[index] for index in probabilities.argmax(axis=1)]

    def _meet(self, rows: Rows) -> None:
        self._meet_labels(self._tag_lists(rows))
        if self.characters is None and not self.classifier.trained and isinstance(rows.x, list):
            words = set(chain.from_iterable(_sentences(rows.x)))
            is_text = " " in words or not all(map(str.isascii, words))
            self.characters = is_text and all(len(word) == 1 for word in words)

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        tag_lists = self._tag_lists(rows)
        windows, counts = self._windows(rows.x, rows.y)
        for position, (given, count) in enumerate(zip(tag_lists, counts, strict=True)):
            if len(given) != count:
                raise ValueError(
                    f"The example at position {position} has {count} words but {len(given)} tags."
                )
        labels, tags = self._labels, self._labels.indices(tag_lists)
        if not windows.is_first.any():
            raise ValueError("There are no words to learn from: every sentence is empty.")
        weights = labels.weights(class_weight, np.bincount(tags, minlength=len(labels)))[tags]
        weights *= np.repeat(rows.weights, counts)

        # `tag` cuts running text at punctuation, so the later parts of "U.S." need targets too.
        inside = np.array([labels.find(entities.continuation(tag)) for tag in labels.values])
        word, sequences = windows.word_of, windows.sequences
        starts_a_part = (word >= 0) & ~self.tokenizer.spelling.continues_a_word[sequences.token_ids]
        targets = np.where(
            windows.is_first, tags[word], np.where(starts_a_part, inside[tags[word]], -1)
        )
        return Examples(
            sequences,
            np.maximum(targets, 0).astype(np.int32),
            np.where(targets >= 0, weights[word], 0).astype(np.float32),
            per_token=True,
            reference=(windows, counts, tag_lists),
        )

    def _tag_lists(self, rows: Rows) -> list[list[Any]]:
        lists = [as_list(tags, f"y at position {at}") for at, tags in enumerate(rows.y)]
        if isinstance(rows.x, dict):
            tagged = _tagged(rows.x, rows.y)
            return [list(compress(tags, row)) for tags, row in zip(lists, tagged, strict=True)]
        return lists

    def _windows(self, x: Any, y: list[Any] | None = None) -> tuple[WordWindows, np.ndarray]:
        """The model's inputs and each sentence's word count. In padded arrays a token is a word."""
        if isinstance(x, dict):
            sequences = self._sequences(x)
            tagged = _tagged(x, y)
            is_word = tagged[np.arange(tagged.shape[1]) < sequences.lengths[:, None]]
            words = np.where(is_word, np.cumsum(is_word) - 1, -1)
            return WordWindows(sequences, words, is_word), tagged.sum(axis=1)
        sentences = _sentences(x)
        windows = lay_out_words(self.tokenizer, sentences, bool(self.characters), self.stride)
        return windows, np.array([len(words) for words in sentences], int)

    def _logits(self, sequences: Sequences) -> np.ndarray:
        return self._runner.per_token("__call__", sequences, len(self._labels))

    def _loss_inputs(self, examples: Examples, logits: np.ndarray) -> tuple[np.ndarray, ...]:
        is_first = examples.reference[0].is_first
        return examples.targets[is_first], logits[is_first], examples.weights[is_first]

    def _predict(self, x: Any) -> list[np.ndarray]:
        windows, counts = self._windows(x)
        return self._word_probabilities(windows, counts, self._logits(windows.sequences))

    def _word_probabilities(
        self, windows: WordWindows, counts: np.ndarray, logits: np.ndarray
    ) -> list[np.ndarray]:
        """(words, labels) for each sentence."""
        labels, answered = self._labels, windows.word_of[windows.is_first]
        probabilities = np.zeros((counts.sum(), len(labels)), np.float32)
        probabilities[answered] = softmax(logits[windows.is_first])
        # A space has no token. It is inside an entity that the next character carries on.
        for space in np.setdiff1d(np.arange(len(probabilities)), answered)[::-1]:
            after = probabilities[min(space + 1, len(probabilities) - 1)]
            tag, outside = labels.values[after.argmax()], labels.find(entities.OUTSIDE)
            before = labels.values[probabilities[space - 1].argmax()]
            if outside < 0 or (after.any() and tag == entities.continuation(before)):
                probabilities[space] = after
            else:
                probabilities[space, outside] = 1
        return np.split(probabilities, np.cumsum(counts))[:-1]

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        windows, counts, truth = examples.reference
        guess = [self._tags(each) for each in self._word_probabilities(windows, counts, logits)]
        right = [a == b for a, b in zip(chain(*truth), chain(*guess), strict=True)]
        results = {"accuracy": float(np.mean(right))}
        if entities.marks_entities(self._labels.values):
            results |= scores.entity_scores(truth, guess)
        return results


def _sentences(x: list[Any]) -> list[list[str]]:
    sentences = [as_list(words, f"The sentence at position {at}") for at, words in enumerate(x)]
    for position, words in enumerate(sentences):
        if not all(isinstance(word, str) for word in words):
            raise ValueError(
                f"The sentence at position {position} has a word that is not a string."
            )
    return sentences


def _tagged(x: dict[str, np.ndarray], y: list[Any] | None) -> np.ndarray:
    """Which places of padded arrays count as words."""
    real = x.get("padding_mask", np.ones_like(x["token_ids"])).astype(bool)
    if y is not None and np.shape(y) != real.shape:
        raise ValueError(f"With padded arrays, y holds one tag a token: {real.shape}.")
    return real if y is None else real & (np.array(y, object) != _IGNORED)
