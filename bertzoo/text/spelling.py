"""How a vocabulary shows where words begin.

WordPiece      play ##ing
SentencePiece  ▁play ing     ALBERT and XLM-R
byte BPE       Ġplay ing     RoBERTa, where Ġ is the space before the word
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tokenizers import Regex, pre_tokenizers

_WORDS = pre_tokenizers.Sequence(
    [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(r"\p{Han}"), "isolated")]
)


@dataclass(frozen=True)
class Spelling:
    vocabulary: list[str]
    pre_tokenizer: pre_tokenizers.PreTokenizer | None
    added_words: set[int]  # their ids: they carry no mark

    @cached_property
    def word_start(self) -> str:
        """The mark on a word's first token, if there is one."""
        words = self.pre_tokenizer.pre_tokenize_str("a b") if self.pre_tokenizer else []
        return next((mark for mark in "Ġ▁" for word, _ in words if mark in word), "")

    @property
    def space(self) -> str:
        """What to put before a part of a text so that it begins with a new word."""
        return " " if self.word_start == "Ġ" else ""

    @cached_property
    def continues_a_word(self) -> np.ndarray:
        """For each token, whether it is a later piece of its word."""
        if not self.word_start:
            return np.array([token.startswith("##") for token in self.vocabulary])
        starts = self.word_start + string.punctuation
        continues = np.array([token[:1] not in starts for token in self.vocabulary])
        continues[list(self.added_words)] = False
        return continues

    @cached_property
    def continuing_ids(self) -> np.ndarray:
        """For each token, the id of its spelling inside a word, or its own. -1 for a bare mark."""
        ids = {token: index for index, token in enumerate(self.vocabulary)} | {"": -1}
        inner = (
            token.removeprefix(self.word_start) if self.word_start else f"##{token}"
            for token in self.vocabulary
        )
        return np.array([ids.get(token, index) for index, token in enumerate(inner)])


def split_words(text: str, whole: Sequence[tuple[int, int]] = ()) -> list[tuple[int, int]]:
    """The span of each word, punctuation mark and Chinese character, as BERT splits them.

    Each span of `whole` stays one word, less the spaces before it.
    """
    words, at = [], 0
    for start, end in [*whole, (len(text), len(text))]:
        parts = _WORDS.pre_tokenize_str(text[at:start])
        words += [(at + first, at + last) for _, (first, last) in parts]
        if word := text[start:end].lstrip():
            words.append((end - len(word), end))
        at = end
    return words
