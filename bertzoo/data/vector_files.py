"""Sentence vectors in .npy and Parquet files, written and read a chunk at a time.

Both record their source texts. Parquet has each text next to its vector. A .npy has a second
array after the vectors, where `np.load` does not look, with each text's row and checksum.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.data.reading import Example, FileReader
from bertzoo.storage import check_writable, replacing_file

# Rows of a file, and a vector for each of them that has a text.
Chunk = tuple[list[Example], np.ndarray]

_ROWS_AT_ONCE = 8192


def check_vector_output(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".parquet") or path.is_dir():
        raise ValueError(f"The output must be a .npy or .parquet file, not {path}.")
    check_writable(path.parent)


def write_vectors(
    path: Path,
    rows: Iterator[Example],
    encoded: Iterable[np.ndarray],
    width: int,
    files: list[str] | None,
) -> int:
    """`encoded` has a vector for each of `rows` with a text. Returns how many were written."""
    chunks = _aligned_chunks(rows, encoded, width)
    with replacing_file(path) as draft:
        if _is_parquet(path):
            return _write_parquet(draft, chunks, width, files)
        return _write_npy(draft, chunks, width)


def read_vectors(path: Path) -> Iterator[np.ndarray]:
    """One for each text: the zero placeholders for missing texts are skipped."""
    try:
        if _is_parquet(path):
            for column in _parquet_column(path, "vector"):
                yield column.flatten().to_numpy().reshape(len(column), -1)
        else:
            for start in range(0, len(np.load(path, mmap_mode="r")), _ROWS_AT_ONCE):
                # A new memory map for each chunk, or the pages read would accumulate in memory.
                chunk = np.load(path, mmap_mode="r")[start : start + _ROWS_AT_ONCE]
                if (has_text := chunk.any(axis=1)).any():
                    yield chunk if has_text.all() else chunk[has_text]
    except (ValueError, KeyError, EOFError):
        raise ValueError(f"{path} is not a complete vector file from `bertzoo embed`.") from None


def check_made_from(path: Path, corpus: FileReader) -> None:
    """Raise unless there is one vector per text, and any stored checksums match the texts."""
    stored, count, changed = sum(map(len, read_vectors(path))), 0, None
    for example, checksum in zip_longest(corpus.with_text(), _checksums(path)):
        count += example is not None
        if example and not changed and checksum not in (None, _checksum(example.x)):
            changed = corpus.table.where(example.row.number)
    if count != stored:
        raise ValueError(f"{path} has {stored:,} vectors for {count:,} texts.")
    if changed:
        raise ValueError(
            f"{path} was made from other texts: {changed} has changed. Run `bertzoo embed` again."
        )


def _aligned_chunks(
    rows: Iterator[Example], encoded: Iterable[np.ndarray], width: int
) -> Iterator[Chunk]:
    examples: list[Example] = []
    for vectors in encoded:
        examples, texts = [], 0
        while texts < len(vectors):
            examples.append(next(rows))
            texts += examples[-1].x is not None
        yield examples, vectors
    if not examples:
        raise ValueError("Every row lacks a text.")
    yield list(rows), np.zeros((0, width), np.float32)


def _checksums(path: Path) -> Iterator[int]:
    """A file from another library, or a .npy from bertzoo 0.1, has no checksums."""
    if _is_parquet(path):
        for column in _parquet_column(path, "text"):
            yield from map(_checksum, column.to_pylist())
        return
    vectors = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        if file.seek(vectors.offset + vectors.nbytes) < path.stat().st_size:
            yield from map(int, np.load(file)[:, 1])


def _checksum(text: str) -> int:
    return zlib.crc32(text.strip().encode())


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _parquet_column(path: Path, name: str) -> Iterator[Any]:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    if name == "vector" or name in file.schema_arrow.names:
        yield from (batch[name] for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name]))


def _write_npy(path: Path, chunks: Iterable[Chunk], width: int) -> int:
    count, sources = 0, array("q")
    with path.open("wb") as file:

        def write_header() -> None:  # NumPy leaves room in it for the first axis to grow
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
            np.lib.format.write_array_header_1_0(file, header)

        write_header()
        for examples, vectors in chunks:
            aligned = np.zeros((len(examples), width), "<f4")
            aligned[np.array([x is not None for _, x in examples], bool)] = vectors
            aligned.tofile(file)
            count += len(examples)
            for row, x in examples:
                sources.extend(() if x is None else (row.number, _checksum(x)))
        np.save(file, np.frombuffer(sources, np.int64).reshape(-1, 2))
        file.seek(0)
        write_header()
    return count


def _write_parquet(path: Path, chunks: Iterable[Chunk], width: int, files: list[str] | None) -> int:
    import pyarrow as pa
    from pyarrow import parquet

    types = {"row": pa.int64(), "text": pa.string(), "vector": pa.list_(pa.float32(), width)}
    schema, count = pa.schema(types | ({"file": pa.string()} if files else {})), 0
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for examples, vectors in chunks:
            texts = {row.number: x for row, x in examples if x is not None}
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            names = [[files[number - 1] for number in texts]] if files else []
            writer.write_table(
                pa.table([list(texts), list(texts.values()), column, *names], schema=schema)
            )
            count += len(vectors)
    return count
