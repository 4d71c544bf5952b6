"""Queries, documents and relevance judgements: BEIR's folders and BGE's files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from bertzoo.data.cells import is_blank, is_number, unprinted
from bertzoo.data.lines import read_lines
from bertzoo.data.names import plain_name
from bertzoo.data.table import Row, Table
from bertzoo.notices import did_you_mean, warn

Open = Callable[[Path, Any, Sequence[str]], Table]  # a file, its encoding and its likely columns


class SearchSet(NamedTuple):
    """The arguments of `evaluate_search`."""

    queries: list[str]
    corpus: list[str]
    relevant: list[dict[int, int]]  # for each query, the grade of each judged position

    @classmethod
    def of_examples(cls, examples: Sequence[Sequence[str]], others: Iterable[str] = ()) -> Self:
        """From (query, positive, negatives...), in a corpus that holds the `others` too."""
        corpus = list(dict.fromkeys([*(text for each in examples for text in each[1:]), *others]))
        positions = {text: at for at, text in enumerate(corpus)}
        relevant: dict[str, dict[int, int]] = {}
        for query, positive, *_ in examples:
            relevant.setdefault(query, {})[positions[positive]] = 1
        return cls(list(relevant), corpus, list(relevant.values()))

    def pairs(self) -> list[tuple[str, str]]:
        """Each query with each document that is relevant to it."""
        return [
            (query, self.corpus[at])
            for query, grades in zip(self.queries, self.relevant, strict=True)
            for at, grade in grades.items()
            if grade > 0 and self.corpus[at]
        ]


def beir_splits(folder: Path) -> dict[str, Path]:
    """The files in `qrels`, by name. There are none unless the folder is in BEIR's layout."""
    return {
        path.name.partition(".")[0].lower(): path for path in sorted(folder.glob("qrels/[!.]*"))
    }


def dev_split(folder: Path) -> str | None:
    return next(
        (it for it in beir_splits(folder) if it in ("dev", "val", "valid", "validation")), None
    )


def read_beir(folder: Path, split: str | None, encoding: str | None, open_file: Open) -> SearchSet:
    """The whole corpus, and the queries that are judged in `split`: by default test, or dev."""
    if not (splits := beir_splits(folder)):
        raise FileNotFoundError(f"{folder} is not in BEIR's layout: it has no files in qrels/.")
    unseen = [name for name in splits if name != "train"]
    if not (split := split or ("test" if "test" in splits else dev_split(folder))):
        if len(unseen) != 1:
            raise ValueError(
                f"{folder / 'qrels'} has no test or dev. Choose from {', '.join(splits)} with "
                "--split (split= in Python)."
            )
        split = unseen[0]
    if split not in splits:
        raise FileNotFoundError(f"{folder / 'qrels'} has no {split}. {did_you_mean(split, splits)}")
    corpus, queries = (_texts(folder, name, encoding, open_file) for name in ("corpus", "queries"))
    positions = {key: at for at, key in enumerate(corpus)}
    table, absent = _judgements(splits[split], encoding, open_file), list[str]()
    relevant: dict[str, dict[int, int]] = {}
    for number, (query, document, grade) in _columns(table, "queryid", "corpusid", "score"):
        if query not in queries:
            raise ValueError(f"{table.where(number)} names the query {query!r}, which is absent.")
        if not is_number(grade) or (value := float(grade.replace(",", "."))) % 1:
            raise ValueError(f"{table.where(number)} has the score {grade!r}, not a whole number.")
        if document not in positions:
            absent.append(
                f"{table.where(number)} names the document {document!r}, which is absent."
            )
            positions[document] = len(positions)
        relevant.setdefault(query, {})[positions[document]] = int(value)
    if not relevant:
        raise ValueError(f"{splits[split]} has no judgements.")
    if 100 * len(absent) > sum(map(len, relevant.values())):
        raise ValueError(absent[0])
    if absent:  # as a few are in ArguAna. trec_eval counts them as not found.
        warn(f"{absent[0]} {len(absent)} such documents count as empty.")
    documents = [*corpus.values()] + [""] * len(absent)
    return SearchSet([queries[key] for key in relevant], documents, [*relevant.values()])


def read_answered_queries(table: Table, documents: Table) -> SearchSet:
    """A row for each query and file that answers it, and the folder of those files."""
    texts = {row.cells[0]: row.cells[1] for row in documents.rows()}
    positions = {name: at for at, name in enumerate(texts)}
    relevant: dict[str, dict[int, int]] = {}
    for number, (query, name) in _columns(table, "query", "file"):
        if is_blank(query):
            raise ValueError(f"{table.where(number)} has no query.")
        if (at := positions.get(str(name).replace("\\", "/"))) is None:
            raise ValueError(f"{table.where(number)} names {name!r}, not in {documents.path}.")
        relevant.setdefault(str(query), {})[at] = 1
    return SearchSet(list(relevant), list(texts.values()), list(relevant.values()))


def beir_table(folder: Path, encoding: str | None, open_file: Open) -> Table:
    """The training split, as matching pairs."""
    rows = [
        Row(*it)
        for it in enumerate(map(list, read_beir(folder, "train", encoding, open_file).pairs()), 1)
    ]
    return Table(folder, ["query", "positive"], lambda: rows, "pair", task="embedding")


def is_bge(table: Table) -> bool:
    return {"query", "pos"} <= set(map(plain_name, table.names))


def bge_table(table: Table, for_reranker: bool) -> Table:
    """A row for each positive, with the negatives. For a reranker, each text with a 1 or 0."""

    def rows() -> Iterator[Row]:
        for number, (query, *cells) in _columns(table, "query", "pos", optional="neg"):
            lists = (unprinted(cell, table.where(number)) for cell in cells)
            positives, negatives = (
                [
                    text
                    for text in (each if isinstance(each, list) else [each])
                    if not is_blank(text)
                ]
                for each in lists
            )
            if for_reranker:
                yield from (Row(number, [query, text, "1"]) for text in positives)
                yield from (Row(number, [query, text, "0"]) for text in negatives)
            else:  # a row without a positive is reported as any row that lacks a text
                yield from (Row(number, [query, text, negatives]) for text in positives or [""])

    names = ["query", "passage", "label"] if for_reranker else ["query", "positive", "negatives"]
    return Table(table.path, names, rows, table.unit, "regression" if for_reranker else "embedding")


def _judgements(path: Path, encoding: str | None, open_file: Open) -> Table:
    """BEIR's three columns, with or without their header, or TREC's four."""
    names, lines = ["query-id", "corpus-id", "score"], list(read_lines(path, encoding))
    rows = [Row(at, it.split()) for at, it in enumerate(lines, 1) if it.strip()]
    widths = {len(row.cells) if is_number(row.cells[-1]) else 0 for row in rows}
    if widths not in ({3}, {4}):
        return open_file(path, encoding, names)
    return Table(path, names[:1] + ["iteration"] * (widths == {4}) + names[1:], lambda: rows)


def _texts(folder: Path, name: str, encoding: str | None, open_file: Open) -> dict[str, str]:
    """By id. A title goes before its text, as in BEIR."""
    if not (paths := sorted(folder.glob(f"{name}.*"), key=lambda it: ".jsonl" not in it.name)):
        raise FileNotFoundError(f"{folder} has qrels/, as BEIR's layout does, but no {name}.jsonl.")
    table, texts = open_file(paths[0], encoding, ("_id", "title", "text")), {}
    for number, (key, text, title) in _columns(table, "id", "text", optional="title"):
        if not all(isinstance(cell, str) for cell in (key, text, title)):
            raise ValueError(f"{table.where(number)} has a list where an id or a text should be.")
        if key in texts:
            raise ValueError(f"{table.where(number)} repeats the id {key!r}.")
        texts[key] = f"{title} {text}".strip()
    if name == "queries" and (blank := sum(map(is_blank, texts.values()))):
        warn(f"{blank:,} of the queries in {paths[0].name} have no text.")
    return texts


def _columns(table: Table, *wanted: str, optional: str = "") -> Iterator[tuple[int, list[Any]]]:
    """Each row's number, and its cells in these columns."""
    names = list(map(plain_name, table.names))
    if lacking := [name for name in wanted if name not in names]:
        raise ValueError(
            f"{table.path.name} has no column {lacking[0]!r}. It has: {', '.join(table.names)}."
        )
    for row in table.rows():
        cells = dict(zip(names, row.cells, strict=False))
        chosen = (cells.get(name, "") for name in filter(None, (*wanted, optional)))
        yield row.number, [cell.strip() if isinstance(cell, str) else cell for cell in chosen]
