"""Metrics that need a whole data set at once."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from bertzoo.text.entities import TagScheme
from bertzoo.text.nearest import unit_rows

# Which way each of these metrics improves, in the words of Keras's callbacks.
DIRECTIONS = dict.fromkeys(("perplexity", "forward_perplexity", "backward_perplexity"), "min")
DIRECTIONS |= dict.fromkeys(("accuracy", "mlm_accuracy", "nsp_accuracy", "exact_match"), "max")
DIRECTIONS |= dict.fromkeys(("f1", "macro_f1", "answerable_f1", "unanswerable_f1", "bleu"), "max")
DIRECTIONS |= dict.fromkeys(("precision", "recall", "matthews", "pearson", "spearman"), "max")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# KorQuAD's, and the stops and commas of Chinese and Japanese.
_BRACKETS_AS_SPACES = dict.fromkeys(map(ord, "'\"《》<>〈〉()‘’。、，"), " ")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff가-힣]")  # Thai to Hangul


def f1(hits: Any, predicted: Any, actual: Any) -> Any:
    """From counts: of right predictions, of all predictions, and of what there was to find."""
    return 2 * hits / np.maximum(predicted + actual, 1)


def class_scores(truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
    """Accuracy, Matthews, and F1: of the second class if there are two, else the macro mean."""
    hits, predicted, actual = (
        np.bincount(values, minlength=classes).astype(float)
        for values in (truth[truth == guess], guess, truth)
    )
    total, per_class = len(truth), f1(hits, predicted, actual)
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - actual @ actual))
    return {
        "accuracy": float(hits.sum() / total),
        "f1": float(per_class[1] if classes == 2 else per_class[predicted + actual > 0].mean()),
        "matthews": float((hits.sum() * total - predicted @ actual) / spread) if spread else 0.0,
    }


def multi_label_scores(truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """From boolean (examples, labels). Accuracy wants all of an example right; F1 is micro."""
    counts = np.stack([truth & guess, guess, truth]).sum(axis=1)
    return {
        "accuracy": float((truth == guess).all(axis=1).mean()),
        "f1": float(f1(*counts.sum(axis=1))),
        "macro_f1": float(f1(*counts).mean()),
    }


def correlations(truth: np.ndarray, guess: np.ndarray) -> dict[str, float]:
    """Pearson and Spearman; 0 where one side is constant."""
    return {"pearson": _pearson(truth, guess), "spearman": _pearson(_ranks(truth), _ranks(guess))}


def output_agreement(first: np.ndarray, second: np.ndarray, are_vectors: bool) -> dict[str, float]:
    """Between two models' vectors, scores, or logits or probabilities, one row an answer."""
    if are_vectors:
        return {"mean_cosine": float((unit_rows(first) * unit_rows(second)).sum(axis=1).mean())}
    if first.size == len(first):
        return {"pearson": _pearson(first.ravel(), second.ravel())}
    return {"same_answer": float(np.mean(first.argmax(axis=1) == second.argmax(axis=1)))}


def entity_scores(
    truth: Sequence[Sequence[Any]], guess: Sequence[Sequence[Any]], scheme: TagScheme | None = None
) -> dict[str, float]:
    """From each sentence's tags."""
    scheme = scheme or TagScheme(chain(*truth, *guess))
    return span_scores(*([scheme.entities(tags) for tags in side] for side in (truth, guess)))


def span_scores(truth: Sequence[Sequence[Any]], guess: Sequence[Sequence[Any]]) -> dict[str, float]:
    """From each text's entities. One is right if its type and both its ends are."""
    actual, predicted = (
        {(number, *entity) for number, entities in enumerate(side) for entity in entities}
        for side in (truth, guess)
    )
    hits = len(actual & predicted)
    return {
        "precision": hits / max(len(predicted), 1),
        "recall": hits / max(len(actual), 1),
        "f1": float(f1(hits, len(predicted), len(actual))),
    }


def answer_scores(
    truth: Sequence[Sequence[str]], guess: Sequence[str], passages: Sequence[str] = ()
) -> dict[str, float]:
    """Exact match and F1, each against the best-matching of a question's answers.

    They are SQuAD's, by words. Where a question's passage is in a script whose words spaces do not
    separate, they are KorQuAD's, by characters.
    """
    exact, overlap = np.zeros((2, len(truth)))
    for number, (answers, answer) in enumerate(zip(truth, guess, strict=True)):
        passage = unicodedata.normalize("NFC", passages[number] if passages else "".join(answers))
        by_characters = 5 * len(_UNSPACED.findall(passage)) > len(passage)
        words, *accepted = (_answer_words(each, by_characters) for each in (answer, *answers))
        accepted = [each for each in accepted if each] or [[]]
        exact[number] = words in accepted
        ours, *theirs = (Counter("".join(it) if by_characters else it) for it in (words, *accepted))
        overlap[number] = exact[number] or max(
            f1((ours & each).total(), ours.total(), each.total()) for each in theirs
        )
    scores = {"exact_match": exact.mean(), "f1": overlap.mean()}
    answerable = np.array([bool(answers) for answers in truth])
    if answerable.any() and not answerable.all():
        scores["answerable_f1"] = overlap[answerable].mean()
        scores["unanswerable_f1"] = overlap[~answerable].mean()
    return {name: float(value) for name, value in scores.items()}


def bleu(truth: Sequence[str], guess: Sequence[str]) -> float:
    """From 0 to 100, by sacreBLEU with its defaults: letter case and punctuation count."""
    from sacrebleu import BLEU

    return BLEU(force=True).corpus_score(guess, [truth]).score  # `force` drops a warning, no more


def _answer_words(answer: str, by_characters: bool) -> list[str]:
    answer = unicodedata.normalize("NFC", answer).lower()
    if by_characters:
        return answer.translate(_BRACKETS_AS_SPACES).translate(_NO_PUNCTUATION).split()
    return re.sub(r"\b(a|an|the)\b", " ", answer.translate(_NO_PUNCTUATION)).split()


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[which]
