"""From a tagger's probabilities to each word's tag, and from the tags to entities."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bertzoo.inference.report import Outcome
from bertzoo.text.entities import TagScheme
from bertzoo.text.spans import Span, covered
from bertzoo.text.units import SplitText
from bertzoo.text.words import WordWindows
from bertzoo.training.labels import Label, Labels


class Entity(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    label: Label
    text: str
    start: int
    end: int
    score: float


class TagDecoder:
    """Each method's `probabilities` are one text's: (words, labels)."""

    def __init__(self, labels: Labels, characters: bool) -> None:
        self.labels, self.scheme, self.characters = labels, TagScheme(labels.values), characters

    def by_text(self, windows: WordWindows, by_first_token: np.ndarray) -> list[np.ndarray]:
        """The probabilities of each text's words, from those of the words' first tokens."""
        labels, scheme, counts = self.labels, self.scheme, windows.counts
        answered = windows.word_of[windows.is_first]
        probabilities = np.zeros((counts.sum(), len(labels)), np.float32)
        probabilities[answered] = by_first_token
        # A space has no token. It is inside an entity that the next character continues.
        text_of = np.repeat(np.arange(len(counts)), counts)
        for space in np.setdiff1d(np.arange(len(probabilities)), answered):
            at = np.searchsorted(answered, space)
            neighbours = answered[max(at - 1, 0) : at + 1]
            around = probabilities[neighbours[text_of[neighbours] == text_of[space]]]
            tags = self.tags(around)
            if len(tags) == 2 and scheme.carries_on(*tags):
                probabilities[space, labels.find(scheme.inside(tags[1]))] = around[1].max()
            elif scheme.outside is None and tags:
                probabilities[space] = around[-1]
            else:
                probabilities[space, labels.find(scheme.outside)] = 1
        return np.split(probabilities, np.cumsum(counts))[:-1]

    def tags(self, probabilities: np.ndarray) -> list[Label]:
        return [self.labels.values[index] for index in probabilities.argmax(axis=1)]

    def spans(self, split: SplitText, tags: Sequence[Label]) -> list[Span]:
        """The entities that words' given tags mark."""
        found, places = self._runs(tags), split.places
        return [Span(places[first][0], places[end - 1][1], label) for label, first, end in found]

    def entities(self, text: str, split: SplitText, probabilities: np.ndarray) -> list[Entity]:
        """An entity's score is the mean of its words' probabilities."""
        places, confidence = split.places, probabilities.max(axis=1)
        found = self._runs(self.tags(probabilities), () if self.characters else places)
        return [
            Entity(label, text[start:end], start, end, float(confidence[first:last].mean()))
            for label, first, last in found
            for start, end in [(places[first][0], places[last - 1][1])]
            if not text[start:end].isspace()
        ]

    def outcomes(
        self, at: int, text: str, split: SplitText, truth: list[Span], probabilities: np.ndarray
    ) -> Iterator[Outcome]:
        """For a report: the entities that were found in text number `at`, then the missed ones."""
        expected = {span[:2]: span.label for span in truth}
        for label, words, start, end, score in self.entities(text, split, probabilities):
            yield Outcome(at, words, expected.pop((start, end), None), label, score)
        for (start, end), label in expected.items():
            runs = [slice(*each[1:]) for each in covered([Span(start, end, label)], split.places)]
            score = float(probabilities[runs[0]].max(axis=1).mean()) if runs else 1.0
            yield Outcome(at, text[start:end], label, None, score)

    def _runs(
        self, tags: Sequence[Label], places: Sequence[tuple[int, int]] = ()
    ) -> list[tuple[Label, int, int]]:
        if self.characters or self.scheme.marks_entities:
            return self.scheme.entities(tags, places)
        return [(tag, at, at + 1) for at, tag in enumerate(tags)]
