"""Formats with named columns: JSON Lines, JSON, SQuAD and Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bertzoo.data import annotations
from bertzoo.data.cells import as_cell
from bertzoo.data.lines import read_lines
from bertzoo.data.names import WORDS, plain_name
from bertzoo.data.table import Row, Table

Numbered = Iterable[tuple[int, Any]]


def read_json_lines(path: Path, encoding: str | None) -> Table:
    def records() -> Numbered:
        lines = enumerate(read_lines(path, encoding), start=1)
        return ((at, _parse(line, f"{path.name}, line {at}")) for at, line in lines if line.strip())

    return _table(path, records, "line")


def read_json(path: Path, encoding: str | None) -> Table:
    """SQuAD, records in any of pandas's layouts, or JSON Lines in a .json file."""
    opening = list(islice(filter(str.strip, read_lines(path, encoding)), 2))
    if len(opening) == 2 and opening[0].rstrip().endswith("}") and opening[1].lstrip()[0] == "{":
        return read_json_lines(path, encoding)
    records = _records_in(_parse("".join(read_lines(path, encoding)), path.name))
    if any(isinstance(each, dict) and "paragraphs" in each for each in records):
        questions = _squad_questions(path, records)
        table = _table(path, lambda: enumerate(questions, 1), "question")
        table.task = "question-answering"
        return table
    return _table(path, lambda: enumerate(records, 1), "record")


def read_parquet(path: Path) -> Table:
    from pyarrow import ArrowException, parquet

    def records() -> Iterator[dict[str, Any]]:
        try:
            for batch in parquet.ParquetFile(path).iter_batches(4096):
                yield from batch.to_pylist()
        except (ArrowException, OSError) as error:
            raise ValueError(f"{path.name} is not a complete Parquet file: {error}") from None

    def rows() -> Iterator[Row]:
        for number, record in enumerate(records(), 1):
            # In the datasets library, the class -1 means no label.
            cells = (None if name in classes and it == -1 else it for name, it in record.items())
            yield Row(number, list(map(as_cell, cells)), record)

    if not (names := list(next(records(), ()))):
        raise ValueError(f"{path.name} is empty.")
    described = json.loads((parquet.read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    # A list's own feature is under "feature", or in older files alone in a list.
    items = {
        name: each[0] if isinstance(each, list) else each.get("feature", {})
        for name, each in features.items()
    }
    classes = {name for name, each in features.items() if "names" in each}
    tags = {
        at: items[name]["names"] for at, name in enumerate(names) if "names" in items.get(name, ())
    }
    return Table(path, names, rows, "row", tag_names=tags)


def _parse(text: str, where: str) -> Any:
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except UnicodeEncodeError:
        raise ValueError(f"{where} has an unpaired surrogate, such as half of an emoji.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{where} is not valid JSON: {error}") from None


def _records_in(content: Any) -> list[Any]:
    match content:
        case list():
            return content
        case {"columns": list(names), "data": list(rows)}:
            return [dict(zip(names, row, strict=False)) for row in rows]
        case {"data": list(records)} | {"classes": _, "annotations": list(records)}:
            return records
        case dict() if _are_columns(content):
            return [
                dict(zip(content, row, strict=True)) for row in zip(*content.values(), strict=True)
            ]
        case dict() if content and all(isinstance(each, dict) for each in content.values()):
            if all(map(str.isdigit, content)) and not all(
                map(str.isdigit, chain(*content.values()))
            ):
                return list(content.values())
            index = dict.fromkeys(chain(*content.values()))
            return [{name: column.get(at) for name, column in content.items()} for at in index]
    return [content]


def _are_columns(content: dict[str, Any]) -> bool:
    """Whether the values are equal-length lists, other than one sentence's words and tags."""
    lengths = {len(each) if isinstance(each, list) else -1 for each in content.values()}
    return len(lengths) == 1 and -1 not in lengths and WORDS.isdisjoint(map(plain_name, content))


def _table(path: Path, numbered: Callable[[], Numbered], unit: str) -> Table:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, each in numbered():
            record = annotations.flattened(each)
            if not isinstance(record, dict):
                raise ValueError(
                    f"{path.name}, {unit} {number} is not an object with named fields."
                )
            yield number, record

    def rows() -> Iterator[Row]:
        for number, record in records():
            yield Row(number, [as_cell(record.get(name)) for name in names], record)

    names = list(dict.fromkeys(name for _, record in records() for name in record))
    if not names:
        raise ValueError(f"{path.name} is empty.")
    return Table(path, names, rows, unit)


def _squad_questions(path: Path, articles: list[Any]) -> list[dict[str, Any]]:
    try:
        return [
            {
                "id": asked.get("id"),
                "question": asked["question"],
                "context": paragraph["context"],
                "answers": asked.get("answers"),
            }
            for article in articles
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path.name} is not SQuAD JSON: it lacks {error}.") from None
