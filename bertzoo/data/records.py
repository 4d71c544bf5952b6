"""Files whose columns come named: JSON Lines, JSON, SQuAD and Parquet."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bertzoo.data.lines import read_lines
from bertzoo.data.table import Row, Table

_SQUAD_NAMES = ["id", "question", "context", "answers"]


def read_json_lines(path: Path, encoding: str | None) -> Table:
    lines = enumerate(read_lines(path, encoding), start=1)
    records = ((at, _parse(line, f"{path.name}, line {at}")) for at, line in lines if line.strip())
    return _table(path, records, "line")


def read_json(path: Path, encoding: str | None) -> Table:
    """SQuAD, a list of records, or JSON Lines under the name .json."""
    opening = list(islice(filter(str.strip, read_lines(path, encoding)), 2))
    if len(opening) == 2 and opening[0].rstrip().endswith("}") and opening[1].lstrip()[0] == "{":
        return read_json_lines(path, encoding)
    content = _parse("".join(read_lines(path, encoding)), path.name)
    if isinstance(content, dict) and "data" in content:
        return Table(
            path, _SQUAD_NAMES, _squad_rows(path, content), "question", "question-answering"
        )
    return _table(path, enumerate(content if isinstance(content, list) else [content], 1), "record")


def read_parquet(path: Path) -> Table:
    from pyarrow import ArrowInvalid, parquet

    try:
        batches = parquet.ParquetFile(path).iter_batches(4096)
    except ArrowInvalid as error:
        raise ValueError(f"{path.name} is not a whole Parquet file: {error}") from None
    records = chain.from_iterable(batch.to_pylist() for batch in batches)
    return _table(path, enumerate(records, start=1), "row")


def as_cell(value: Any) -> Any:
    """A value as the text that a person would type for it. Lists and objects keep their shape."""
    if isinstance(value, list):
        return [as_cell(item) for item in value]
    if isinstance(value, dict):
        return {key: as_cell(item) for key, item in value.items()}
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse(text: str, where: str) -> Any:
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except UnicodeEncodeError:
        raise ValueError(f"{where} has half of a surrogate pair, as of a cut emoji.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{where} is not valid JSON: {error}") from None


def _table(path: Path, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    def checked() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in records:
            if not isinstance(record, dict):
                raise ValueError(
                    f"{path.name}, {unit} {number} is not an object with named fields."
                )
            yield number, record

    rest = checked()
    sample = list(islice(rest, 1000))
    if not sample:
        raise ValueError(f"{path.name} is empty.")
    names = list(dict.fromkeys(name for _, record in sample for name in record))
    rows = (
        Row(at, [as_cell(record.get(name)) for name in names], record)
        for at, record in chain(sample, rest)
    )
    return Table(path, names, (row for row in rows if any(row.cells)), unit)


def _squad_rows(path: Path, content: dict[str, Any]) -> Iterator[Row]:
    try:
        cells = [
            [asked.get("id"), asked["question"], paragraph["context"], asked.get("answers")]
            for article in content["data"]
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path.name} is not SQuAD JSON: it lacks {error}.") from None
    return (Row(number, as_cell(row)) for number, row in enumerate(cells, start=1))
