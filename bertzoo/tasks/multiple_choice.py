"""Choose the option that best goes with a context."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text.groups import as_groups
from bertzoo.text.inputs import (
    as_list,
    at_position,
    like_input,
    one_or_many,
    one_or_many_lists,
    repeat_singles,
    y_at,
)
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.objectives import IMPOSSIBLE, CrossEntropy
from bertzoo.training.rows import Rows


class Choice(NamedTuple):
    index: int  # type: ignore[assignment]
    score: float


@register_task
class MultipleChoice(FineTuning):
    """Scores each (context, option) pair, and takes a softmax over a question's options."""

    task = "multiple-choice"

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer, **options: Any) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.classifier = Classifier(1, backbone.config.head_dropout, name="classifier")
        self.classifier.build((None, backbone.config.hidden_size))
        self.objective = CrossEntropy()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Padded arrays (B, options, L) to logits (B, options), or (B, L) to one logit a row."""
        logits = self.classifier(self.readout(inputs, training), training=training)[..., 0]
        is_packed = "first_tokens" in inputs
        return ops.where(inputs["first_tokens"] >= 0, logits, IMPOSSIBLE) if is_packed else logits

    def choose(self, context: Any, options: Any) -> Any:
        """The index of the likeliest option, and its probability."""
        self.require_trained("classifier")
        questions, single = repeat_singles(
            {
                "context": one_or_many(context, "context"),
                "options": one_or_many_lists(options, "options"),
            }
        )
        choices = [Choice(int(row.argmax()), float(row.max())) for row in self._predict(questions)]
        return like_input(choices, single)

    def _questions(self, x: Any) -> tuple[Sequences, int]:
        """The same number of sequences for each question, of length 0 where it has fewer."""
        if isinstance(x, dict):
            pairs = as_groups(x, 1, 1024, "for multiple choice has a text for each option")
            return self.sequences(pairs), x["token_ids"].shape[1]
        questions = [_pairs(question, position) for position, question in enumerate(x)]
        sequences = self.sequences([pair for question in questions for pair in question])
        sequences, present = sequences.in_groups(list(map(len, questions)))
        return sequences, present.shape[1]

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded."""
        sequences, group = self._questions(rows.x)
        counts = np.count_nonzero(sequences.lengths.reshape(-1, group), axis=1)
        for position, (index, count) in enumerate(zip(rows.y, counts, strict=True)):
            if index not in range(count):
                raise ValueError(
                    f"{y_at(position)} is {index!r}, not an index from 0 to {count - 1}."
                )
        return Examples(sequences, np.array(rows.y, np.int32), rows.weights, group=group)

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        targets, logits = examples.targets, self._logits(examples.sequences, examples.group)
        accuracy = float(np.mean(logits.argmax(axis=1) == targets))
        return [(targets, logits, examples.weights)], {"accuracy": accuracy}

    def _predict(self, x: Any) -> np.ndarray:
        return self.objective.predictions(self._logits(*self._questions(x)))

    def _logits(self, sequences: Sequences, options: Any) -> np.ndarray:
        return self.runner.per_sequence(self, sequences, absent=IMPOSSIBLE).reshape(-1, options)

    def example_from(self, texts: list[str]) -> Any:
        return texts[0], texts[1:]

    def records(self, x: list[Any]) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        return [choice._asdict() for choice in self.choose(*map(list, zip(*x, strict=True)))]


def _pairs(question: Any, position: int) -> list[tuple[str, str]]:
    where = f"The question {at_position(position)}"
    if not isinstance(question, tuple) or len(question) != 2:
        raise TypeError(f"{where} must be a tuple of a context and a list of options.")
    pairs = [(question[0], option) for option in as_list(question[1], f"{where}'s options")]
    if not pairs or not all(isinstance(text, str) for pair in pairs for text in pair):
        raise ValueError(f"{where} needs a context and at least one option, all of them strings.")
    return pairs
