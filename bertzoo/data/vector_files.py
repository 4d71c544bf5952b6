"""Sentence vectors in .npy and Parquet files, written and read a chunk at a time.

Both record their source texts. Parquet has each text next to its vector. A .npy has a second
array after the vectors, where `np.load` does not look, with each text's row and checksum.
A long text's passages have vectors too: in a column of their own, or in two more arrays.
"""

import shutil
import tempfile
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.data.reading import Example, FileReader
from bertzoo.storage import check_writable, replacing_file

# Rows of a file, and a vector for each of them that has a text.
Chunk = tuple[list[Example], np.ndarray]
# For each text, its passages' vectors. One that fits the model has none.
PassagesOf = Callable[[list[Any]], Iterable[np.ndarray]]

_ROWS_AT_ONCE = 8192
_ALL_FIT = {b"bertzoo": b"each text fits the model"}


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
    passages_of: PassagesOf | None,
    all_fit: bool,
) -> int:
    """`encoded` has a vector for each of `rows` with a text. Returns how many were written."""
    chunks = _aligned_chunks(rows, encoded, width)
    with replacing_file(path) as draft:
        if _is_parquet(path):
            return _write_parquet(draft, chunks, width, files, passages_of, all_fit)
        return _write_npy(draft, chunks, width, passages_of, all_fit)


def read_vectors(path: Path) -> Iterator[np.ndarray]:
    """One for each text: the zero placeholders for missing texts are skipped."""
    with _refusing_damage(path):
        if _is_parquet(path):
            for column in _parquet_column(path, "vector"):
                yield column.flatten().to_numpy().reshape(len(column), -1)
        else:
            for start in range(0, len(np.load(path, mmap_mode="r")), _ROWS_AT_ONCE):
                # A new memory map for each chunk, or the pages read would accumulate in memory.
                chunk = np.load(path, mmap_mode="r")[start : start + _ROWS_AT_ONCE]
                if (has_text := chunk.any(axis=1)).any():
                    yield chunk if has_text.all() else chunk[has_text]


def read_passages(path: Path) -> Iterable[np.ndarray] | None:
    """What `PassagesOf` gave. An empty list if all the texts fit; None if the file does not say."""
    if _is_parquet(path):
        from pyarrow import parquet

        if "passages" not in (schema := parquet.read_schema(path)).names:
            return [] if schema.metadata == _ALL_FIT else None
        width = schema.field("vector").type.list_size
        return (
            own.values.flatten().to_numpy().reshape(-1, width)
            for column in _parquet_column(path, "passages", rows=256)
            for own in column
        )
    if len(arrays := _later_arrays(path)) < 3:
        return None
    _, counts, vectors = arrays
    ends = zip(counts, np.cumsum(counts), strict=True)
    return (vectors[end - count : end] for count, end in ends) if len(counts) else []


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
    for sources in _later_arrays(path)[:1]:
        yield from map(int, sources[:, 1])


def _later_arrays(path: Path) -> list[np.ndarray]:
    """Those that follow the first in a .npy, memory-mapped."""
    arrays, size = [np.load(path, mmap_mode="r")], path.stat().st_size
    with path.open("rb") as file, _refusing_damage(path):
        while file.seek(arrays[-1].offset + arrays[-1].nbytes) < size:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.hasobject:
                raise ValueError
            arrays.append(np.memmap(path, dtype, "r", file.tell(), shape))
    return arrays[1:]


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError, KeyError, EOFError:
        raise ValueError(f"{path} is not a complete vector file from `bertzoo embed`.") from None


def _checksum(text: str) -> int:
    return zlib.crc32(text.strip().encode())


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _parquet_column(path: Path, name: str, rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    if name == "vector" or name in file.schema_arrow.names:
        yield from (batch[name] for batch in file.iter_batches(rows, columns=[name]))


def _write_npy(
    path: Path, chunks: Iterable[Chunk], width: int, passages_of: PassagesOf | None, all_fit: bool
) -> int:
    count, sources, passage_counts = 0, array("q"), array("q")
    with path.open("wb") as file, tempfile.TemporaryFile(dir=path.parent) as passages:

        def write_header(rows: int) -> None:  # NumPy leaves room in it for the first axis to grow
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            np.lib.format.write_array_header_1_0(file, header)

        write_header(0)
        for examples, vectors in chunks:
            aligned = np.zeros((len(examples), width), "<f4")
            aligned[np.array([x is not None for _, x in examples], bool)] = vectors
            aligned.tofile(file)
            count += len(examples)
            for row, x in examples:
                sources.extend(() if x is None else (row.number, _checksum(x)))
            for own in (
                passages_of([x for _, x in examples if x is not None]) if passages_of else ()
            ):
                passage_counts.append(len(own))
                passages.write(own.astype("<f4").tobytes())
        np.save(file, np.frombuffer(sources, np.int64).reshape(-1, 2))
        if passages_of or all_fit:
            np.save(file, np.array(passage_counts, np.int64))
            write_header(sum(passage_counts))
            passages.seek(0)
            shutil.copyfileobj(passages, file)
        file.seek(0)
        write_header(count)
    return count


def _write_parquet(
    path: Path,
    chunks: Iterable[Chunk],
    width: int,
    files: list[str] | None,
    passages_of: PassagesOf | None,
    all_fit: bool,
) -> int:
    import pyarrow as pa
    from pyarrow import parquet

    def column(vectors: np.ndarray) -> Any:
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)

    types = {"row": pa.int64(), "text": pa.string(), "vector": pa.list_(pa.float32(), width)}
    types |= {"file": pa.string()} if files else {}
    types |= {"passages": pa.large_list(types["vector"])} if passages_of else {}
    schema, count = pa.schema(types, _ALL_FIT if all_fit else None), 0
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for examples, vectors in chunks:
            texts = {row.number: x for row, x in examples if x is not None}
            columns = [list(texts), list(texts.values()), column(vectors)]
            columns += [[files[number - 1] for number in texts]] if files else []
            if passages_of:
                parts = [vectors[:0], *passages_of(columns[1])]
                ends = np.cumsum(list(map(len, parts)))
                columns.append(pa.LargeListArray.from_arrays(ends, column(np.concatenate(parts))))
            writer.write_table(pa.table(columns, schema=schema))
            count += len(vectors)
    return count
