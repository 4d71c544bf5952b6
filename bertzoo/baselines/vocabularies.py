"""The vocabularies of models that have no published one."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import tokenizers

from bertzoo.baselines.characters import CharacterTokenizer, word_tokenizer
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import (
    SPECIAL_TOKENS,
    find_alphabet,
    make_trainer,
    train_word_piece,
    with_only_special,
    word_piece,
)


def train_spaced_bpe(texts: Sequence[str], size: int) -> Tokenizer:
    """BPE that keeps spaces and letter case, so that its tokens join into real text."""
    engine = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token=SPECIAL_TOKENS["unk_token"]))
    normalizers, pre_tokenizers = tokenizers.normalizers, tokenizers.pre_tokenizers
    engine.normalizer = normalizers.Sequence(
        [normalizers.Replace(tokenizers.Regex(r"\s+"), " "), normalizers.Strip()]
    )
    engine.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    engine.decoder = tokenizers.decoders.Metaspace()
    engine.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    alphabet = sorted({*find_alphabet(engine, texts, size), *"▁" * bool(texts)})
    tokens = [*SPECIAL_TOKENS.values(), *alphabet]
    engine.train_from_iterator(
        texts, make_trainer(tokenizers.trainers.BpeTrainer, size, alphabet, tokens)
    )
    return with_only_special(engine, SPECIAL_TOKENS)


def train_like(backbone: Any, empty: Tokenizer, texts: list[str]) -> Tokenizer:
    """A tokenizer with the rules of one that has no words yet, and the words of `texts`."""
    size = backbone.config.vocab_size
    # The time that it takes to learn merges grows with the square of a word's length.
    composed = [re.sub(r"\S{100}(?=\S)", r"\g<0> ", unicodedata.normalize("NFC", t)) for t in texts]
    if isinstance(empty, CharacterTokenizer):
        tokenizer: Tokenizer = word_tokenizer(composed, size)
    elif empty.spelling.word_start:
        tokenizer = train_spaced_bpe(composed, size)
    else:
        lowercase = json.loads(empty.definition)["normalizer"]["lowercase"]
        tokenizer = train_word_piece(composed, size, lowercase)
    if not tokenizer.knows_words:
        raise ValueError("There is too little text to learn a vocabulary from.")
    return tokenizer.with_max_length(empty.max_length)


def whole_words(words: Sequence[str]) -> Tokenizer:
    """The special tokens, then these. Any other word is [UNK]. It lower-cases if they all are."""
    engine = word_piece(SPECIAL_TOKENS.values(), SPECIAL_TOKENS, lowercase=False)
    ids = {word: index for index, word in enumerate([*SPECIAL_TOKENS.values(), *words])}
    engine.model = tokenizers.models.WordLevel(ids, unk_token=SPECIAL_TOKENS["unk_token"])
    engine.normalizer = tokenizers.normalizers.BertNormalizer(
        handle_chinese_chars=False,
        strip_accents=False,
        lowercase=all(word == word.lower() for word in words),
    )
    return Tokenizer(engine.to_str(), SPECIAL_TOKENS, 512)
