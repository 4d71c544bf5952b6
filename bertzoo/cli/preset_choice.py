"""The model that `bertzoo train` starts from, unless one is named."""

from typing import Any

from bertzoo.cli.options import DEFAULT_MODEL
from bertzoo.text.inputs import are_pairs
from bertzoo.text.scripts import is_english, sample_texts, small_embedder

# With fewer a label, a sentence embedder beats BERT-base, and is five times as fast.
_EXAMPLES_FOR_BERT = 150


def suitable_preset(task: str, x: list[Any], labels: int, objective: str | None) -> tuple[str, str]:
    """A preset, and what it suits."""
    language = "English" if is_english(x) else "text that is not English"
    embedder = small_embedder(x)
    if objective and objective != "triplet":  # whose default margin is too wide for unit vectors
        return embedder, f"sentence vectors of {language}"
    is_by_text = task in ("classification", "regression") and are_pairs(x) is False
    if is_by_text and len(x) < _EXAMPLES_FOR_BERT * max(labels, 2):
        return embedder, f"few examples of {language}"
    if not is_english(x):
        return "bert-base-multilingual-cased", language
    if task == "tagging" and any(map(str.isupper, "".join(sample_texts(x)))):
        return "bert-base-cased", "tagging English with its capitals"
    return DEFAULT_MODEL, language
