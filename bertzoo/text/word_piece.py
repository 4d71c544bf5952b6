"""BERT's WordPiece tokenizer: from a vocabulary, or learned from text."""

from collections import Counter
from collections.abc import Iterable, Sequence

import tokenizers

from bertzoo.text.inputs import check_count
from bertzoo.text.tokenizer import Tokenizer

SPECIAL_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
}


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
    check_count("vocab_size", size, least=50)

    def engine_of(vocabulary: Iterable[str]) -> tokenizers.Tokenizer:
        # Stripping accents would also take each Hangul syllable apart.
        return word_piece(vocabulary, SPECIAL_TOKENS, lowercase, strip_accents=False)

    engine = engine_of(SPECIAL_TOKENS.values())
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(engine.normalizer.normalize_str(text))
    commonest = [letter for letter, _ in counts.most_common() if not letter.isspace()]
    alphabet = sorted(commonest[: size // 3])
    inner = [
        f"##{letter}"
        for letter in alphabet
        if len(engine.pre_tokenizer.pre_tokenize_str(engine.normalizer.normalize_str(2 * letter)))
        == 1
    ]
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size,
        min_frequency=2,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        # Ids break ties between merges, and the library would number these in a random order.
        special_tokens=[*SPECIAL_TOKENS.values(), *alphabet, *inner],
        show_progress=False,
    )
    engine.train_from_iterator(texts, trainer)
    ids = engine.get_vocab(with_added_tokens=False)
    return Tokenizer(engine_of(sorted(ids, key=ids.__getitem__)).to_str(), SPECIAL_TOKENS, 512)
