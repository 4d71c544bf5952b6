"""Sentence vectors in .npy and Parquet files, written and read a chunk at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bertzoo.data.texts import NumberedText
from bertzoo.storage import check_writable, replacing_file

Chunk = tuple[list[NumberedText], np.ndarray]

_ROWS_AT_ONCE = 8192


def check_vector_output(path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".parquet") or path.is_dir():
        raise ValueError(f"The output must be a .npy or .parquet file, not {path}.")
    check_writable(path.parent)


def write_vectors(path: Path, chunks: Iterable[Chunk], width: int) -> int:
    """Returns their number. The file appears only once it is whole."""
    with replacing_file(path) as draft:
        return (_write_npy if path.suffix.lower() == ".npy" else _write_parquet)(
            draft, chunks, width
        )


def read_vectors(path: Path) -> Iterator[np.ndarray]:
    from pyarrow import parquet

    try:
        if path.suffix.lower() == ".parquet":
            for batch in parquet.ParquetFile(path).iter_batches(_ROWS_AT_ONCE, columns=["vector"]):
                yield batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
        else:
            for start in range(0, len(np.load(path, mmap_mode="r")), _ROWS_AT_ONCE):
                # A map for each chunk, or the pages read would add up in our memory.
                yield np.load(path, mmap_mode="r")[start : start + _ROWS_AT_ONCE]
    except (ValueError, KeyError, EOFError):
        raise ValueError(f"{path} is not a whole file of vectors from `bertzoo embed`.") from None


def _write_npy(path: Path, chunks: Iterable[Chunk], width: int) -> int:
    count = 0
    with path.open("wb") as file:

        def write_header() -> None:  # NumPy leaves room in it for the first axis to grow
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
            np.lib.format.write_array_header_1_0(file, header)

        write_header()
        for _, vectors in chunks:
            file.write(vectors.astype("<f4", copy=False).data)
            count += len(vectors)
        file.seek(0)
        write_header()
    return count


def _write_parquet(path: Path, chunks: Iterable[Chunk], width: int) -> int:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema(
        {"row": pa.int64(), "text": pa.string(), "vector": pa.list_(pa.float32(), width)}
    )
    count = 0
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for texts, vectors in chunks:
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_table(pa.table([*zip(*texts, strict=True), column], schema=schema))
            count += len(vectors)
    return count
