"""Opening a file of any format, or a folder, as a table."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

from bertzoo.data import conll, plain_text, records, search_sets, word_rows
from bertzoo.data.delimited import read_delimited
from bertzoo.data.folders import read_folder
from bertzoo.data.header import with_header
from bertzoo.data.layout import Layout
from bertzoo.data.lines import format_suffix, has_tabs, read_lines
from bertzoo.data.table import Table
from bertzoo.data.workbooks import WORKBOOK_SUFFIXES, read_sheet
from bertzoo.storage import AnyPath

_REFUSED = (".xml", ".html", ".pdf", ".doc", ".docx", ".hwp", ".rtf", ".zip", ".spacy", ".arrow")
# Files that can only be tables. A .txt may be one too.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *WORKBOOK_SUFFIXES)


def open_table(path: Path, layout: Layout, labelled: bool, expected: Collection[str]) -> Table:
    """`expected` holds names that the columns may have."""
    targets = Path(layout.targets).expanduser() if layout.targets else None
    for each in filter(None, (path, targets)):
        if not (each.is_file() or each.is_dir()):
            raise FileNotFoundError(f"There is no file {each}.")
    if targets:
        return plain_text.read_parallel(path, targets, layout.encoding)
    if labelled and search_sets.beir_splits(path):
        return search_sets.beir_table(path, layout.encoding, _open_part)
    if path.is_dir():
        return read_folder(path, layout, labelled, {*TABLE_SUFFIXES, *_REFUSED})
    table = _open_file(path, layout, labelled, expected)
    if labelled and search_sets.is_bge(table) and not layout.label:
        return search_sets.bge_table(table, layout.task == "regression")
    if table.task or table.roles or layout.task not in (None, "tagging"):
        return table
    is_for_tagging = layout.task == "tagging"
    if not (labelled or is_for_tagging):
        return table
    return word_rows.as_sentences(table, is_for_tagging, layout.columns("text"))


def read_search(
    path: AnyPath,
    split: str | None = None,
    encoding: str | None = None,
    corpus: AnyPath | None = None,
) -> search_sets.SearchSet:
    """`queries, corpus, relevant` for `evaluate_search`, from a folder in BEIR's layout.

    `split` names a file in its `qrels`. By default that is test, or else dev. With `corpus`, a
    folder of text files, `path` is a table with the columns `query` and `file`.
    """
    if corpus is None:
        return search_sets.read_beir(Path(path).expanduser(), split, encoding, _open_part)
    if split or not (folder := Path(corpus).expanduser()).is_dir():
        raise ValueError("The corpus must be a folder of text files, which has no split.")
    table = _open_part(Path(path).expanduser(), encoding, ("query", "file"))
    documents = open_table(folder, Layout(encoding=encoding), False, ())
    return search_sets.read_answered_queries(table, documents)


def _open_part(path: Path, encoding: str | None, expected: Collection[str]) -> Table:
    return _open_file(path, Layout(encoding=encoding, task="embedding"), True, expected)


def _open_file(path: Path, layout: Layout, labelled: bool, expected: Collection[str]) -> Table:
    suffix, encoding = format_suffix(path), layout.encoding
    if suffix in WORKBOOK_SUFFIXES:
        rows = read_sheet(path, layout.sheet)
        return with_header(path, lambda: rows, "row", layout.header, expected)
    if layout.sheet is not None:
        raise ValueError(f"{path.name} is not a workbook, so it has no sheets.")
    if suffix in _REFUSED:
        raise ValueError(
            f"bertzoo does not read {suffix} files. It reads CSV, TSV, JSON Lines, JSON, Parquet, "
            "Excel, CoNLL, CoNLL-U, fastText and folders of text files."
        )
    if suffix == ".parquet":
        return records.read_parquet(path)
    if suffix in (".jsonl", ".ndjson"):
        return records.read_json_lines(path, encoding)
    if suffix == ".json":
        return records.read_json(path, encoding)
    if suffix != ".csv" and plain_text.is_fasttext(path, encoding):
        return plain_text.read_fasttext(path, encoding)
    if _is_conll(path, layout, labelled):
        return conll.read_conll(path, encoding, layout.header)
    is_table = (
        layout.text is not None or layout.separator or layout.header or suffix in TABLE_SUFFIXES
    )
    is_text = suffix in (".txt", "") or layout.task == "translation"
    if is_text and not is_table and not has_tabs(path, encoding):
        if labelled and layout.task == "translation":
            raise ValueError(
                f"{path.name} has only one language. Pass the translations with --targets, or "
                "for a validation file with --validation-targets."
            )
        if not labelled:  # translations must stay aligned with their source lines
            return plain_text.read_plain(path, encoding, layout.task == "translation")
    lines = read_delimited(path, encoding, layout.separator)
    return with_header(path, lines, "line", layout.header, expected)


def _is_conll(path: Path, layout: Layout, labelled: bool) -> bool:
    if format_suffix(path) in conll.CONLL_SUFFIXES:
        return True
    if format_suffix(path) == ".csv" or layout.task not in (None, "tagging"):
        return False
    top = islice(read_lines(path, layout.encoding), 11)
    if any(word_rows.names_sentences(line.split("\t")) for line in top):
        return False
    return conll.looks_like_conll(path, layout.encoding, labelled and layout.task == "tagging")
