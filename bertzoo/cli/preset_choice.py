"""The model that `bertzoo train` starts from, unless one is named."""

from typing import Any

from bertzoo.cli.options import DEFAULT_EMBEDDER, DEFAULT_MODEL
from bertzoo.text.inputs import are_pairs, strings_in

# With fewer a label, a sentence embedder beats BERT-base, and is five times as fast.
_EXAMPLES_FOR_BERT = 150
_ACCENTED_SHARE = 0.01  # of the letters. French, German and Spanish have more; English fewer.


def suitable_preset(task: str, x: list[Any], labels: int, objective: str | None) -> tuple[str, str]:
    """A preset, and what it suits."""
    letters = [
        it for text in strings_in(x[:: len(x) // 500 + 1]) for it in text[:2000] if it.isalpha()
    ]
    is_english = sum(not it.isascii() for it in letters) <= _ACCENTED_SHARE * len(letters)
    language = "English" if is_english else "text that is not English"
    embedder = DEFAULT_EMBEDDER if is_english else "paraphrase-multilingual-MiniLM-L12-v2"
    if objective and objective != "triplet":  # whose default margin is too wide for unit vectors
        return embedder, f"sentence vectors of {language}"
    is_by_text = task in ("classification", "regression") and are_pairs(x) is False
    if is_by_text and len(x) < _EXAMPLES_FOR_BERT * max(labels, 2):
        return embedder, f"few examples of {language}"
    if not is_english:
        return "bert-base-multilingual-cased", language
    if task == "tagging" and any(map(str.isupper, letters)):
        return "bert-base-cased", "tagging English with its capitals"
    return DEFAULT_MODEL, language
