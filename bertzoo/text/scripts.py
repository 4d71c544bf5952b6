"""Telling English from other languages, by its letters and its commonest words."""

import re
from typing import Any

from bertzoo.text.inputs import strings_in

_ACCENTED_SHARE = 0.01  # French, German and Spanish have more; English has fewer
_COMMON_WORDS = re.compile(r"\b(the|and|to|of|i|my|you|it|that|this|for|with|not|are|what|how)\b")


def sample_texts(x: list[Any]) -> list[str]:
    return [text[:2000] for text in strings_in(x[:: len(x) // 500 + 1])]


def is_english(x: list[Any]) -> bool:
    """Dutch and Indonesian have few accents, but their sentences lack English's small words."""
    texts = sample_texts(x)
    words = (joined := " ".join(texts).lower()).split()
    letters = list(filter(str.isalpha, joined))
    if sum(not letter.isascii() for letter in letters) > _ACCENTED_SHARE * len(letters):
        return False
    is_prose = len(words) >= max(5 * len(texts), 50)  # titles and keywords lack them too
    return not is_prose or len(_COMMON_WORDS.findall(joined)) >= 0.02 * len(words)


def small_embedder(x: list[Any]) -> str:
    """The preset that is quick and good on these texts."""
    return "all-MiniLM-L6-v2" if is_english(x) else "paraphrase-multilingual-MiniLM-L12-v2"
