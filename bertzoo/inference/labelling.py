"""From probabilities to labels, and zero-shot classification by labels' names alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bertzoo.text.inputs import as_strings, check_count, like_input
from bertzoo.text.long_texts import text_chunks
from bertzoo.training.labels import Label, checked_labels, label_words
from bertzoo.training.objectives import CrossEntropy


class Labelling(NamedTuple):
    label: Label
    score: float


def best_labels(probabilities: np.ndarray, labels: list[Label], top_k: int | None) -> list[Any]:
    """For each row its likeliest label or, with `top_k`, a list of them."""
    if top_k is None:
        best = probabilities.argmax(axis=1)[:, None]
    else:
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    rows = zip(best.tolist(), np.take_along_axis(probabilities, best, 1).tolist(), strict=True)
    found = [[Labelling(labels[at], it) for at, it in zip(*row, strict=True)] for row in rows]
    return found if top_k else [each[0] for each in found]


def as_records(results: list[Any]) -> list[dict[str, Any]]:
    """For the command line."""
    return [
        {"labels": [it._asdict() for it in each]} if isinstance(each, list) else each._asdict()
        for each in results
    ]


def zero_shot(
    logits_of: Callable[[list[str], list[str]], np.ndarray],
    text: Any,
    labels: Any,
    template: str,
    top_k: int | None,
    reads_pairs: bool = False,
) -> Any:
    """`logits_of` says how well each of some texts fits each label's description."""
    if top_k is not None:
        check_count("top_k", top_k)
    if len(labels := checked_labels(labels)) < 2 or not all(
        map(str.strip, map(label_words, labels))
    ):
        raise ValueError(f"Zero-shot needs two labels or more, each with a name, not {labels}.")
    if not isinstance(template, str) or "{}" not in template:
        raise ValueError(f"`template` needs {{}} where the label goes, and is {template!r}.")
    descriptions = [template.replace("{}", label_words(label)) for label in labels]
    (texts, single), results = as_strings(text, "text"), []
    for chunk in text_chunks(texts, copies=len(labels) if reads_pairs else 1):
        probabilities = CrossEntropy().predictions(logits_of(chunk, descriptions))
        results += best_labels(probabilities, labels, top_k)
    return like_input(results, single)
