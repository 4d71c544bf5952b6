"""Writing rows as CSV, TSV, JSON Lines or Parquet."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bertzoo.data.cells import is_number
from bertzoo.storage import check_writable, replacing_file

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (*_SEPARATORS, ".jsonl", ".parquet") or path.is_dir():
        raise ValueError(f"The output must be a .csv, .tsv, .jsonl or .parquet file, not {path}.")
    check_writable(path.parent)


def write_records(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Stream the records, which all have the same keys. The file is written atomically."""
    if path.suffix.lower() == ".parquet":
        return _write_parquet(path, records)
    separator = _SEPARATORS.get(path.suffix.lower())
    encoding = "utf-8-sig" if separator else "utf-8"  # Excel needs a BOM to read UTF-8
    with replacing_file(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        if separator:
            csv.writer(file, delimiter=separator).writerows(_as_rows(records))
        else:
            file.writelines(_as_json(record) + "\n" for record in records)


def unique_names(names: Iterable[str]) -> list[str]:
    """The names, with a numeric suffix on each duplicate."""
    unique: list[str] = []
    for name in names:
        candidates = (name if count == 1 else f"{name}_{count}" for count in itertools.count(1))
        unique.append(next(each for each in candidates if each not in unique))
    return unique


def _write_parquet(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """All at once, since a column's type may show only in its last row."""
    import pyarrow
    from pyarrow import parquet

    chunks = map(list, itertools.batched(records, 4096, strict=False))
    try:
        parts = list(map(pyarrow.Table.from_pylist, chunks)) or [pyarrow.table({})]
        with replacing_file(path) as draft:
            parquet.write_table(pyarrow.concat_tables(parts, promote_options="permissive"), draft)
    except (pyarrow.ArrowException, OverflowError) as error:
        raise ValueError(f"A column does not fit in Parquet ({error}). Write .jsonl.") from None


def _as_rows(records: Iterable[dict[str, Any]]) -> Iterator[list[str]]:
    for number, record in enumerate(records):
        if not number:
            yield list(map(_as_text, record))
        yield list(map(_as_text, record.values()))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # Parquet has dates and decimals


def _as_text(value: Any) -> str:
    """A cell that a spreadsheet will show, and not run as a formula."""
    text = (
        _as_json(value) if isinstance(value, list | dict) else "" if value is None else str(value)
    )
    is_formula = text.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(text)
    return f"'{text}" if is_formula else text
