"""Find the answer to a question in a context."""

import re
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers import Classifier
from bertzoo.notices import warn
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text.highlighting import Highlighted
from bertzoo.text.inputs import (
    as_texts,
    at_position,
    check_count,
    is_missing,
    like_input,
    side_by_side,
    y_at,
)
from bertzoo.text.passages import NO_ANSWER, Passages, Span, lay_out_passages
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.batches import Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.objectives import IMPOSSIBLE, CrossEntropy
from bertzoo.training.rows import Rows


class Answer(NamedTuple):
    """`text` is the context from `start` to `end`, and empty for "no answer"."""

    text: str
    start: int
    end: int
    score: float


class SpanCrossEntropy(CrossEntropy):
    """A softmax over a window's tokens for the answer's start, and another for its end."""

    main_score = "f1"

    def metrics(self) -> list[keras.Metric]:
        return []

    def metric(self, given: Any) -> keras.Metric:
        return CrossEntropy().metric(given)  # "accuracy" is that of the start and the end

    def compute_loss(self, model: keras.Model, x: Any, y: Any, logits: Any, *rest: Any) -> Tensor:
        return super().compute_loss(model, x, y, _by_window(x, logits), *rest)

    def compute_metrics(self, model: keras.Model, x: Any, y: Any, logits: Any, weights: Any) -> Any:
        if weights is not None:  # a metric does not broadcast them over the two ends
            weights = ops.reshape(weights, (-1, 1)) * ops.ones_like(y, "float32")
        return super().compute_metrics(model, x, y, _by_window(x, logits), weights)


@register_task
class QuestionAnswering(FineTuning):
    """Scores each token as the answer's first and as its last.

    Windows that share `stride` tokens cover a context of any length. `no_answer` allows the empty
    answer; left out, it is switched on by training on questions that have none.
    """

    task = "question-answering"
    texts_in_example = (2,)
    pools = False

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        stride: int | None = None,
        no_answer: bool | None = None,
        max_answer_length: int = 30,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        check_count("stride", stride or 0, least=0)
        check_count("max_answer_length", max_answer_length)
        self.stride, self.no_answer, self.max_answer_length = stride, no_answer, max_answer_length
        self.span_head = Classifier(2, dropout=0.0, name="span_head")
        self.span_head.build((None, backbone.config.hidden_size))
        self.objective = SpanCrossEntropy()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Start and end logits, (B, L, 2)."""
        return self.span_head(self.readout(inputs, training))

    def answer(self, question: Any, context: Any, top_k: int = 1) -> Any:
        """A list of the `top_k` likeliest distinct answers, best first."""
        self.require_trained("span_head")
        check_count("top_k", top_k)
        pairs, single = side_by_side(question=question, context=context)
        passages = self._passages(pairs)
        found = self._answers(pairs, passages, self._logits(passages.sequences), top_k)
        contexts = [context for _, context in pairs]
        return like_input(list(map(Highlighted, found, contexts, strict=True)), single)

    def _answers(
        self, pairs: list[Any], passages: Passages, logits: np.ndarray, top_k: int
    ) -> list[list[Answer]]:
        limits = (top_k, self.max_answer_length, bool(self.no_answer))
        return [
            [
                Answer(context[start:end], start, end, score)
                for (start, end), score in passages.best_spans(number, logits, *limits)
            ]
            for number, (_, context) in enumerate(pairs)
        ]

    def _passages(self, x: list[Any], as_typed: bool = False) -> Passages:
        pairs: list[Any] = as_texts(x)[0]
        for position, pair in enumerate(pairs):
            if isinstance(pair, str):
                raise TypeError(f"The example {at_position(position)} must be (question, context).")
        if (
            not as_typed
        ):  # to byte-level BPE spaces are tokens, which would fill the question's room
            pairs = [(re.sub(r"\s{3,}", " ", asked.strip()), context) for asked, context in pairs]
        passages = lay_out_passages(self.tokenizer, pairs, self.stride)
        self.sequences(passages.sequences)
        return passages

    def init_head(self, examples: Examples) -> None:
        if self.no_answer is None and examples.reference and not all(examples.reference[2]):
            self.no_answer = True

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded. Each window is an example."""
        if isinstance(rows.x, dict):  # then `y` holds the first and last token of each answer
            sequences, targets = self.sequences(rows.x), np.array(rows.y, np.int32)
            if (
                targets.shape != (len(sequences), 2)
                or not ((targets >= 0) & (targets < sequences.lengths[:, None])).all()
            ):
                raise ValueError("With padded arrays, y holds each answer's first and last token.")
            return Examples(sequences, targets, rows.weights[:, None])
        passages = self._passages(rows.x, as_typed=rows.for_format_1)
        spans = [
            [_located(answer, context, position) for answer in _given_answers(answers)]
            for position, ((_, context), answers) in enumerate(zip(rows.x, rows.y, strict=True))
        ]
        covering = [
            passages.tokens_covering(window, spans[number][0]) if spans[number] else NO_ANSWER
            for window, number in enumerate(passages.question)
        ]
        shown = set(passages.question[np.any(covering, axis=1)].tolist())
        lost = [number for number, each in enumerate(spans) if each and number not in shown]
        for number in () if rows.for_format_1 else lost:  # or it would learn that there is none
            for window in passages.windows_of(number):
                covering[window] = passages.tokens_covering(window, spans[number][0], partly=True)
        if lost:
            warn(f"{len(lost)} answers do not fit in one window, so each window learns its part.")
        return Examples(
            passages.sequences,
            np.array(covering, np.int32),
            rows.weights[passages.question, None],  # one weight for both ends
            reference=(rows.x, passages, spans),
        )

    def _logits(self, sequences: Sequences) -> np.ndarray:
        return self.runner.per_token(self, sequences, 2)

    def _predict(self, x: Any) -> np.ndarray:
        """For padded arrays, (B, 2, L) probabilities; else the score of each best answer."""
        if isinstance(x, dict):
            sequences = self.sequences(x)
            return self.objective.predictions(_padded(sequences, self._logits(sequences)))
        passages = self._passages(x)
        answers = self._answers(x, passages, self._logits(passages.sequences), top_k=1)
        return np.array([best.score for (best,) in answers], np.float32)

    def records(self, x: list[Any]) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        questions, contexts = map(list, zip(*x, strict=True))
        return [best._asdict() for (best,) in self.answer(questions, contexts)]

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        logits = self._logits(examples.sequences)
        padded = _padded(examples.sequences, logits)
        parts = [(examples.targets, padded, examples.weights)]
        if examples.reference is None:
            is_right = (padded.argmax(axis=-1) == examples.targets).all(axis=1)
            return parts, {"exact_match": float(is_right.mean())}
        pairs, passages, spans = examples.reference
        if self.no_answer is None and not all(spans):
            warn("Some questions have no answer. To allow that, load with no_answer=True.")
        truth = [
            [context[start:end] for start, end in answers]
            for (_, context), answers in zip(pairs, spans, strict=True)
        ]
        best = self._answers(pairs, passages, logits, top_k=1)
        guess = [answer.text for (answer,) in best]
        return parts, scores.answer_scores(truth, guess, list(map(" ".join, pairs)))


def _given_answers(target: Any) -> list[Any]:
    """A target is None, one (text, start), or a list of them. Training uses the first."""
    if is_missing(target):
        return []
    is_list = isinstance(target, list) and not (target and isinstance(target[0], str))
    return [each for each in (target if is_list else [target]) if each != ("", 0)]


def _located(answer: Any, context: str, position: int) -> Span:
    match answer:
        case (str(text), int() | np.integer() as start) if text.strip():
            if start < 0 or not context.startswith(text, start):
                raise ValueError(
                    f"The answer {text!r} {at_position(position)} is not at its offset, {start}, "
                    f"where the context has {context[start : start + len(text)]!r}."
                )
            return start + len(text) - len(text.lstrip()), start + len(text.rstrip())
    raise TypeError(f"{y_at(position)} is {answer!r}, but must be (text, start) or None.")


def _padded(sequences: Sequences, logits: np.ndarray) -> np.ndarray:
    return sequences.pad(logits, sequences.lengths.max(initial=1), IMPOSSIBLE).swapaxes(1, 2)


def _by_window(x: dict[str, Tensor] | None, logits: Tensor) -> Tensor:
    """(windows, 2, L), so that each softmax is over one window's tokens and not its row's."""
    if x is None:  # from `evaluate`, which has done this on the host
        return logits
    if "first_tokens" in x:
        numbers = ops.reshape(x["sequence_ids"], (-1,))
        first = ops.maximum(x["first_tokens"], 0)
        wanted = first[:, None] + ops.arange(ops.shape(logits)[1], dtype="int32")
        tokens = ops.minimum(wanted, ops.shape(numbers)[0] - 1)
        logits = kernels.gather(ops.reshape(logits, (-1, 2)), tokens)
        own = ops.equal(ops.take(numbers, tokens), ops.take(numbers, first)[:, None])
        own = ops.logical_and(own, ops.equal(wanted, tokens))
    else:
        own = ops.cast(x.get("padding_mask", ops.ones_like(x["token_ids"])), "bool")
    return ops.swapaxes(ops.where(own[..., None], logits, IMPOSSIBLE), 1, 2)
