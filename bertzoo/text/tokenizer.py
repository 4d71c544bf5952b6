"""Text to tokens and back, on the `tokenizers` library."""

import copy
import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers

from bertzoo.notices import TruncationWarning, warn
from bertzoo.text.frame import Frame, truncate_longest_first
from bertzoo.text.inputs import Text, as_texts, check_count, like_input
from bertzoo.text.sequences import Sequences
from bertzoo.text.spelling import Spelling, split_words

MASK = "[MASK]"
_TEXTS_AT_ONCE = 8192  # the library's results are bulky, so only this many exist at a time
_LONG_TEXT = 100_000  # characters


class Encoding(NamedTuple):
    """A tokenised text or pair. `offsets` index the caller's string; [CLS] and [SEP] get (0, 0)."""

    token_ids: list[int]
    tokens: list[str]
    segment_ids: list[int]
    padding_mask: list[bool]
    offsets: list[tuple[int, int]]


@dataclass
class TruncationCount:
    truncated: int = 0
    texts: int = 0

    def warn(self, max_length: int) -> None:
        if count := self.truncated:
            message = f"Truncated {count} of {self.texts} texts to max_length, {max_length} tokens."
            warn(message, TruncationWarning)


class Tokenizer:
    """Turns texts and pairs into token ids, truncated to `max_length`.

    `definition` is the text of a tokenizer.json. `special_tokens` maps roles such as
    "mask_token" to their spelling. Of its padding and truncation, only the side to truncate counts.
    """

    extra_inputs: tuple[str, ...] = ()  # the names of the `Sequences.extras` that it gives
    has_open_vocabulary = False  # whether every word is one token, even a word that it lacks

    def __init__(self, definition: str, special_tokens: dict[str, str], max_length: int) -> None:
        self.definition = definition
        self.special_tokens = dict(special_tokens)
        self.max_length = max_length
        self._engine = tokenizers.Tokenizer.from_str(definition)
        self.truncation_side: str = (self._engine.truncation or {}).get("direction", "right")
        self._engine.no_padding()
        self._engine.no_truncation()
        # macOS writes Hangul and accents decomposed, and vocabularies hold them composed.
        steps = [tokenizers.normalizers.NFC(), self._engine.normalizer]
        self._engine.normalizer = tokenizers.normalizers.Sequence(
            [step for step in steps if step is not None]
        )
        self._vocabulary_size = max(self._engine.get_vocab().values()) + 1
        added = self._engine.get_added_tokens_decoder()
        plain = [token_id for token_id, token in added.items() if not token.special]
        self.added_words = {each for each in plain if added[each].content.strip()}
        self.knows_words = self._vocabulary_size > len(added) - len(plain)
        if "mask_token" in special_tokens:  # [MASK] is understood however the model spells its own
            own = added.get(self.id_of("mask_token"), tokenizers.AddedToken())
            alias = tokenizers.AddedToken(MASK, lstrip=own.lstrip, rstrip=own.rstrip, special=True)
            self._engine.add_special_tokens([alias])
        self._frame = Frame.of(self._engine)
        if self._has_untrimmed_offsets():  # or entities and answers would begin with a space
            trimming = tokenizers.processors.ByteLevel(add_prefix_space=False, trim_offsets=True)
            self._engine.post_processor = trimming

    def __call__(self, text: Any) -> Any:
        """The `Encoding` of a text or pair, or a list of them for a list."""
        texts, single = as_texts(text)
        sequences = self.sequences(texts, offsets=True)
        tokens = np.array(self._written(sequences), object)
        columns = (sequences.token_ids, tokens, sequences.segment_ids, sequences.offsets)
        encodings = [
            Encoding(
                token_ids.tolist(),
                tokens.tolist(),
                segment_ids.tolist(),
                [True] * len(token_ids),
                [(start, end) for start, end in offsets.tolist()],
            )
            for token_ids, tokens, segment_ids, offsets in zip(
                *map(sequences.split, columns), strict=True
            )
        ]
        return like_input(encodings, single)

    def pad(self, texts: Any, length: int | None = None) -> dict[str, np.ndarray]:
        """The arrays that a backbone takes, padded to `length` or else to the longest text."""
        tokenizer = self if length is None else self.with_max_length(length)
        sequences = tokenizer.sequences(as_texts(texts)[0])
        width = length or int(sequences.lengths.max(initial=0))
        return {
            **{name: sequences.pad(array, width) for name, array in sequences.arrays.items()},
            "token_ids": sequences.pad(sequences.token_ids, width, self.padding_id),
            "padding_mask": sequences.pad(np.ones_like(sequences.token_ids, bool), width),
        }

    def decode(self, ids: Any, special_tokens: bool = False) -> Any:
        """The text of a row of ids, or a list of texts for rows of them.

        [CLS], [SEP] and [PAD] are left out unless `special_tokens` is set.
        """
        if len(ids) and np.ndim(ids[0]):
            return [self.decode(row, special_tokens) for row in ids]
        ids = [int(token_id) for token_id in ids]
        if unknown := [token_id for token_id in ids if not 0 <= token_id < len(self.vocabulary)]:
            raise ValueError(
                f"Id {unknown[0]} is outside the vocabulary of {len(self.vocabulary)}."
            )
        if not special_tokens:
            ids = [token_id for token_id in ids if token_id not in self.framing_ids]
        if self.added_words.isdisjoint(ids) or self._engine.decoder is None:
            return self._engine.decode(ids, skip_special_tokens=False)
        tokens, ending = [], getattr(self._engine.model, "end_of_word_suffix", None) or ""
        for token_id in ids:  # an added word lacks the mark that the decoder makes a space of
            token = self.vocabulary[token_id]
            tokens += (
                [self.spelling.word_start, token + ending]
                if token_id in self.added_words
                else [token]
            )
        return self._engine.decoder.decode(list(filter(None, tokens)))

    @cached_property
    def vocabulary(self) -> list[str]:
        """Every token, at the index of its id."""
        by_id = {token_id: token for token, token_id in self._engine.get_vocab().items()}
        return [by_id.get(token_id, "") for token_id in range(self._vocabulary_size)]

    @cached_property
    def digest(self) -> str:
        """The same for tokenizers that split text alike, whichever library version wrote them."""
        definition = json.loads(self.definition)
        rules = [self.vocabulary, definition["normalizer"], definition["pre_tokenizer"]]
        return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()

    def id_of(self, role: str) -> int:
        """The id of a special token, by its role: "mask_token", "pad_token" and so on."""
        spelling = self.special_tokens.get(role)
        token_id = None if spelling is None else self._engine.token_to_id(spelling)
        if token_id is None:
            raise ValueError(
                f"The vocabulary lacks its {role}{f', {spelling}' if spelling else ''}."
            )
        return token_id

    def with_max_length(self, max_length: int) -> Self:
        """The same tokenizer with another limit."""
        check_count("max_length", max_length, least=3)
        other = copy.copy(self)
        other.max_length = max_length
        return other

    def lowercasing(self) -> Self:
        """The same tokenizer, with each text put in lower case first."""
        definition = json.loads(self.definition)
        steps = [{"type": "Lowercase"}, *filter(None, [definition["normalizer"]])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return type(self)(json.dumps(definition), self.special_tokens, self.max_length)

    def standalone(self) -> str:
        """A tokenizer.json that normalizes, truncates and pads by itself, without bertzoo."""
        engine = tokenizers.Tokenizer.from_str(self.definition)
        engine.normalizer = self._engine.normalizer
        engine.enable_truncation(self.max_length, direction=self.truncation_side)
        engine.enable_padding(pad_id=self.padding_id, pad_token=self.vocabulary[self.padding_id])
        return engine.to_str()

    def sequences(
        self, texts: Sequence[Text], offsets: bool = False, tally: TruncationCount | None = None
    ) -> Sequences:
        """Checked texts as model inputs, in the compact form that packing takes.

        It warns of truncation, unless `tally` is given to count them over several calls.
        """
        parts, count = [], tally or TruncationCount()
        count.texts += len(texts)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            chunk = texts[start : start + _TEXTS_AT_ONCE]
            pieces, starts, lengths, is_pair = self.sides(chunk, offsets, shorten=True)
            kept = truncate_longest_first(lengths, self.room(is_pair))
            count.truncated += int((kept < lengths).any(axis=1).sum())
            if self.truncation_side == "left":
                starts += lengths - kept
            parts.append(self.frame(pieces, starts, kept, is_pair))
        if not tally:
            count.warn(self.max_length)
        return Sequences.concatenate(parts)

    def sides(
        self, texts: Sequence[Text], offsets: bool = False, shorten: bool = False
    ) -> tuple[Sequences, np.ndarray, np.ndarray, np.ndarray]:
        """The arguments of `frame` for whole texts, or for enough of each to truncate it."""
        is_pair = np.array([not isinstance(text, str) for text in texts])
        sides = [side for text in texts for side in ([text] if isinstance(text, str) else text)]
        shortened = list(map(self._shortened, sides)) if shorten else sides
        pieces = self.pieces(shortened, offsets)
        if offsets and self.truncation_side == "left":
            dropped = np.subtract(list(map(len, sides)), list(map(len, shortened)))
            pieces.offsets[:] += dropped.repeat(pieces.lengths)[:, None]
        second = np.cumsum(1 + is_pair) - 1
        first = second - is_pair
        starts = np.stack([pieces.starts[first], pieces.starts[second]], axis=1)
        lengths = np.stack([pieces.lengths[first], pieces.lengths[second] * is_pair], axis=1)
        return pieces, starts, lengths, is_pair

    def pieces(self, texts: Sequence[str], offsets: bool = False) -> Sequences:
        """Every token of each string: nothing is truncated, and no special token is added."""
        encodings = self._encode(texts, offsets)
        ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
        if self.special_tokens.get("mask_token", MASK) != MASK:
            ids[ids == self._engine.token_to_id(MASK)] = self.id_of("mask_token")
        places = map(_character_spans, texts, encodings, strict=True) if offsets else ()
        return Sequences(
            ids,
            np.zeros_like(ids),
            np.array([len(each) for each in encodings], np.int64),
            np.array(list(chain.from_iterable(places)), np.int32).reshape(-1, 2),
        )

    def running_text(self, sentences: Sequence[str]) -> Sequences:
        """Sentences as a corpus stores them."""
        return self.pieces(sentences)

    def word_pieces(self, words: Sequence[str]) -> Sequences:
        """`pieces` of words, each tokenized as it is after a space."""
        return self.pieces([self.spelling.space + word if word.strip() else "" for word in words])

    def words(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """The span of each word and punctuation mark. An added token is one word."""
        keeps_commas = bool(self.spelling.word_start)  # in its own words, so we split them again
        if keeps_commas and not self.added_words:
            return list(map(split_words, texts))
        results = []
        for text, encoding in zip(texts, self._encode(texts, offsets=True), strict=True):
            spans = _character_spans(text, encoding)
            by_word: dict[int, tuple[int, int]] = {}
            for word, span in zip(encoding.word_ids, spans, strict=True):
                by_word[word] = (by_word.get(word, span)[0], span[1])
            words = list(by_word.values())
            if keeps_commas:
                added = set(compress(spans, (each in self.added_words for each in encoding.ids)))
                words = split_words(text, [span for span in words if span in added])
            results.append(words)
        return results

    def readable(self, token_id: int) -> str:
        """A token as it is written in a text. WordPiece's ## stays."""
        if not self.spelling.word_start:
            return self.vocabulary[token_id]
        return self.decode([token_id], special_tokens=True).removeprefix(" ")

    @cached_property
    def spelling(self) -> Spelling:
        """How this vocabulary shows where words begin."""
        return Spelling(self.vocabulary, self._engine.pre_tokenizer, self.added_words)

    @cached_property
    def framing_ids(self) -> list[int]:
        """Those of [CLS], [SEP] and [PAD], or of whichever the vocabulary has in their place."""
        around_texts = np.delete(self._frame.ids, self._frame.starts[1::2]).tolist()
        return around_texts + [self.padding_id] * ("pad_token" in self.special_tokens)

    @property
    def padding_id(self) -> int:
        """GPT-1 has no token for padding. Any will do, since the mask hides it."""
        return self.id_of("pad_token") if "pad_token" in self.special_tokens else 0

    @property
    def end_id(self) -> int | None:
        """The token with which GPT-2 ends a text."""
        return self.id_of("eos_token") if "eos_token" in self.special_tokens else None

    @cached_property
    def is_special(self) -> np.ndarray:
        """For each token, whether it is [CLS], [UNK] or the like."""
        added = self._engine.get_added_tokens_decoder()
        special = [token_id for token_id, token in added.items() if token.special]
        roles = list(map(self.id_of, self.special_tokens))
        return np.isin(np.arange(len(self.vocabulary)), special + roles)

    @property
    def opening_length(self) -> int:
        """How many special tokens come before a text."""
        return int(self._frame.starts[1])

    @property
    def closing_length(self) -> int:
        """How many special tokens follow a text."""
        return len(self._frame.ids) - int(self._frame.starts[4])

    @property
    def has_segments(self) -> bool:
        """Whether the two texts of a pair get different segment ids."""
        return bool(self._frame.segments.any())

    def room(self, is_pair: Any) -> Any:
        """How many tokens of text fit beside the special tokens."""
        return self.max_length - self._frame.lengths(np.asarray(is_pair)).sum(axis=-1)

    def frame(
        self, pieces: Sequences, starts: np.ndarray, lengths: np.ndarray, is_pair: np.ndarray
    ) -> Sequences:
        """Make [CLS] A [SEP] B [SEP] from runs of `pieces`. Each row gives A's and B's run."""
        return self._frame.around(pieces, starts, lengths, is_pair)

    def get_config(self) -> dict[str, Any]:
        return {
            "definition": self.definition,
            "special_tokens": self.special_tokens,
            "max_length": self.max_length,
        }

    def check_knows_words(self) -> None:
        """Raise if the vocabulary holds only special tokens."""
        if not self.knows_words:
            raise ValueError(
                "This model has no vocabulary. Load it with `tokenizer=` or, if it learns its own, "
                "train it first."
            )

    def _has_untrimmed_offsets(self) -> bool:
        is_byte_level = isinstance(self._engine.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
        return is_byte_level and self._engine.encode("a a", add_special_tokens=False).offsets[
            -1
        ] == (1, 3)

    def _shortened(self, text: str) -> str:
        """Enough of a text to truncate it correctly. Tokenizing takes 100 bytes a character."""
        length = _LONG_TEXT
        while length < len(text):
            part = text[-length:] if self.truncation_side == "left" else text[:length]
            if len(self.pieces([part]).token_ids) >= 2 * self.max_length:
                return part
            length *= 4
        return text

    def _written(self, sequences: Sequences) -> list[str]:
        return [self.vocabulary[token_id] for token_id in sequences.token_ids.tolist()]

    def _encode(self, texts: Sequence[str], offsets: bool) -> list[tokenizers.Encoding]:
        if not self.has_open_vocabulary:
            self.check_knows_words()
        encode = self._engine.encode_batch if offsets else self._engine.encode_batch_fast
        try:
            return encode(texts, add_special_tokens=False)
        except TypeError:
            for text in texts:
                text.encode()  # raises the real cause: half of a surrogate pair
            raise


def _character_spans(text: str, encoding: tokenizers.Encoding) -> list[tuple[int, int]]:
    """Offsets that cover decomposed characters whole. The library's stop at the first part."""
    if not len(encoding) or unicodedata.is_normalized("NFC", text):
        return encoding.offsets
    mended = []
    for (start, end), (limit, _) in pairwise([*encoding.offsets, (len(text), 0)]):
        while end < limit and continues_a_character(text[end]):
            end += 1
        mended.append((start, end))
    return mended


def continues_a_character(code_point: str) -> bool:
    is_vowel_or_final_jamo = "\u1160" <= code_point <= "\u11ff"
    return is_vowel_or_final_jamo or unicodedata.category(code_point).startswith("M")
