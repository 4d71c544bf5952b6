"""A checkpoint's tokenizer: tokenizer.json or a vocabulary, and the settings beside it."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers

from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.tokenizer_settings import (
    NORMALIZER_SETTINGS,
    TokenizerSettings,
    is_byte_level,
    is_word_piece,
)
from bertzoo.text.frame import Frame
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS, byte_bpe, word_bpe, word_piece

# How RoBERTa and SentencePiece spell BERT's [PAD] and the rest.
_ANGLED = dict(zip(SPECIAL_TOKENS, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))


def read_tokenizer(files: Files, config: dict[str, Any] | None = None) -> Tokenizer:
    """`config` is for an adapter's folder, which has no config.json."""
    settings = TokenizerSettings(files, config)
    named = settings.special_tokens
    if definition := files.json("tokenizer.json"):
        engine = _parse(definition, files.name)
        named = {"unk_token": definition["model"].get("unk_token")} | named
    else:
        engine = _from_vocabulary(files, settings.kind, SPECIAL_TOKENS | named)
    settings.apply(engine)
    special = {}
    for role, usual in SPECIAL_TOKENS.items():
        spellings = [named[role]] if named.get(role) else [usual, _ANGLED[role]]
        if found := [each for each in spellings if engine.token_to_id(each) is not None]:
            special[role] = found[0]
    if (end := settings.end_of_text) and engine.token_to_id(end) is not None:
        special["eos_token"] = end
    settings.apply_to_template(engine, special)
    return Tokenizer(engine.to_str(), special, settings.max_length)


def read_vocabulary(path: Path) -> Tokenizer:
    """A BERT tokenizer from a vocab.txt alone."""
    return Tokenizer(_read_word_piece(path, SPECIAL_TOKENS).to_str(), SPECIAL_TOKENS, 512)


def tokenizer_files(tokenizer: Tokenizer, segments: bool = True) -> dict[str, str]:
    """The text of each file that `read_tokenizer` and transformers need."""
    engine = tokenizers.Tokenizer.from_str(tokenizer.definition)
    segments = segments and tokenizer.has_segments
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": tokenizer.max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * segments, "attention_mask"],
        "truncation_side": tokenizer.truncation_side,
        **tokenizer.special_tokens,
        # With this, nobody reads an earlier model's special_tokens_map.json or added_tokens.json.
        "added_tokens_decoder": {
            token.pop("id"): token for token in json.loads(tokenizer.definition)["added_tokens"]
        },
    }
    if normalizer := word_piece_rules(tokenizer):
        settings["tokenizer_class"] = "BertTokenizer"
        settings |= {theirs: normalizer[ours] for ours, theirs in NORMALIZER_SETTINGS.items()}
    if is_byte_level(engine):  # transformers 4 sets it to False unless it is stated here
        settings["add_prefix_space"] = engine.pre_tokenizer.add_prefix_space
    return {
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": json.dumps(settings, indent=2),
    }


def word_piece_rules(tokenizer: Tokenizer) -> dict[str, Any] | None:
    """The normaliser's settings, if they and the vocabulary are all that tell this from BERT's.

    Other libraries' BertTokenizer is rebuilt from those alone.
    """
    special, given = tokenizer.special_tokens, tokenizers.Tokenizer.from_str(tokenizer.definition)
    if not is_word_piece(given) or special.keys() != SPECIAL_TOKENS.keys():
        return None
    engines = [given, word_piece(tokenizer.vocabulary, special, lowercase=False)]
    own, berts = (json.loads(engine.to_str()) for engine in engines)
    normalizer, frames = own["normalizer"] or {}, [Frame.of(engine) for engine in engines]
    is_same = (
        normalizer.get("clean_text")
        and own["pre_tokenizer"] == berts["pre_tokenizer"]
        and own["model"] | {"vocab": None} == berts["model"] | {"vocab": None}
        and frames[0].ids.tolist() == frames[1].ids.tolist()
        and frames[0].segments.tolist() == frames[1].segments.tolist()
    )
    return normalizer if is_same else None


def _from_vocabulary(
    files: Files, kind: str | None, special: dict[str, str]
) -> tokenizers.Tokenizer:
    if kind not in (None, "Bert", "DistilBert", "Roberta", "OpenAIGPT", "GPT2"):
        raise ValueError(f"{files.name} has no tokenizer.json, which its {kind} tokenizer needs.")
    if kind not in ("Roberta", "OpenAIGPT", "GPT2") and (vocabulary := files.get("vocab.txt")):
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


def _parse(definition: dict[str, Any], origin: str) -> tokenizers.Tokenizer:
    try:
        engine = tokenizers.Tokenizer.from_str(json.dumps(definition))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"tokenizer.json of {origin} is not a tokenizer: {error}") from None
    engine.no_padding()
    return engine


def _read_word_piece(path: Path, special: dict[str, str]) -> tokenizers.Tokenizer:
    tokens = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    if missing := [token for token in special.values() if token not in tokens]:
        raise ValueError(f"The vocabulary {path} lacks {', '.join(missing)}.")
    # Lower-casing also takes Hangul syllables apart, so a vocabulary with either is cased.
    cased = any(re.fullmatch("[A-Z가-힣]", token) for token in tokens)
    return word_piece(tokens, special, lowercase=not cased)
