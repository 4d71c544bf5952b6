"""Converting a label column's cells to the `y` of each task."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

from bertzoo.data.cells import is_number
from bertzoo.notices import warn

Where = Callable[[int], str]  # maps an example's index to its location in the file

_INTEGER = re.compile(r"(?!0\d)-?\d+(\.0*)?")  # not 007, which is a code
_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}
# What pandas and spreadsheets write for a missing value, then markers that may also be words.
_NO_VALUE = re.compile(r"NaN|nan|<NA>|#N/A|#(DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?")
_NO_NUMBER = re.compile(r"nan|n/?a|null|none|-?inf|#.+", re.IGNORECASE)


def label_key(label: Any) -> str:
    """A normalised key that is equal for all spellings of a label."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"(?<=[^\W\d]{2})\.$", "", text)


def as_labels(rows: list[list[str]]) -> list[list[Any]]:
    """Integers if all labels are. Variants such as "Good" and "good." become the most common."""
    written = Counter(chain.from_iterable(rows))
    tidy = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in written}
    counts = Counter(map(tidy.__getitem__, written.elements()))
    labels: dict[str, Any] = {}
    if all(map(_INTEGER.fullmatch, counts)):
        labels = {cell: int(cell.partition(".")[0]) for cell in counts}
    else:
        commonest: dict[str, str] = {}
        for cell, _ in counts.most_common():
            labels[cell] = commonest.setdefault(label_key(cell), cell)
        if merged := [f"{cell!r} as {label!r}" for cell, label in labels.items() if cell != label]:
            warn(f"Spellings of one label are merged: read {', '.join(merged)}.")
    return [[labels[tidy[cell]] for cell in row] for row in rows]


def as_label_lists(cells: list[Any], separator: str | None, where: Where) -> list[list[Any]]:
    lists = [as_items(cell, separator, where(position)) for position, cell in enumerate(cells)]
    return as_labels([[each for each in row if each.strip()] for row in lists])


def as_items(cell: Any, separator: str | None, where: str) -> list[str]:
    """The words, tags or labels in a cell: a list, or separated text."""
    if isinstance(cell, dict):  # as spaCy's `cats`
        return ticked(list(cell), list(cell.values()), where)
    if separator and isinstance(cell, str):
        cell = re.sub(r"^\s*\[([^\[\]]*)\]\s*$", r"\1", cell)  # typed as [a, b]
    items = cell.split(separator) if isinstance(cell, str) else cell
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{where}: {cell!r} is not a list of labels or words.")
    return items


def as_records(cell: Any) -> Any:
    """The datasets library writes a list of objects as an object of lists."""
    if not isinstance(cell, dict):
        return cell
    columns = [each if isinstance(each, list) else [each] for each in cell.values()]
    return [dict(zip(cell, values, strict=True)) for values in zip(*columns, strict=False)]


def named(rows: list[list[Any]], names: list[str] | None, where: Where) -> list[list[Any]]:
    """Replace each integer label with its name."""
    if not names or not all(isinstance(label, int) for row in rows for label in row):
        return rows
    if {str(label) for row in rows for label in row} <= set(map(str, names)):
        return rows  # the numbers are the labels themselves
    for position, row in enumerate(rows):
        if odd := [label for label in row if not 0 <= label < len(names)]:
            raise ValueError(f"{where(position)} has {odd[0]}, but {len(names)} labels have names.")
    return [[names[label] for label in row] for row in rows]


def ticked(names: list[str], cells: list[str], where: str) -> list[str]:
    """The labels that are marked yes, in a table with one column per label."""
    marks = [str(cell).strip().casefold().removesuffix(".0") for cell in cells]
    if odd := set(marks) - _YES - _NO:
        raise ValueError(f"{where}: a label's own column must hold 0 or 1, not {odd.pop()!r}.")
    return [name for name, mark in zip(names, marks, strict=True) if mark in _YES]


def are_scores(cells: list[Any], column: str, where: Where) -> bool:
    """Whether most cells are numbers and some have decimals. Raises if they could be labels."""
    numbers = {cell.strip(): at for at, cell in enumerate(cells) if is_number(cell)}
    is_whole = not any(re.search(r"[.,]\d*[1-9]", each) for each in numbers)
    if is_whole or 2 * sum(map(is_number, cells)) <= len(cells):
        return False
    is_padded = any(re.search(r"\.\d+00$", each) for each in numbers)  # 5.000 is never a label
    if is_padded or re.search("score|similar|rating|value|price|amount", column, re.IGNORECASE):
        return True
    values = Counter(float(each.replace(",", ".")) for each in numbers)
    parts = Counter(part for each in numbers for part in each.split(","))
    for each, at in numbers.items():
        # 1,2 may be two labels, and 1.10 a different label from 1.1.
        is_list = "," in each and (not column.isdigit() or max(parts.values()) > 1)
        if is_list or (values[float(each.replace(",", "."))] > 1 and not _INTEGER.fullmatch(each)):
            raise ValueError(
                f"{where(at)}: {each!r} could be a score or a label. Pass task= as "
                '"regression" or "classification", or multi_label= for several labels.'
            )
    return True


def missing_markers(cells: list[Any]) -> set[str]:
    """The missing-value markers. NA, null and none count only among numbers or booleans."""
    values = {cell.strip() for cell in cells if isinstance(cell, str)} - {""}
    others = {value for value in values if not is_number(value) or re.match(r"0\d", value)}
    others -= {value for value in others if value.casefold() in ("true", "false")}
    if others < values and all(map(_NO_NUMBER.fullmatch, others)):
        return others
    return set(filter(_NO_VALUE.fullmatch, others))


def as_scores(cells: list[Any], where: Where) -> list[float]:
    """Numbers, with a decimal point or a decimal comma."""
    for position, cell in enumerate(cells):
        if not is_number(cell) or not math.isfinite(float(cell.replace(",", "."))):
            raise ValueError(f"{where(position)}: the score {cell!r} is not a number.")
    commas = [position for position, cell in enumerate(cells) if "," in cell]
    could_be_thousands = all(
        re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cells[at].strip()) for at in commas
    )
    if commas and (could_be_thousands or any("." in cell for cell in cells)):
        raise ValueError(
            f"{where(commas[0])}: the comma in {cells[commas[0]]!r} could mark decimals or "
            "thousands. Write scores with a decimal point only."
        )
    return [float(cell.replace(",", ".")) for cell in cells]


def as_choices(cells: list[Any], options: list[list[str]], where: Where) -> list[int]:
    """Option indices, from the only interpretation of the answers that fits every question."""
    answers = [str(cell).strip() for cell in cells]
    options = [[str(each).strip() for each in own] for own in options]
    numbers = [int(float(each)) if _INTEGER.fullmatch(each) else -9 for each in answers]
    readings = {
        "count from 0": numbers,
        "count from 1": [number - 1 for number in numbers],
        "be letters": [
            ord(a.lower()) - ord("a") if re.fullmatch("[A-Za-z]", a) else -1 for a in answers
        ],
        "be the options' text": [
            own.index(each) if each in own else _find([*map(label_key, own)], label_key(each))
            for each, own in zip(answers, options, strict=True)
        ],
    }
    misfits = {
        way: [at for at, index in enumerate(indices) if not 0 <= index < len(options[at])]
        for way, indices in readings.items()
    }
    fitting = {tuple(readings[way]): way for way in readings if not misfits[way]}
    if len(fitting) > 1:
        fix = "numbers from 0" if "be letters" in fitting.values() else "letters"
        raise ValueError(
            f"{where(0)}: the answers could {' or '.join(fitting.values())}. Write them as {fix}."
        )
    if not fitting:
        at = min(misfits.values(), key=len)[0]
        raise ValueError(f"{where(at)}: the answer {answers[at]!r} is not one of the options.")
    return list(next(iter(fitting)))


def _find(items: list[str], item: str) -> int:
    return items.index(item) if item in items else -1


def as_answers(cell: Any, context: str, where: str) -> Any:
    """None, (text, start) or a list of those, from SQuAD's objects or from the answers' text."""

    def located(answer: Any) -> tuple[str, int]:
        if isinstance(answer, dict):
            return answer["text"], int(float(answer["answer_start"]))
        text = answer.strip()
        # The first occurrence that is not inside a longer word, if there is one.
        whole = re.search(rf"(?<!\w){re.escape(text)}(?!\w)", context)
        return text, whole.start() if whole else context.index(text)

    try:
        given = as_records(cell) if not isinstance(cell, str) else [cell] * bool(cell.strip())
        answers = list(map(located, given))
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        raise ValueError(f"{where}: the answer {cell!r} cannot be found in its context.") from None
    return answers if len(answers) > 1 else next(iter(answers), None)
