"""Give each word, or each character, a tag: named entities, parts of speech."""

import math
import re
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.data.labelled import LabelledFile
from bertzoo.inference.report import Report
from bertzoo.inference.tag_decoder import Entity, TagDecoder
from bertzoo.layers import Classifier
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text import units
from bertzoo.text.entities import bio_tags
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
        return "f1" if self.decoder.scheme.marks_entities else "accuracy"

    @property
    def decoder(self) -> TagDecoder:
        """Turns probabilities into tags and entities."""
        return TagDecoder(self.label_set, bool(self.characters))

    def tag(self, text: Any) -> Any:
        """The entities of a text. Under plain tags, such as parts of speech, each word is one."""
        self.require_trained("classifier")
        texts, single = as_strings(text, "text")
        found: list[list[Entity]] = [[] for _ in texts]
        for sections in section_chunks(texts):
            splits = self.split_texts(parts := [section.text for section in sections])
            probabilities = self._probabilities(self._text_windows(parts, splits))
            tagged = map(self.decoder.entities, parts, splits, probabilities, strict=True)
            for (_, source, offset, own), entities in zip(sections, tagged, strict=True):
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
        probabilities = self._probabilities(self._windows(_sentences(sentences)))
        return like_input(list(map(self.decoder.tags, probabilities)), single)

    def report(self, x: Any, y: Any) -> Report:
        """Each entity type's (or plain tag's) precision, recall, F1 and count, and the mistakes."""
        self.require_trained("classifier")
        if isinstance((rows := read_rows(x, y)).x, dict):
            raise TypeError("A report quotes the text, so it takes texts or lists of words.")
        windows, tags, marked = self.data.test_set(Data(rows.x, rows.y or None)).reference
        if not marked:
            space, sentences = " " * (not self.characters), _sentences(rows.x)
            splits = [units.joined(words, space) for words in sentences]
            spans = map(self.decoder.spans, splits, tags, strict=True)
            marked = map(space.join, sentences), splits, spans
        columns = range(len(tags)), *marked, self._probabilities(windows)
        return Report.of(list(chain(*map(self.decoder.outcomes, *columns, strict=True))))

    def split_texts(self, texts: list[str]) -> list[units.SplitText]:
        """The words, subwords or characters that get a tag each."""
        if self.characters:
            return list(map(units.split_characters, texts))
        split = units.split_subwords if self.subwords else units.split_words
        return units.split_further(
            self.tokenizer, texts, split(self.tokenizer, texts), self.boundaries or []
        )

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
        if not (_are_texts(rows.x) and self.classifier.trained):
            self.subwords, self.boundaries = False, None
        splits = self._choose_units(rows) if _are_texts(rows.x) else []
        is_known = self.trained_lengths or not self.classifier.trained  # not a published model's
        if is_known and not (isinstance(rows.x, dict) or rows.for_format_1):
            words = [each.units for each in splits] or _sentences(rows.x)
            lengths = np.quantile(list(map(len, words)), [0.5, 1]).astype(int)
            self.trained_lengths = np.maximum(lengths, self.trained_lengths or 0).tolist()

    def _choose_units(self, rows: Rows) -> list[units.SplitText]:
        """Split the texts into units that let each span begin and end where it was marked."""
        if self.characters:
            return self.split_texts(rows.x)
        spans, splits = _spans(rows), units.split_words(self.tokenizer, rows.x)
        inside = units.boundaries_inside(rows.x, splits, spans)
        is_common = len(inside) > _SUBWORD_SHARE * sum(map(len, spans))
        self.subwords |= is_common and not self.tokenizer.has_open_vocabulary
        if self.subwords:
            splits = units.split_subwords(self.tokenizer, rows.x)
            inside = units.boundaries_inside(rows.x, splits, spans)
        boundaries = sorted({*inside, *((key, at) for key, at in self.boundaries or ())})
        self.boundaries = boundaries or None
        return units.split_further(self.tokenizer, rows.x, splits, boundaries)

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded, with a target for each token that starts a word."""
        labels, scheme, marked = self.label_set, self.decoder.scheme, None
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
            windows = self._text_windows(rows.x, splits)
        else:
            tag_lists = self._tag_lists(rows)
            windows = self._windows(_sentences(rows.x), rows.y)
        for position, (given, count) in enumerate(zip(tag_lists, windows.counts, strict=True)):
            if len(given) != count:
                raise ValueError(
                    f"The example {at_position(position)} has {count} words but {len(given)} tags."
                )
        tags, weights = labels.targets(tag_lists, class_weight)
        if not windows.is_first.any():
            raise ValueError("There are no words to learn from: every sentence is empty.")
        if len(labels) < 2:
            raise ValueError(f"Tagging needs two tags or more, not only {labels}.")
        weights *= np.repeat(rows.weights, windows.counts)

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
            reference=(windows, tag_lists, marked),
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

    def _windows(self, x: Any, y: list[Any] | None = None) -> WordWindows:
        """The model's inputs, for lists of words. In padded arrays a token is a word."""
        if not isinstance(x, dict):
            return lay_out_words(self.tokenizer, x, bool(self.characters), self.stride)
        sequences, tagged = self.sequences(x), _tagged(x, y)
        is_word = tagged[np.arange(tagged.shape[1]) < sequences.lengths[:, None]]
        words = np.where(is_word, np.cumsum(is_word) - 1, -1)
        return WordWindows(sequences, words, is_word, tagged.sum(axis=1))

    def _text_windows(self, texts: list[str], splits: list[units.SplitText]) -> WordWindows:
        """A model that learned from sentences misses most entities if it reads a page whole."""
        usual, most = self.trained_lengths or (0, math.inf)
        runs = []
        for text, split in zip(texts, splits, strict=True):
            is_long = len(split.units) > most
            runs += units.in_sentences(text, split, usual) if is_long else [split.units]
        return replace(self._windows(runs), counts=np.array([len(it.units) for it in splits], int))

    def _logits(self, windows: WordWindows) -> np.ndarray:
        """Those of each word's first token."""
        labels = len(self.label_set)
        return self.runner.per_token(self, windows.sequences, labels, wanted=windows.is_first)

    def _probabilities(self, windows: WordWindows) -> list[np.ndarray]:
        return self.decoder.by_text(windows, self.objective.predictions(self._logits(windows)))

    def _predict(self, x: Any) -> list[np.ndarray]:
        if _are_texts(x):
            return self._probabilities(self._text_windows(x, self.split_texts(x)))
        return self._probabilities(self._windows(_sentences(x)))

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        (windows, truth, marked), decoder = examples.reference, self.decoder
        logits = self._logits(windows)
        probabilities = decoder.by_text(windows, self.objective.predictions(logits))
        guess = list(map(decoder.tags, probabilities))
        right = [a == b for a, b in zip(chain(*truth), chain(*guess), strict=True)]
        results = {"accuracy": float(np.mean(right))}
        if marked:  # what `tag` finds, against the characters that were marked
            texts, splits, spans = marked
            found = map(decoder.entities, texts, splits, probabilities, strict=True)
            tagged = [[Span(it.start, it.end, it.label) for it in each] for each in found]
            results |= scores.span_scores(spans, tagged)
        elif decoder.scheme.marks_entities:
            results |= scores.entity_scores(truth, guess, decoder.scheme)
        targets, weights = examples.targets[windows.is_first], examples.weights[windows.is_first]
        return [(targets, logits, weights)], results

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
