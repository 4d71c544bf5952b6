"""The settings that AutoTokenizer applies on top of a tokenizer.json or a vocabulary."""

import json
import re
from typing import Any

import numpy as np
import tokenizers
from tokenizers import AddedToken, processors

from bertzoo.checkpoints.families import FAMILIES
from bertzoo.checkpoints.files import Files
from bertzoo.text.frame import Frame
from bertzoo.text.vocabularies import END_OF_TEXT, SPECIAL_TOKENS

# tokenizer_config.json's name for each setting of BERT's normaliser.
NORMALIZER_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}
# The classes defined by data alone (names without "Tokenizer" and "Fast"), and the kind of each.
_KINDS = {
    **dict.fromkeys(("Bert", "Electra", "ConvBert", "MobileBert", "SqueezeBert"), "Bert"),
    **dict.fromkeys(("DPRContextEncoder", "DPRQuestionEncoder", "LayoutLM", "Lxmert"), "Bert"),
    **dict.fromkeys(("Roberta", "Bart", "Longformer"), "Roberta"),
    **dict.fromkeys(("PreTrained", "TokenizersBackend"), "generic"),
    **{name: name for name in ("DistilBert", "XLMRoberta", "Camembert", "Albert", "MPNet")},
    **{name: name for name in ("OpenAIGPT", "GPT2")},
}
_UNSUPPORTED = ("auto_map", "fast_tokenizer_files", "split_special_tokens", "init_inputs")
# In the order in which transformers adds those that a vocabulary lacks.
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_EXTRAS = ("extra_special_tokens", "additional_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

Token = str | dict[str, Any]


class TokenizerSettings:
    """From tokenizer_config.json, config.json, special_tokens_map.json and added_tokens.json."""

    def __init__(self, files: Files, config: dict[str, Any] | None = None) -> None:
        self._origin, self._config = files.name, config or files.json("config.json") or {}
        self._stated = stated = files.json("tokenizer_config.json") or {}
        self._family = FAMILIES.get(self._config.get("model_type", "bert"))
        name = stated.get("tokenizer_class") or self._config.get("tokenizer_class")
        self.kind = name and _KINDS.get(name.removesuffix("Fast").removesuffix("Tokenizer"))
        if name and not self.kind:
            raise ValueError(
                f"{files.name} needs a {name}, which bertzoo does not have. "
                "Pass one that gives the same ids as `tokenizer=`."
            )
        # A family's class applies its own rules. A tokenizer.json by itself is used unchanged.
        self._has_rules = self.kind != "generic" and bool(stated or self._config)
        for key in filter(stated.get, _UNSUPPORTED):
            raise ValueError(f"The tokenizer of {files.name} sets {key}, which is unsupported.")

        has_definition = bool(files.get("tokenizer.json"))
        self._is_ours = has_definition and "bertzoo" in self._config
        self._flags_win = "added_tokens_decoder" in stated or not has_definition
        self._added: dict[Any, Token] = stated.get("added_tokens_decoder") or {}
        token_map: dict[str, Any] = {}
        if "added_tokens_decoder" not in stated and not self._is_ours:
            read = files.redundant_json if has_definition else files.json
            self._added = {at: token for token, at in (read("added_tokens.json") or {}).items()}
            token_map = (read if "mask_token" in stated else files.json)("special_tokens_map.json")
        self._named: dict[str, Token] = {}
        self._extra: list[Token] = []
        for source in (stated, token_map or {}):
            self._named |= {
                key: token
                for key, token in source.items()
                if key.endswith("_token") and token and isinstance(token, str | dict)
            }
            for extra in filter(None, map(source.get, _EXTRAS)):
                self._extra += extra.values() if isinstance(extra, dict) else extra

    @property
    def special_tokens(self) -> dict[str, str]:
        """The text of each special token that the settings define, by role."""
        return {role: _content(self._named[role]) for role in SPECIAL_TOKENS if role in self._named}

    @property
    def end_of_text(self) -> str | None:
        """The token with which a decoder ends a text, if its vocabulary has one."""
        is_decoder = self._family and self._family.defaults.get("causal")
        return _content(self._named.get("eos_token", END_OF_TEXT)) if is_decoder else None

    @property
    def max_length(self) -> int:
        stated = float(self._stated.get("model_max_length", self._stated.get("max_len")) or 0)
        if 0 < stated < 1e6:  # "no limit" is written as 1e30
            return int(stated)
        unused = self._family.defaults.get("first_position", 0) if self._family else 0
        return max(512, self._config.get("max_position_embeddings", 0) - unused)

    def apply(self, engine: tokenizers.Tokenizer) -> None:
        """Set its rules, its added tokens and its truncation side."""
        if self._has_rules:
            self._set_rules(engine)
        self._add_tokens(engine)
        side = self._stated.get("truncation_side") or (engine.truncation or {}).get("direction")
        engine.no_truncation()
        if side == "left":
            engine.enable_truncation(self.max_length, direction=side)

    def apply_to_template(self, engine: tokenizers.Tokenizer, special: dict[str, str]) -> None:
        """Set the special tokens around a text, and the segment ids of a pair."""
        ends = [special.get(role) for role in ("sep_token", "cls_token")]
        has_berts_template = is_word_piece(engine) or (is_byte_level(engine) and self._family)
        if self._has_rules and has_berts_template and all(ends) and not self._is_ours:
            ids = list(map(engine.token_to_id, ends))
            if engine.encode("").ids != ids[::-1]:
                pairs = zip(ends, ids, strict=True)
                has_space = bool(self._stated.get("add_prefix_space"))
                engine.post_processor = (
                    processors.BertProcessing(*pairs)
                    if is_word_piece(engine)
                    else processors.RobertaProcessing(*pairs, add_prefix_space=has_space)
                )
        frame = Frame.of(engine)
        _, first, separator, second, closing = frame.starts
        around_one = np.delete(frame.ids, slice(first, closing)).tolist()
        if engine.encode("").ids != around_one and not self._is_ours:
            raise ValueError(
                f"The tokenizer of {self._origin} puts different special tokens around a single "
                "text and a pair, which bertzoo does not support."
            )
        if frame.segments.any() and self._withholds_segments(engine):
            pair = list(map(engine.id_to_token, frame.ids))
            tokens = list(zip(pair, frame.ids.tolist(), strict=True))
            del tokens[second], tokens[first]
            pair[first], pair[second] = "$A", "$B:0"
            engine.post_processor = processors.TemplateProcessing(
                pair[:separator] + pair[closing:], pair, tokens
            )

    def _set_rules(self, engine: tokenizers.Tokenizer) -> None:
        stated, prefix_space = self._stated, self._stated.get("add_prefix_space")
        if is_word_piece(engine):
            engine.model.unk_token = self.special_tokens.get("unk_token", engine.model.unk_token)
            # Without any settings, the vocabulary is a better guide than the class's default.
            if stated and isinstance(engine.normalizer, tokenizers.normalizers.BertNormalizer):
                for ours, theirs in NORMALIZER_SETTINGS.items():
                    default = None if ours == "strip_accents" else True
                    setattr(engine.normalizer, ours, stated.get(theirs, default))
        elif is_byte_level(engine):
            engine.pre_tokenizer.add_prefix_space = bool(prefix_space)
            if prefix_space and isinstance(engine.post_processor, processors.RobertaProcessing):
                engine.post_processor.add_prefix_space = True  # or offsets skip the first letter
        elif isinstance(engine.model, tokenizers.models.Unigram):
            if prefix_space is not None:
                is_sequence = isinstance(engine.pre_tokenizer, tokenizers.pre_tokenizers.Sequence)
                for step in engine.pre_tokenizer if is_sequence else [engine.pre_tokenizer]:
                    if isinstance(step, tokenizers.pre_tokenizers.Metaspace):
                        step.prepend_scheme = "always" if prefix_space else "never"
            if self._is_alberts(engine):
                steps = json.dumps(json.loads(engine.to_str())["normalizer"])
                for key, value in (
                    ("do_lower_case", '"Lowercase"' in steps),
                    ("keep_accents", '"StripAccents"' not in steps),
                ):
                    if stated.get(key, value) != value:
                        raise ValueError(
                            f"tokenizer_config.json and tokenizer.json of {self._origin} "
                            f"disagree on {key}."
                        )

    def _add_tokens(self, engine: tokenizers.Tokenizer) -> None:
        listed = [self._added[at] for at in sorted(self._added, key=int)]
        named = list(filter(None, (dict.fromkeys(_ROLES) | self._named).values()))
        special = set(map(_content, named + self._extra))
        if engine.get_vocab_size() >= self._config.get("vocab_size", np.inf):
            # Such as an unused bos_token, for which the model has no embedding.
            named = [each for each in named if engine.token_to_id(_content(each)) is not None]
        known = {token.content for token in engine.get_added_tokens_decoder().values()}
        tokens: dict[str, AddedToken] = {}
        for token in [*listed, *named, *self._extra]:
            content = _content(token)
            if content not in known or (isinstance(token, dict) and self._flags_win):
                tokens.setdefault(content, _added_token(token, content in special))
        engine.add_tokens(list(tokens.values()))

    def _withholds_segments(self, engine: tokenizers.Tokenizer) -> bool:
        """Whether the model has a second segment embedding that transformers never uses."""
        default = self._family.defaults.get("num_segments", 2) if self._family else 0
        if self._config.get("type_vocab_size", default) < 2:
            return False
        if "model_input_names" in self._stated:
            return "token_type_ids" not in self._stated["model_input_names"]
        # ALBERT's and the generic class stopped returning them in version 5, which writes this key.
        is_version_5 = "backend" in self._stated
        if self._is_alberts(engine):  # pretrained with them: only fine-tuned models may omit them
            classes = " ".join(self._config.get("architectures") or [])
            return is_version_5 and bool(re.search("Classification|Answering|Choice", classes))
        return is_version_5 if self.kind == "generic" else self.kind not in (None, "Bert")

    def _is_alberts(self, engine: tokenizers.Tokenizer) -> bool:
        is_albert = self.kind == "Albert" if self.kind else self._family is FAMILIES["albert"]
        return is_albert and not is_word_piece(engine)


def is_byte_level(engine: tokenizers.Tokenizer) -> bool:
    return isinstance(engine.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)


def is_word_piece(engine: tokenizers.Tokenizer) -> bool:
    return isinstance(engine.model, tokenizers.models.WordPiece)


def _content(token: Token) -> str:
    return token if isinstance(token, str) else token["content"]


def _added_token(token: Token, special: bool) -> AddedToken:
    flags = {} if isinstance(token, str) else {key: token[key] for key in _FLAGS if key in token}
    special = special or flags.get("special", False)
    return AddedToken(_content(token), **{"normalized": not special} | flags | {"special": special})
