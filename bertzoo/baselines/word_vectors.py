"""The text files of GloVe, word2vec and fastText: on each line a word, then its numbers."""

import re
import unicodedata
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path

import numpy as np

from bertzoo.data.lines import format_suffix, read_lines

_HEADER = re.compile(r"(\d+) (\d+)")  # word2vec's and fastText's: the count and the width


def read_word_vectors(
    path: Path, most: int | None, leave_out: Collection[str] = ()
) -> tuple[list[str], np.ndarray]:
    """The first `most` words, which are the commonest, and a row for each."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if format_suffix(path) in (".hdf5", ".h5"):
        raise ValueError(f"For an ELMo, pass the folder that holds {path.name} and its options.")
    if format_suffix(path) in (".bin", ".zip", ".kv", ".model"):
        raise ValueError(f"{path.name} is not text. Use the vectors' .txt or .vec file.")
    # Words may hold any space but the ASCII ones.
    tidy = (line.replace("\t", " ").strip(" \r\n") for line in read_lines(path, None))
    lines = ((number, line) for number, line in enumerate(tidy, start=1) if line)
    if not (top := list(islice(lines, 1))):
        raise ValueError(f"{path.name} is empty.")
    header = _HEADER.fullmatch(top[0][1])
    width = int(header[2]) if header else len(_fields(top[0][1])) - 1

    vectors: dict[str, np.ndarray] = {}
    count = 0
    for number, line in islice(lines if header else chain(top, lines), most):
        word, vector = _parse(_fields(line), width, f"{path.name}, line {number}")
        count += 1
        if word not in leave_out:
            vectors.setdefault(word, vector)
    if not vectors or (header and count < min(int(header[1]), most or np.inf)):
        raise ValueError(f"{path.name} is cut off: it ends after {count:,} words.")
    return list(vectors), np.stack(list(vectors.values()))


def _fields(line: str) -> list[str]:
    return list(filter(None, line.split(" ")))


def _parse(fields: list[str], width: int, where: str) -> tuple[str, np.ndarray]:
    # Some of GloVe's words have spaces inside, so the numbers are counted from the end.
    word = unicodedata.normalize("NFC", " ".join(fields[:-width]))
    try:
        vector = np.array(fields[-width:], np.float32)
    except ValueError:
        vector = np.array([np.nan], np.float32)
    has_more_numbers = re.search(r" -?\d*\.\d+(e-?\d+)?$", word)
    if not word or has_more_numbers or not np.isfinite(vector).all():
        raise ValueError(f"{where} is not a word and then {width} numbers, parted by spaces.")
    return word, vector
