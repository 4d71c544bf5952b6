"""WordPiece and BPE tokenizers: from a vocabulary, learned from text, or with tokens added."""

import functools
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers

from bertzoo.text.inputs import as_strings, check_count
from bertzoo.text.tokenizer import Tokenizer

SPECIAL_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
}
END_OF_TEXT = "<|endoftext|>"
_UNKNOWN, _END_OF_WORD = "<unk>", "</w>"
_STRIP_ACCENTS = False  # which would also take each Hangul syllable apart


def word_piece(
    vocabulary: Iterable[str],
    special: dict[str, str],
    lowercase: bool,
    strip_accents: bool | None = None,
) -> tokenizers.Tokenizer:
    ids = {token: index for index, token in enumerate(vocabulary)}
    engine = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=special["unk_token"]))
    engine.normalizer = tokenizers.normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=strip_accents
    )
    engine.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    engine.post_processor = tokenizers.processors.BertProcessing(
        *((special[role], ids[special[role]]) for role in ("sep_token", "cls_token"))
    )
    engine.decoder = tokenizers.decoders.WordPiece()
    engine.add_special_tokens(list(special.values()))
    return engine


def train_word_piece(texts: Sequence[str], size: int, lowercase: bool) -> Tokenizer:
    """At most `size` tokens. The same texts, in NFC, always give the same vocabulary."""
    engine = word_piece(SPECIAL_TOKENS.values(), SPECIAL_TOKENS, lowercase, _STRIP_ACCENTS)
    alphabet = find_alphabet(engine, texts, size)
    words_of = engine.pre_tokenizer.pre_tokenize_str
    inner = [
        f"##{each}"
        for each in alphabet
        if len(words_of(engine.normalizer.normalize_str(2 * each))) == 1
    ]
    tokens = [*SPECIAL_TOKENS.values(), *alphabet, *inner]
    engine.train_from_iterator(
        texts, make_trainer(tokenizers.trainers.WordPieceTrainer, size, alphabet, tokens)
    )
    ids = engine.get_vocab(with_added_tokens=False)
    engine = word_piece(sorted(ids, key=ids.__getitem__), SPECIAL_TOKENS, lowercase, _STRIP_ACCENTS)
    return Tokenizer(engine.to_str(), SPECIAL_TOKENS, 512)


def train_bpe(texts: Sequence[str], size: int, lowercase: bool) -> Tokenizer:
    """The same for BPE, which marks a word's last piece where WordPiece marks its later ones."""
    engine = _around_word_bpe(tokenizers.models.BPE(unk_token=_UNKNOWN), lowercase, _STRIP_ACCENTS)
    alphabet = find_alphabet(engine, texts, size)
    tokens = [_UNKNOWN, *alphabet, *(letter + _END_OF_WORD for letter in alphabet)]
    kind = functools.partial(tokenizers.trainers.BpeTrainer, end_of_word_suffix=_END_OF_WORD)
    engine.train_from_iterator(texts, make_trainer(kind, size, alphabet, tokens))
    return with_only_special(engine, {"unk_token": _UNKNOWN})


def byte_bpe(vocabulary: str, merges: str) -> tokenizers.Tokenizer:
    """RoBERTa's or GPT-2's tokenizer, from the paths of its vocab.json and merges.txt."""
    engine = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(vocabulary, merges))
    engine.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    engine.decoder = tokenizers.decoders.ByteLevel()
    if engine.token_to_id("<s>") is None:
        engine.add_special_tokens([END_OF_TEXT])
        return engine
    engine.post_processor = tokenizers.processors.RobertaProcessing(
        *((token, engine.token_to_id(token)) for token in ("</s>", "<s>")), add_prefix_space=False
    )
    mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
    engine.add_special_tokens(["<s>", "<pad>", "</s>", _UNKNOWN, mask])
    return engine


def word_bpe(vocabulary: str, merges: str) -> tokenizers.Tokenizer:
    """GPT-1's tokenizer, from the same two files."""
    model = tokenizers.models.BPE.from_file(
        vocabulary, merges, unk_token=_UNKNOWN, end_of_word_suffix=_END_OF_WORD
    )
    engine = _around_word_bpe(model, lowercase=True, strip_accents=None)
    engine.add_special_tokens([_UNKNOWN])
    return engine


def with_words(tokenizer: Tokenizer, words: Any) -> Tokenizer:
    """Add a token for each word that does not have one already."""
    words = list(dict.fromkeys(as_strings(words, "add_tokens")[0]))
    pieces = tokenizer.word_pieces(words)
    engine = tokenizers.Tokenizer.from_str(tokenizer.definition)
    for word, ids in zip(words, pieces.split(pieces.token_ids), strict=True):
        if not len(ids):
            raise ValueError(f"`add_tokens` holds {word!r}, which has nothing to read.")
        if len(ids) > 1 or tokenizer.is_special[ids[0]]:
            # "ai" must not be found in "said", but "[E1]" and a Korean noun do touch other text.
            is_plain = word.isascii() and word[0].isalnum() and word[-1].isalnum()
            rules = {"single_word": is_plain, "lstrip": bool(tokenizer.spelling.space)}
            engine.add_tokens([tokenizers.AddedToken(unicodedata.normalize("NFC", word), **rules)])
    return Tokenizer(engine.to_str(), tokenizer.special_tokens, tokenizer.max_length)


def with_task_tokens(tokenizer: Tokenizer) -> Tokenizer:
    """Add the tokens that GPT-1 is fine-tuned with. Its head reads the last, which has seen all."""
    engine = tokenizers.Tokenizer.from_str(tokenizer.definition)
    added = ["<start>", "<delimiter>", "<extract>"]
    engine.add_special_tokens(added)
    engine.post_processor = tokenizers.processors.TemplateProcessing(
        single="<start> $A <extract>",
        pair="<start> $A <delimiter> $B:0 <extract>",
        special_tokens=[(token, engine.token_to_id(token)) for token in added],
    )
    return Tokenizer(engine.to_str(), tokenizer.special_tokens, tokenizer.max_length)


def with_only_special(trained: tokenizers.Tokenizer, special: dict[str, str]) -> Tokenizer:
    """`make_trainer` has passed the alphabet off as special tokens, after the real ones."""
    definition = json.loads(trained.to_str())
    definition["added_tokens"] = definition["added_tokens"][: len(special)]
    return Tokenizer(json.dumps(definition), special, 512)


def _around_word_bpe(
    model: Any, lowercase: bool, strip_accents: bool | None
) -> tokenizers.Tokenizer:
    engine = tokenizers.Tokenizer(model)
    engine.normalizer = tokenizers.normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=strip_accents
    )
    engine.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    engine.decoder = tokenizers.decoders.BPEDecoder(_END_OF_WORD)
    return engine


def find_alphabet(engine: tokenizers.Tokenizer, texts: Sequence[str], size: int) -> list[str]:
    """The commonest characters. Each takes two tokens, which leaves a third for longer pieces."""
    check_count("vocab_size", size, least=50)
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(engine.normalizer.normalize_str(text))
    return sorted(
        [letter for letter, _ in counts.most_common() if not letter.isspace()][: size // 3]
    )


def make_trainer(kind: Any, size: int, alphabet: list[str], first_tokens: list[str]) -> Any:
    return kind(
        vocab_size=size,
        min_frequency=2,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        # Ids break ties between merges, and the library would number these in a random order.
        special_tokens=first_tokens,
        show_progress=False,
    )
