"""Excel and OpenDocument spreadsheets."""

from pathlib import Path
from typing import Any

from bertzoo.data.cells import as_cell
from bertzoo.data.names import usual_names
from bertzoo.data.table import Row

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: Path, sheet: str | int | None) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise ValueError(f"{path.name} is not a readable workbook: {error}") from None
    if sheet is None:
        chosen = [name for name, each in sheets.items() if each.height] or list(sheets)[:1]
        tables = [name for name in chosen if not _is_a_note(sheets[name])]
        chosen = tables or chosen
    else:
        chosen = [name for name in sheets if name.casefold() == str(sheet).casefold()]
        chosen = chosen or [name for at, name in enumerate(sheets) if str(at) == str(sheet)]
    if len(chosen) != 1:
        raise ValueError(f"Choose a sheet of {path.name} with --sheet: {', '.join(sheets)}.")
    values = as_cell(sheets[chosen[0]].to_python(skip_empty_area=False))
    rows = [Row(at, cells) for at, cells in enumerate(values, 1) if any(map(str.strip, cells))]
    used = [at for row in rows for at, cell in enumerate(row.cells) if cell.strip()]
    if len(set(used)) == 1:  # a single column, at any position
        return [Row(row.number, [row.cells[used[0]]]) for row in rows]
    return rows


def _is_a_note(sheet: Any) -> bool:
    """Whether a sheet is only a few lines with no header, such as a "Read me"."""
    return sheet.height < 10 and not any(usual_names(row) for row in as_cell(sheet.to_python()))
