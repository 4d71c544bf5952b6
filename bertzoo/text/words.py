"""Words or characters that each need an answer, laid out in windows for a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.units import Unit
from bertzoo.text.windows import cut_windows

# To BERT, each punctuation mark and Chinese character is a word by itself.
_WORD_CHARACTER = re.compile(r"[^\W_\u3400-\u9fff]")


@dataclass(frozen=True)
class WordWindows:
    """Sentences as model inputs. Words are numbered through all the sentences."""

    sequences: Sequences
    word_of: np.ndarray  # (tokens,) the word that a token answers for, or -1
    is_first: np.ndarray  # (tokens,) whether it is that word's first token
    counts: np.ndarray  # (sentences,) how many words each has


def lay_out_words(
    tokenizer: Tokenizer, sentences: Sequence[Sequence[Unit]], characters: bool, stride: int | None
) -> WordWindows:
    """Every word gets a token, [UNK] if need be. Among characters, spaces get none."""
    words: list[Any] = list(chain.from_iterable(sentences))
    strings = [word for word in dict.fromkeys(words) if isinstance(word, str)]
    given = [word for word in dict.fromkeys(words) if not isinstance(word, str)]
    distinct = {word: index for index, word in enumerate([*strings, *given])}
    ids = np.fromiter(chain.from_iterable(given), np.int32)
    spellings = Sequences.concatenate(
        [
            tokenizer.word_pieces(strings),
            Sequences(ids, np.zeros_like(ids), np.array(list(map(len, given)), int)),
            tokenizer.pieces([tokenizer.special_tokens["unk_token"]]),
        ]
    )
    spelling = np.array([distinct[word] for word in words], int)
    is_space = np.array([characters and word.isspace() for word in words], bool)
    spelling[(spellings.lengths[spelling] == 0) & ~is_space] = len(distinct)
    pieces = spellings.take(spelling)

    word_counts = np.array([len(sentence) for sentence in sentences], int)
    first_words = np.cumsum(word_counts) - word_counts
    if characters:
        # One token a character, so that an entity can end before a particle.
        in_word = np.array([bool(_WORD_CHARACTER.match(word)) for word in words], bool)
        joined = in_word & np.roll(in_word, 1)
        joined[first_words[word_counts > 0]] = False
        firsts = pieces.starts[joined]
        inner = tokenizer.spelling.continuing_ids[pieces.token_ids[firsts]]
        pieces.token_ids[firsts] = inner
        pieces.lengths[joined] -= inner < 0
        pieces = pieces.take_tokens(pieces.token_ids >= 0, pieces.lengths)

    bounds = np.append(pieces.starts, len(pieces.token_ids))
    starts = bounds[first_words]
    windows = cut_windows(bounds[first_words + word_counts] - starts, tokenizer.room(False), stride)
    window_starts, nothing = starts[windows.text], np.zeros_like(windows.text)
    sequences = tokenizer.frame(
        pieces,
        np.stack([window_starts + windows.start, nothing], axis=1),
        np.stack([windows.length, nothing], axis=1),
        nothing.astype(bool),
    )
    # Each piece is owned by exactly one window, and they come in order.
    owned = spans(
        sequences.starts + tokenizer.opening_length + windows.own_start - windows.start,
        windows.own_end - windows.own_start,
    )
    word_of = np.full(len(sequences.token_ids), -1)
    word_of[owned] = np.repeat(np.arange(len(words)), pieces.lengths)
    is_first = np.zeros(len(word_of), bool)
    is_first[owned[pieces.starts[pieces.lengths > 0]]] = True
    return WordWindows(sequences, word_of, is_first, word_counts)
