"""Choose the option that best goes with a context."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.tasks.supervised import IMPOSSIBLE, Supervised, softmax
from bertzoo.text.groups import as_groups
from bertzoo.text.inputs import as_list, like_input, one_or_many, one_or_many_lists, repeat_singles
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.examples import Examples
from bertzoo.training.rows import Rows


class Choice(NamedTuple):
    index: int  # type: ignore[assignment]
    score: float


@keras.saving.register_keras_serializable("bertzoo")
class MultipleChoice(Supervised):
    """Scores each (context, option) pair, and takes a softmax over a question's options."""

    task = "multiple-choice"
    main_score = "accuracy"

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer, **options: Any) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.classifier = Classifier(1, backbone.config.head_dropout, name="classifier")
        self.classifier.build((None, backbone.config.hidden_size))
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Padded arrays (B, options, L) to logits (B, options), or (B, L) to one logit a row."""
        logits = self.classifier(self._encode(inputs, training), training=training)[..., 0]
        return (
            ops.where(inputs["first_tokens"] >= 0, logits, IMPOSSIBLE)
            if "first_tokens" in inputs
            else logits
        )

    def choose(self, context: Any, options: Any) -> Any:
        """The index of the likeliest option, and its probability."""
        self._require_trained("classifier")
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
            return self._checked(pairs), x["token_ids"].shape[1]
        questions = [_pairs(question, position) for position, question in enumerate(x)]
        sequences = self._sequences([pair for question in questions for pair in question])
        sequences, present = sequences.in_groups(list(map(len, questions)))
        return sequences, present.shape[1]

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        sequences, group = self._questions(rows.x)
        counts = np.count_nonzero(sequences.lengths.reshape(-1, group), axis=1)
        for position, (index, count) in enumerate(zip(rows.y, counts, strict=True)):
            if index not in range(count):
                raise ValueError(
                    f"y at position {position} is {index!r}, not an index from 0 to {count - 1}."
                )
        return Examples(sequences, np.array(rows.y, np.int32), rows.weights, group=group)

    def _logits(self, sequences: Sequences) -> np.ndarray:
        present = np.flatnonzero(sequences.lengths)
        logits = np.full(len(sequences), IMPOSSIBLE, np.float32)
        logits[present] = self._runner.per_sequence("__call__", sequences.take(present))
        return logits

    def _loss_inputs(self, examples: Examples, logits: np.ndarray) -> tuple[np.ndarray, ...]:
        return examples.targets, logits.reshape(len(examples), -1), examples.weights

    def _predict(self, x: Any) -> np.ndarray:
        sequences, group = self._questions(x)
        return softmax(self._logits(sequences).reshape(-1, group))

    def _scores(self, examples: Examples, logits: np.ndarray) -> dict[str, float]:
        targets, by_question, _ = self._loss_inputs(examples, logits)
        return {"accuracy": float(np.mean(by_question.argmax(axis=1) == targets))}


def _pairs(question: Any, position: int) -> list[tuple[str, str]]:
    where = f"The question at position {position}"
    if not isinstance(question, tuple) or len(question) != 2:
        raise TypeError(f"{where} must be a tuple of a context and a list of options.")
    pairs = [(question[0], option) for option in as_list(question[1], f"{where}'s options")]
    if not pairs or not all(isinstance(text, str) for pair in pairs for text in pair):
        raise ValueError(f"{where} needs a context and at least one option, all of them strings.")
    return pairs
