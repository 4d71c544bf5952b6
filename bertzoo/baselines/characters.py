"""ELMo's tokenizer: whole words, each with its spelling.

A spelling is 50 bytes: a mark, the word in UTF-8, another mark, and filler. The marks are bytes
that UTF-8 never uses. A word's id matters only in pretraining, where it is what the model predicts.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import tokenizers

from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer

CHARACTERS_KEY = "character_ids"
WORD_LENGTH = 50
FIRST_MARK = 251
_OPENS_TEXT, _CLOSES_TEXT, _OPENS_WORD, _CLOSES_WORD, _FILLER = (
    bytes([FIRST_MARK + at]) for at in range(5)
)
_SPECIAL_TOKENS = {"unk_token": "<UNK>", "cls_token": "<S>", "sep_token": "</S>"}
_MARKS = {"<S>": _OPENS_TEXT, "</S>": _CLOSES_TEXT}

# The published models read text as Moses splits it. Text that is already split so stays as it is.
_WORD = "|".join(
    (
        r"(?:\p{L}\.){2,}",  # U.S.
        r"(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Gen|Gov|Sen|Rep|Inc|Corp|Co|Ltd|vs|[A-HJ-Z])\.(?= )",
        r"\w+(?:(?:[-&]|(?<=\d)[.,:](?=\d))\w+)*",  # well-known, 3.5
        r"['’](?i:s|t|d|m|re|ve|ll)\b",
        r"\.{2,}|-{2,}|\S",
    )
)


class CharacterTokenizer(Tokenizer):
    """Its results have `character_ids` too, so it needs no vocabulary to read a text."""

    extra_inputs = (CHARACTERS_KEY,)
    has_open_vocabulary = True

    def __init__(self, definition: str, special_tokens: dict[str, str], max_length: int) -> None:
        super().__init__(definition, special_tokens, max_length)
        around = [self.vocabulary[token_id] for token_id in self._frame.ids]
        self._frame = self._frame._replace(extras={CHARACTERS_KEY: _spell(around)})

    def pieces(self, texts: Sequence[str], offsets: bool = False) -> Sequences:
        pieces = super().pieces(texts, offsets=True)
        words = [
            text[start:end]
            for text, spans in zip(texts, pieces.split(pieces.offsets), strict=True)
            for start, end in spans.tolist()
        ]
        return replace(pieces, extras={CHARACTERS_KEY: _spell(words)})

    def running_text(self, sentences: Sequence[str]) -> Sequences:
        """Each between <S> and </S>, where the two language models begin and end."""
        pieces = self.pieces(sentences)
        runs = (np.stack([each, 0 * each], axis=1) for each in (pieces.starts, pieces.lengths))
        return self.frame(pieces, next(runs), next(runs), np.zeros(len(pieces), bool))

    def _written(self, sequences: Sequences) -> list[str]:
        names = {mark: name for name, mark in _MARKS.items()}
        spellings = sequences.extras.get(CHARACTERS_KEY, ())
        words = (row.tobytes()[1:].partition(_CLOSES_WORD)[0] for row in spellings)
        return [names.get(word) or word.decode(errors="ignore") for word in words]


def word_tokenizer(texts: Iterable[str] = (), size: int = 0) -> CharacterTokenizer:
    """With ids for the commonest words of `texts` that occur twice, at most `size` in all."""
    engine = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<UNK>"))
    engine.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_WORD), "removed", True)
    special = list(_SPECIAL_TOKENS.values())
    trainer = tokenizers.trainers.WordLevelTrainer(
        vocab_size=max(size, len(special)),
        min_frequency=2,
        special_tokens=special,
        show_progress=False,
    )
    engine.train_from_iterator(texts, trainer)
    engine.post_processor = tokenizers.processors.BertProcessing(("</S>", 2), ("<S>", 1))
    return CharacterTokenizer(engine.to_str(), _SPECIAL_TOKENS, 512)


def restore_class(stored: Tokenizer) -> Tokenizer:
    """A tokenizer that was read from files. Its special tokens show whether it is ELMo's."""
    is_elmo = stored.special_tokens == _SPECIAL_TOKENS
    return CharacterTokenizer(**stored.get_config()) if is_elmo else stored


def _spell(words: Sequence[str]) -> np.ndarray:
    def spelling(word: str) -> bytes:
        inner = _MARKS.get(word) or unicodedata.normalize("NFC", word).encode()
        return (_OPENS_WORD + inner[: WORD_LENGTH - 2] + _CLOSES_WORD).ljust(WORD_LENGTH, _FILLER)

    spellings = {word: spelling(word) for word in set(words)}
    joined = b"".join(map(spellings.__getitem__, words))
    return np.frombuffer(joined, np.uint8).reshape(-1, WORD_LENGTH)
