"""Parsing one cell: text, a number, or a list that was written as a string."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
_BARE = r"[-+]?\.?\d[\d.e+-]*|-?inf|nan|None|True|False|\.\.\."
_OPENING = r"(?:array|np\.\w+)\(|[\[({]"
PRINTED = re.compile(rf"\s*([\[{{]\s*(['\"\]}}]|{_OPENING}|{_BARE})|\('|\(\d+, |\(\)$)")
_CLOSES_EARLY = re.compile(r"""\s*\[[^\[\]'"]*\]\s*\S""")  # as in "[1] see [2]"
_TOKEN = re.compile(
    rf"""[\s,]*(?:(?:dtype=[^,)]*|shape=\(.*?\))[\s,]*)*
    ('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|{_OPENING}|[\])}}:]|(?:{_BARE})(?![^\s,:\])}}])|.)""",
    re.VERBOSE | re.DOTALL,
)


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(NUMBER.fullmatch(cell))


def is_structured(cell: Any) -> bool:
    """Whether a cell is a list or an object, or looks like a printed one."""
    if not isinstance(cell, str):
        return True
    is_enclosed = PRINTED.match(cell) and cell.rstrip().endswith(("]", "}", ")"))
    return bool(is_enclosed) and not _CLOSES_EARLY.match(cell)


def as_cell(value: Any) -> Any:
    """Convert a value to the text a person would type. Lists and objects keep their structure."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return [as_cell(item) for item in value]
    if isinstance(value, dict):
        return {key: as_cell(item) for key, item in value.items()}
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):  # Parquet from Spark or Impala stores text as bytes
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def unprinted(cell: Any, where: str) -> Any:
    """Parse a list or object printed by JSON, Python or NumPy. Return other cells unchanged.

    NumPy puts no commas between items, so Python's own parser would concatenate its strings.
    """
    if not (isinstance(cell, str) and is_structured(cell)):
        return cell
    try:
        return as_cell(json.loads(cell))
    except ValueError, RecursionError:
        tokens = _TOKEN.findall(cell.strip())
    if "..." in tokens:
        raise ValueError(
            f"{where} has a list that NumPy shortened with '...' when the file was written. "
            "Write the data as JSON Lines or Parquet."
        )
    try:
        (value,) = _items(iter([*tokens, "]"]), outermost=True)
    except ValueError, SyntaxError, TypeError, RecursionError:
        return cell
    return value


def _items(tokens: Iterator[str], outermost: bool = False) -> list[Any]:
    """Parse values up to the closing bracket."""
    items: list[Any] = []
    for token in tokens:
        if token in "])}":
            if outermost and next(tokens, None):
                break
            return items
        if token == "{":
            inner = _items(tokens)
            is_set = inner and inner[1:2] != [...]
            items.append(inner if is_set else dict(zip(inner[::3], inner[2::3], strict=True)))
        elif token == ":":
            items.append(...)  # a sentinel: no parsed value equals it
        elif token in "[(":
            items.append(_items(tokens))
        elif re.fullmatch(_OPENING, token):  # array(...) or np.str_(...)
            items += _items(tokens)
        elif token in ("None", "nan"):
            items.append("")
        else:
            items.append(as_cell(ast.literal_eval(token)))
    raise ValueError("The brackets do not match.")
