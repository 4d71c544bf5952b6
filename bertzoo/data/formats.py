"""Opening a file of any format as a table."""

from collections.abc import Collection, Iterator
from pathlib import Path

from bertzoo.data import conll, records
from bertzoo.data.delimited import read_delimited
from bertzoo.data.header import with_header
from bertzoo.data.lines import format_suffix
from bertzoo.data.table import Row, Table

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CONLL = (".conll", ".conllu", ".bio", ".iob", ".iob2")
_REFUSED = (".xml", ".html", ".pdf", ".docx", ".zip")
# Files that can only be tables. A .txt may be one too.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *_WORKBOOKS)


def open_table(
    path: Path,
    task: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    asked_for: Collection[str] = (),
) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    suffix = format_suffix(path)
    if suffix in _WORKBOOKS:
        return with_header(path, _sheet_rows(path, sheet), "row", header, asked_for)
    if sheet is not None:
        raise ValueError(f"{path.name} is not a workbook, so it has no sheets.")
    if suffix in _REFUSED:
        raise ValueError(
            f"bertzoo does not read {suffix} files. It reads CSV, TSV, JSON Lines, Parquet, Excel, "
            "CoNLL, CoNLL-U and SQuAD JSON."
        )
    if suffix == ".parquet":
        return records.read_parquet(path)
    if suffix in (".jsonl", ".ndjson"):
        return records.read_json_lines(path, encoding)
    if suffix == ".json":
        return records.read_json(path, encoding)
    is_for_tagging = task == "tagging" and suffix != ".csv"
    if suffix in _CONLL or conll.looks_like_conll(path, encoding, is_for_tagging):
        return conll.read_conll(path, encoding, header)
    return with_header(path, read_delimited(path, encoding, separator), "line", header, asked_for)


def _sheet_rows(path: Path, sheet: str | int | None) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise ValueError(f"{path.name} is not a workbook that can be read: {error}") from None
    if sheet is None:
        chosen = [name for name, each in sheets.items() if each.height] or list(sheets)[:1]
    else:
        chosen = [name for name in sheets if name.casefold() == str(sheet).casefold()]
        chosen = chosen or [name for at, name in enumerate(sheets) if str(at) == str(sheet)]
    if len(chosen) != 1:
        raise ValueError(f"Choose a sheet of {path.name} with --sheet: {', '.join(sheets)}.")
    for number, values in enumerate(sheets[chosen[0]].to_python(skip_empty_area=False), start=1):
        cells = records.as_cell(values)
        if any(cell.strip() for cell in cells):
            yield Row(number, cells)
