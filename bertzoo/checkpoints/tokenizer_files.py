"""A checkpoint's tokenizer: tokenizer.json or vocab.txt, and the settings beside it."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers

from bertzoo.checkpoints.files import Files
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS, word_piece

# tokenizer_config.json's name for each setting of the normaliser. It wins, as in transformers.
_NORMALIZER_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}
_CLASSES_THAT_ARE_DATA = re.compile(r"(Bert|DistilBert|Electra)Tokenizer(Fast)?")


def read_tokenizer(files: Files) -> Tokenizer:
    settings = files.json("tokenizer_config.json") or {}
    if "mask_token" not in settings:
        settings = (files.json("special_tokens_map.json") or {}) | settings
    special = {
        role: _spelling(settings.get(role) or default) for role, default in SPECIAL_TOKENS.items()
    }
    if definition := files.json("tokenizer.json"):
        engine = _parse(definition, files.name)
        if "unk_token" not in settings:
            special["unk_token"] = definition["model"].get("unk_token") or special["unk_token"]
        special = {role: it for role, it in special.items() if engine.token_to_id(it) is not None}
    elif vocabulary := files.get("vocab.txt"):
        kind = settings.get("tokenizer_class") or "BertTokenizer"
        if not _CLASSES_THAT_ARE_DATA.fullmatch(kind):
            raise ValueError(f"{files.name} needs a {kind}, which bertzoo does not have.")
        engine = _read_word_piece(vocabulary, special)
        added = files.json("added_tokens.json") or {}
        engine.add_tokens(sorted(added, key=added.__getitem__))
    else:
        raise FileNotFoundError(
            f"{files.name} has no tokenizer.json or vocab.txt. Pass one as `tokenizer=`."
        )
    if isinstance(engine.normalizer, tokenizers.normalizers.BertNormalizer):
        for ours, theirs in _NORMALIZER_SETTINGS.items():
            if theirs in settings:
                setattr(engine.normalizer, ours, settings[theirs])
    stated = settings.get("model_max_length") or 0  # "no limit" is written as 1e30
    return Tokenizer(engine.to_str(), special, int(stated) if 0 < stated < 1e6 else 512)


def read_vocabulary(path: Path) -> Tokenizer:
    """A BERT tokenizer from a vocab.txt alone."""
    return Tokenizer(_read_word_piece(path, SPECIAL_TOKENS).to_str(), SPECIAL_TOKENS, 512)


def tokenizer_files(tokenizer: Tokenizer) -> dict[str, str]:
    """The text of each file that `read_tokenizer` and transformers need."""
    settings: dict[str, Any] = {
        "model_max_length": tokenizer.max_length,
        **tokenizer.special_tokens,
    }
    definition = json.loads(tokenizer.definition)
    normalizer = definition["normalizer"] or {}
    if (normalizer.get("type"), definition["model"]["type"]) == ("BertNormalizer", "WordPiece"):
        settings["tokenizer_class"] = "BertTokenizer"
        settings |= {theirs: normalizer[ours] for ours, theirs in _NORMALIZER_SETTINGS.items()}
    else:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    return {
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": json.dumps(settings, indent=2),
    }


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
