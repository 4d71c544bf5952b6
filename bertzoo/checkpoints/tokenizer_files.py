"""A checkpoint's tokenizer: tokenizer.json or a vocabulary, and the settings beside it."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers

from bertzoo.checkpoints.files import Files
from bertzoo.text.characters import tokenizer_from
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS, byte_bpe, word_bpe, word_piece

# tokenizer_config.json's name for each setting of the normaliser. It wins, as in transformers.
_NORMALIZER_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}
_CLASSES_THAT_ARE_DATA = re.compile(r"(Bert|DistilBert|Electra|Roberta|OpenAIGPT)Tokenizer(Fast)?")
# How RoBERTa and SentencePiece spell BERT's [PAD] and the rest.
_ANGLED = dict(zip(SPECIAL_TOKENS, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))


def read_tokenizer(files: Files) -> Tokenizer:
    settings = files.json("tokenizer_config.json") or {}
    if "mask_token" not in settings:
        settings = (files.json("special_tokens_map.json") or {}) | settings
    named = {role: _spelling(settings[role]) for role in SPECIAL_TOKENS if settings.get(role)}
    if definition := files.json("tokenizer.json"):
        engine = _parse(definition, files.name)
        named = {"unk_token": definition["model"].get("unk_token")} | named
    else:
        engine = _from_vocabulary(files, settings, SPECIAL_TOKENS | named)
        added = files.json("added_tokens.json") or {}
        engine.add_tokens(
            [token for token in sorted(added, key=added.__getitem__) if token not in named.values()]
        )
    special = {}
    for role, usual in SPECIAL_TOKENS.items():
        spellings = [named[role]] if named.get(role) else [usual, _ANGLED[role]]
        if found := [each for each in spellings if engine.token_to_id(each) is not None]:
            special[role] = found[0]
    if isinstance(engine.normalizer, tokenizers.normalizers.BertNormalizer):
        for ours, theirs in _NORMALIZER_SETTINGS.items():
            if theirs in settings:
                setattr(engine.normalizer, ours, settings[theirs])
    is_bytes = isinstance(engine.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
    if is_bytes and settings.get("add_prefix_space") is not None:
        engine.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
    stated = settings.get("model_max_length") or 0  # "no limit" is written as 1e30
    return tokenizer_from(engine.to_str(), special, int(stated) if 0 < stated < 1e6 else 512)


def read_vocabulary(path: Path) -> Tokenizer:
    """A BERT tokenizer from a vocab.txt alone."""
    return Tokenizer(_read_word_piece(path, SPECIAL_TOKENS).to_str(), SPECIAL_TOKENS, 512)


def tokenizer_files(tokenizer: Tokenizer, segments: bool = True) -> dict[str, str]:
    """The text of each file that `read_tokenizer` and transformers need."""
    settings: dict[str, Any] = {
        "model_max_length": tokenizer.max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * segments, "attention_mask"],
        **tokenizer.special_tokens,
    }
    if normalizer := word_piece_rules(tokenizer):
        settings["tokenizer_class"] = "BertTokenizer"
        settings |= {theirs: normalizer[ours] for ours, theirs in _NORMALIZER_SETTINGS.items()}
    else:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    return {
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": json.dumps(settings, indent=2),
    }


def word_piece_rules(tokenizer: Tokenizer) -> dict[str, Any] | None:
    """The normaliser's settings, if this is BERT's kind of tokenizer."""
    definition = json.loads(tokenizer.definition)
    normalizer = definition["normalizer"] or {}
    kinds = normalizer.get("type"), definition["model"]["type"]
    return normalizer if kinds == ("BertNormalizer", "WordPiece") else None


def _from_vocabulary(
    files: Files, settings: dict[str, Any], special: dict[str, str]
) -> tokenizers.Tokenizer:
    kind = settings.get("tokenizer_class") or "BertTokenizer"
    if not _CLASSES_THAT_ARE_DATA.fullmatch(kind):
        raise ValueError(f"{files.name} has no tokenizer.json, and bertzoo has no {kind}.")
    if vocabulary := files.get("vocab.txt"):
        return _read_word_piece(vocabulary, special)
    if (vocabulary := files.get("vocab.json")) and (merges := files.get("merges.txt")):
        read = byte_bpe if "Ġ" in files.json("vocab.json") else word_bpe
        try:
            return read(str(vocabulary), str(merges))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(
                f"vocab.json or merges.txt of {files.name} is damaged: {error}"
            ) from None
    raise FileNotFoundError(
        f"{files.name} has no tokenizer.json, vocab.txt or vocab.json with merges.txt. "
        "Pass one as `tokenizer=`."
    )


def _spelling(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _parse(definition: dict[str, Any], origin: str) -> tokenizers.Tokenizer:
    try:
        engine = tokenizers.Tokenizer.from_str(json.dumps(definition))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"tokenizer.json of {origin} is not a tokenizer: {error}") from None
    engine.no_padding()
    engine.no_truncation()
    return engine


def _read_word_piece(path: Path, special: dict[str, str]) -> tokenizers.Tokenizer:
    tokens = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    if missing := [token for token in special.values() if token not in tokens]:
        raise ValueError(f"The vocabulary {path} lacks {', '.join(missing)}.")
    # Lower-casing also takes Hangul syllables apart, so a vocabulary with either is cased.
    cased = any(re.fullmatch("[A-Z가-힣]", token) for token in tokens)
    return word_piece(tokens, special, lowercase=not cased)
