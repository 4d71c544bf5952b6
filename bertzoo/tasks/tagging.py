"""Give each word, or each character, a tag: named entities, parts of speech."""

import math
import re
from itertools import accumulate, chain, compress
from typing import Any, NamedTuple

import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.data.labelled import LabelledFile
from bertzoo.inference.report import Outcome, Report
from bertzoo.layers import Classifier
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text import units
from bertzoo.text.entities import TagScheme, bio_tags
from bertzoo.text.highlighting import Highlighted
from bertzoo.text.inputs import (
    as_list,
    as_strings,
    at_position,
    check_count,
    like_input,
    one_or_many_lists,
    y_at,
)
from bertzoo.text.long_texts import section_chunks
from bertzoo.text.sequences import Sequences
from bertzoo.text.spans import Span, checked_spans, covered
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.words import WordWindows, lay_out_words
from bertzoo.training import format_1, scores
from bertzoo.training.batches import Data, Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.labels import Label, Labels
from bertzoo.training.objectives import CrossEntropy
from bertzoo.training.rows import Rows, read_rows

_IGNORED = -100  # in padded arrays, as in transformers
# From this share of spans that end inside a word, it is how the language works and no mistake.
_SUBWORD_SHARE = 0.05


class Entity(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    label: Label
    text: str
    start: int
    end: int
    score: float


@register_task
class Tagging(FineTuning):
    """A linear layer on each word's first token. It learns from tagged words, or from spans.

    Windows that share `stride` tokens cover a text of any length. `fit` sets the other options.

    Args:
        characters: Whether the "words" are single characters, spaces among them, as in KLUE.
        subwords: Whether `tag` labels each token, so that an entity can end inside a word.
        boundaries: Where spans have ended inside a word or token, which is then split there.
        trained_lengths: The median and the most words in a training example.
        numbered_tags: Whether the tags 0, 1, ... in `y` stand for `labels`, in that order.
    """

    task = "tagging"
    texts_in_example = (1,)
    pools = False

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        characters: bool | None = None,
        stride: int | None = None,
        subwords: bool = False,
        boundaries: list[tuple[str, int]] | None = None,
        numbered_tags: bool = False,
        labels: list[Label] | None = None,
        trained_lengths: list[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        if stride is not None:
            check_count("stride", stride, least=0)
        self.characters, self.stride, self.numbered_tags = characters, stride, numbered_tags
        self.subwords, self.boundaries, self.trained_lengths = subwords, boundaries, trained_lengths
        self.classifier = Classifier(0, backbone.config.head_dropout, name="classifier")
        self.label_set = Labels(self.classifier, backbone.config.hidden_size, labels)
        self.objective = CrossEntropy()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, (B, L, labels)."""
        self.label_set.require_known()
        return self.classifier(self.readout(inputs, training), training=training)

    @property
    def main_score(self) -> str:
        """The metric that says which epoch was best."""
        return "f1" if self._scheme().marks_entities else "accuracy"

    def tag(self, text: Any) -> Any:
        """The entities of a text. Under plain tags, such as parts of speech, each word is one."""
        self.require_trained("classifier")
        texts, single = as_strings(text, "text")
        found: list[list[Entity]] = [[] for _ in texts]
        for sections in section_chunks(texts):
            splits = self.split_texts(parts := [section.text for section in sections])
            odds = self._probabilities(*self._text_windows(parts, splits))
            tagged = zip(sections, self._entities(parts, splits, odds), strict=True)
            for (_, source, offset, own), entities in tagged:
                # The section before may have found an entity that reaches into this one.
                first = max([own.start, *(each.end for each in found[source][-1:])])
                found[source] += [
                    Entity(label, words, offset + start, offset + end, score)
                    for label, words, start, end, score in entities
                    if first <= offset + start < own.stop
                ]
        return like_input(list(map(Highlighted, found, texts, strict=True)), single)

    def tag_words(self, words: Any) -> Any:
        """One tag for each word of a list, or a list of tags for each of several lists."""
        self.require_trained("classifier")
        sentences, single = one_or_many_lists(words, "words")
        probabilities = self._probabilities(*self._windows(_sentences(sentences)))
        return like_input(list(map(self._tags, probabilities)), single)

    def report(self, x: Any, y: Any) -> Report:
        """Each entity type's (or plain tag's) precision, recall, F1 and count, and the mistakes."""
        self.require_trained("classifier")
        if isinstance((rows := read_rows(x, y)).x, dict):
            raise TypeError("A report quotes the text, so it takes texts or lists of words.")
        examples = self.data.test_set(Data(rows.x, rows.y or None))
        windows, counts, truth, marked = examples.reference
        odds = self._word_probabilities(windows, counts, self._logits(examples.sequences))
        texts, splits, spans = marked or self._as_spans(_sentences(rows.x), truth)
        outcomes = []
        for at, entities in enumerate(self._entities(texts, splits, odds)):
            expected = {span[:2]: span for span in spans[at]}
            for label, text, start, end, score in entities:
                span = expected.pop((start, end), None)
                outcomes.append(Outcome(at, text, span and span.label, label, score))
            for span in expected.values():
                words = [slice(*each[1:]) for each in covered([span], splits[at].places)]
                score = float(odds[at][words[0]].max(axis=1).mean()) if words else 1.0
                outcomes.append(
                    Outcome(at, texts[at][span.start : span.end], span.label, None, score)
                )
        return Report.of(outcomes)

    def _as_spans(self, sentences: list[Any], truth: list[list[Any]]) -> tuple[Any, ...]:
        """Tagged words as texts, their words' places, and their entities' spans."""
        space, scheme, results = " " * (not self.characters), self._scheme(), []
        for words, tags in zip(sentences, truth, strict=True):
            ends = accumulate(len(word) + len(space) for word in words)
            places = [
                (end - len(space + word), end - len(space))
                for word, end in zip(words, ends, strict=True)
            ]
            plain = [(tag, at, at + 1) for at, tag in enumerate(tags)]
            found = scheme.entities(tags) if scheme.marks_entities else plain
            spans = [Span(places[first][0], places[last - 1][1], it) for it, first, last in found]
            results.append((space.join(words), units.SplitText(places, words), spans))
        return tuple(zip(*results, strict=True))

    # From running text to units, and from their tags to entities

    def _scheme(self) -> TagScheme:
        return TagScheme(self.label_set.values)

    def split_texts(self, texts: list[str]) -> list[units.SplitText]:
        """The words, subwords or characters that get a tag each."""
        if self.characters:
            return list(map(units.split_characters, texts))
        split = units.split_subwords if self.subwords else units.split_words
        return units.split_further(
            self.tokenizer, texts, split(self.tokenizer, texts), self.boundaries or []
        )

    def _entities(
        self, texts: list[str], splits: list[units.SplitText], probabilities: list[np.ndarray]
    ) -> list[list[Entity]]:
        scheme, results = self._scheme(), []
        for text, (places, _), odds in zip(texts, splits, probabilities, strict=True):
            tags, confidence = self._tags(odds), odds.max(axis=1)
            if self.characters:
                found = scheme.entities(tags)
            elif scheme.marks_entities:
                found = scheme.entities(tags, places)
            else:
                found = [(tag, index, index + 1) for index, tag in enumerate(tags)]
            results.append(
                [
                    Entity(label, text[start:end], start, end, float(confidence[first:last].mean()))
                    for label, first, last in found
                    for start, end in [(places[first][0], places[last - 1][1])]
                    if not text[start:end].isspace()
                ]
            )
        return results

    def _tags(self, probabilities: np.ndarray) -> list[Label]:
        return [self.label_set.values[index] for index in probabilities.argmax(axis=1)]

    # Learning

    def infer_labels(self, rows: Rows) -> None:
        if _are_texts(rows.x):
            self.label_set.infer(bio_tags(span.label for span in each) for each in _spans(rows))
            return
        self.label_set.infer(self._tag_lists(rows))
        if self.characters is None and not self.classifier.trained and isinstance(rows.x, list):
            words = set(chain.from_iterable(_sentences(rows.x)))
            is_text = " " in words or not all(map(str.isascii, words))
            self.characters = is_text and all(len(word) == 1 for word in words)

    def infer_options(self, rows: Rows) -> None:
        super().infer_options(rows)
        self._choose_units(rows)
        is_known = self.trained_lengths or not self.classifier.trained  # not a published model's
        if is_known and not (isinstance(rows.x, dict) or rows.for_format_1):
            texts = _are_texts(rows.x)
            words = [it.units for it in self.split_texts(rows.x)] if texts else _sentences(rows.x)
            lengths = np.quantile(list(map(len, words)), [0.5, 1]).astype(int)
            self.trained_lengths = np.maximum(lengths, self.trained_lengths or 0).tolist()

    def _choose_units(self, rows: Rows) -> None:
        """Those that let each span begin and end where it was marked."""
        if not (_are_texts(rows.x) and self.classifier.trained):
            self.subwords, self.boundaries = False, None
        if not _are_texts(rows.x) or self.characters:
            return
        spans = _spans(rows)
        inside = units.boundaries_inside(rows.x, units.split_words(self.tokenizer, rows.x), spans)
        is_common = len(inside) > _SUBWORD_SHARE * sum(map(len, spans))
        self.subwords |= is_common and not self.tokenizer.has_open_vocabulary
        if self.subwords:
            subwords = units.split_subwords(self.tokenizer, rows.x)
            inside = units.boundaries_inside(rows.x, subwords, spans)
        self.boundaries = (
            sorted({*inside, *((key, at) for key, at in self.boundaries or ())}) or None
        )

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded, with a target for each token that starts a word."""
        labels, scheme, marked = self.label_set, self._scheme(), None
        if _are_texts(rows.x):
            if not scheme.marks_entities or scheme.outside is None:
                raise ValueError(
                    f"For spans, `labels` are tags such as O, B-PER, I-PER, not {labels}."
                )
            marked = rows.x, (splits := self.split_texts(rows.x)), _spans(rows)
            tag_lists = [
                scheme.tags(covered(spans, places), len(places))
                for (places, _), spans in zip(*marked[1:], strict=True)
            ]
            windows, counts = self._text_windows(rows.x, splits)
        else:
            tag_lists = self._tag_lists(rows)
            windows, counts = self._windows(_sentences(rows.x), rows.y)
        for position, (given, count) in enumerate(zip(tag_lists, counts, strict=True)):
            if len(given) != count:
                raise ValueError(
                    f"The example {at_position(position)} has {count} words but {len(given)} tags."
                )
        tags, weights = labels.targets(tag_lists, class_weight)
        if not windows.is_first.any():
            raise ValueError("There are no words to learn from: every sentence is empty.")
        if len(labels) < 2:
            raise ValueError(f"Tagging needs two tags or more, not only {labels}.")
        weights *= np.repeat(rows.weights, counts)

        # `tag` splits running text at punctuation, so the later parts of "U.S." need targets too.
        continuation = format_1.continuation if rows.for_format_1 else scheme.continuation
        inside = np.array([labels.find(continuation(tag)) for tag in labels.values])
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
            reference=(windows, counts, tag_lists, marked),
        )

    def _tag_lists(self, rows: Rows) -> list[list[Any]]:
        lists = [as_list(tags, y_at(at)) for at, tags in enumerate(rows.y)]
        if isinstance(rows.x, dict):
            tagged = _tagged(rows.x, rows.y)
            lists = [list(compress(tags, row)) for tags, row in zip(lists, tagged, strict=True)]
        if self.numbered_tags and all(isinstance(label, str) for label in self.labels or [0]):
            names: dict[Any, Label] = dict(enumerate(self.label_set.values))
            return [[names.get(tag, tag) for tag in tags] for tags in lists]
        return lists

    # Running the model

    def _windows(self, x: Any, y: list[Any] | None = None) -> tuple[WordWindows, np.ndarray]:
        """The model's inputs and each sentence's word count. In padded arrays a token is a word."""
        if isinstance(x, dict):
            sequences = self.sequences(x)
            tagged = _tagged(x, y)
            is_word = tagged[np.arange(tagged.shape[1]) < sequences.lengths[:, None]]
            words = np.where(is_word, np.cumsum(is_word) - 1, -1)
            return WordWindows(sequences, words, is_word), tagged.sum(axis=1)
        windows = lay_out_words(self.tokenizer, x, bool(self.characters), self.stride)
        return windows, np.array([len(words) for words in x], int)

    def _text_windows(
        self, texts: list[str], splits: list[units.SplitText]
    ) -> tuple[WordWindows, np.ndarray]:
        """A model that learned from sentences misses most entities if it reads a page whole."""
        usual, most = self.trained_lengths or (0, math.inf)
        runs = [
            run
            for text, split in zip(texts, splits, strict=True)
            for run in (
                units.in_sentences(text, split, usual) if len(split.units) > most else [split.units]
            )
        ]
        return self._windows(runs)[0], np.array([len(each.units) for each in splits], int)

    def _logits(self, sequences: Sequences) -> np.ndarray:
        return self.runner.per_token(self, sequences, len(self.label_set))

    def _predict(self, x: Any) -> list[np.ndarray]:
        if _are_texts(x):
            return self._probabilities(*self._text_windows(x, self.split_texts(x)))
        return self._probabilities(*self._windows(_sentences(x)))

    def _probabilities(self, windows: WordWindows, counts: np.ndarray) -> list[np.ndarray]:
        return self._word_probabilities(windows, counts, self._logits(windows.sequences))

    def _word_probabilities(
        self, windows: WordWindows, counts: np.ndarray, logits: np.ndarray
    ) -> list[np.ndarray]:
        """(words, labels) for each sentence."""
        labels, scheme, answered = self.label_set, self._scheme(), windows.word_of[windows.is_first]
        probabilities = np.zeros((counts.sum(), len(labels)), np.float32)
        probabilities[answered] = self.objective.predictions(logits[windows.is_first])
        # A space has no token. It is inside an entity that the next character continues.
        sentence_of = np.repeat(np.arange(len(counts)), counts)
        for space in np.setdiff1d(np.arange(len(probabilities)), answered):
            at = np.searchsorted(answered, space)
            around = [
                each
                for each in answered[max(at - 1, 0) : at + 1]
                if sentence_of[each] == sentence_of[space]
            ]
            tags = self._tags(probabilities[around])
            if len(tags) == 2 and scheme.carries_on(*tags):
                probabilities[space, labels.find(scheme.inside(tags[1]))] = probabilities[
                    around[1]
                ].max()
            elif scheme.outside is None and around:
                probabilities[space] = probabilities[around[-1]]
            else:
                probabilities[space, labels.find(scheme.outside)] = 1
        return np.split(probabilities, np.cumsum(counts))[:-1]

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        logits, is_first = self._logits(examples.sequences), examples.reference[0].is_first
        part = examples.targets[is_first], logits[is_first], examples.weights[is_first]
        return [part], self._scores(examples, logits)

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        windows, counts, truth, marked = examples.reference
        probabilities, scheme = self._word_probabilities(windows, counts, logits), self._scheme()
        guess = list(map(self._tags, probabilities))
        right = [a == b for a, b in zip(chain(*truth), chain(*guess), strict=True)]
        results = {"accuracy": float(np.mean(right))}
        if marked:  # what `tag` finds, against the characters that were marked
            texts, splits, spans = marked
            found = self._entities(texts, splits, probabilities)
            tagged = [[Span(it.start, it.end, it.label) for it in each] for each in found]
            return results | scores.span_scores(spans, tagged)
        if scheme.marks_entities:
            results |= scores.entity_scores(truth, guess, scheme)
        return results

    # For the commands

    @classmethod
    def options_for(cls, file: LabelledFile) -> dict[str, Any]:
        labels = file.labels()
        if _are_texts(file.x):
            labels = sorted(bio_tags(file.label_counts()))
        elif re.search("ner|entit|iob|bio", file.table.names[file.reader.label[0]].lower()):
            _refuse_numbered_tags(file)
        return {"labels": labels, "numbered_tags": bool(file.label_names)}

    def adapt_file(self, file: LabelledFile) -> None:
        if isinstance(self.label_set.values[0], str) and not self.numbered_tags:
            _refuse_numbered_tags(file)

    def records(self, x: list[Any]) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        if not _are_texts(x):
            return [{"tags": tags} for tags in self.tag_words(x)]
        return [{"entities": [each._asdict() for each in found]} for found in self.tag(x)]


def _refuse_numbered_tags(file: LabelledFile) -> None:
    if any(isinstance(tag, int) for row in file.y for tag in row):
        column, name = file.table.names[file.reader.label[0]], file.table.path.name
        raise ValueError(
            f"The tags in {column!r} of {name} are numbers, which do not show where entities "
            "begin. Name them in order, as in --labels O,B-PER,I-PER."
        )


def _are_texts(x: Any) -> bool:
    """Whether the examples are running text, whose targets are then spans."""
    return isinstance(x, list) and any(isinstance(each, str) for each in x)


def _spans(rows: Rows) -> list[list[Span]]:
    pairs = enumerate(zip(rows.x, rows.y, strict=True))
    lists = [checked_spans(text, spans, y_at(at)) for at, (text, spans) in pairs]
    return [[span._replace(label=str(span.label)) for span in each] for each in lists]


def _sentences(x: Any) -> Any:
    """Checked lists of words. Padded arrays pass."""
    if isinstance(x, dict):
        return x
    sentences = [as_list(words, f"The sentence {at_position(at)}") for at, words in enumerate(x)]
    for position, words in enumerate(sentences):
        if not all(isinstance(word, str) for word in words):
            raise ValueError(
                f"The sentence {at_position(position)} has a word that is not a string."
            )
    return sentences


def _tagged(x: dict[str, np.ndarray], y: list[Any] | None) -> np.ndarray:
    """Which places of padded arrays count as words."""
    real = x.get("padding_mask", np.ones_like(x["token_ids"])).astype(bool)
    if y is not None and np.shape(y) != real.shape:
        raise ValueError(f"With padded arrays, y holds one tag a token: {real.shape}.")
    return real if y is None else real & (np.array(y, object) != _IGNORED)
