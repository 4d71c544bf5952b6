"""What counts as one example, and what as many."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

Text = str | tuple[str, str]
_WHERE = ContextVar[Callable[[int], str] | None]("where", default=None)


@contextmanager
def examples_named_by(where: Callable[[int], str]) -> Iterator[None]:
    """Within this, a message names an example as `where` does, such as by its line in a file."""
    with _WHERE.set(where):
        yield


def at_position(position: int) -> str:
    return f"in {where(position)}" if (where := _WHERE.get()) else f"at position {position}"


def y_at(position: int) -> str:
    return where(position) if (where := _WHERE.get()) else f"y at position {position}"


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without a slow import: until a module is imported, it has no instances."""
    found = sys.modules.get(module)
    return any(isinstance(value, operator.attrgetter(name)(found)) for name in classes if found)


def as_list(values: Any, name: str) -> list[Any]:
    """The items of a list, array, Series, DataFrame or iterator, by position."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise TypeError(
            f"{name} must be a list, array, Series or iterator, not {type(values).__name__}."
        )
    if hasattr(values, "__array__"):
        return np.asarray(values).tolist()
    return list(values)


def one_or_many(values: Any, name: str = "text") -> tuple[list[Any], bool]:
    """The examples in `values`, and whether it was a single one. A tuple is always one."""
    if isinstance(values, str | tuple):
        return [values], True
    if isinstance(values, bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a string or a list of them, not {type(values).__name__}.")
    items = as_list(values, name)
    if getattr(values, "ndim", 1) == 2:  # a table: each row is a text or a pair
        items = [row[0] if len(row) == 1 else tuple(row) for row in items]
    return items, False


def as_texts(values: Any, name: str = "text") -> tuple[list[Text], bool]:
    """Checked texts and pairs, and whether `values` was a single one."""
    items, single = one_or_many(values, name)
    for position, item in enumerate(items):
        if not _is_text(item):
            _refuse(item, name if single else f"{name} {at_position(position)}")
    return items, single


def each_text(values: Any) -> Iterator[Text]:
    """`as_texts`, without reading an iterator further than it must."""
    if not isinstance(values, Iterator):
        yield from as_texts(values)[0]
        return
    for position, item in enumerate(values):
        if not _is_text(item):
            _refuse(item, f"text {at_position(position)}")
        yield item


def prefixed(prefix: str, texts: list[Text]) -> list[Text]:
    return [
        prefix + text if isinstance(text, str) else (prefix + text[0], text[1]) for text in texts
    ]


def as_numbers(y: list[Any]) -> np.ndarray:
    """Checked targets, as float32."""
    values = [value[0] if np.shape(value) == (1,) else value for value in y]
    for position, value in enumerate(values):
        if is_missing(value):
            raise ValueError(f"{y_at(position)} is missing ({value}). Drop or fill it.")
        if not isinstance(value, int | float | np.number) or not np.isfinite(value):
            raise ValueError(f"{y_at(position)} is {value!r}, not a finite number.")
    return np.array(values, np.float32)


def _is_text(item: Any) -> bool:
    if isinstance(item, tuple):
        return len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], str)
    return isinstance(item, str)


def _refuse(item: Any, where: str) -> None:
    if isinstance(item, tuple) and len(item) != 2:
        raise ValueError(
            f"The {where} has {len(item)} parts. A tuple is one pair of texts; "
            "put many texts in a list."
        )
    for part in item if isinstance(item, tuple) else [item]:
        if is_missing(part):
            raise ValueError(f"The {where} is missing ({part}). Drop or fill it.")
        if not isinstance(part, str):
            raise TypeError(
                f"The {where} must be a string or a tuple of two, not {type(part).__name__}."
            )


def is_missing(value: Any) -> bool:
    """True for None, NaN and pandas's NA."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def are_pairs(x: Any) -> bool | None:
    """None if only some of the examples are pairs, or if they are padded arrays."""
    kinds = set() if isinstance(x, dict) else {isinstance(each, tuple) for each in x}
    return kinds.pop() if len(kinds) == 1 else None


def is_multi_hot(y: list[Any]) -> bool:
    """Whether `y` is a table of 0s and 1s, one column a label, rather than lists of labels."""
    width = len(y[0]) if isinstance(y[0], list | tuple | np.ndarray) else 0
    return width > 1 and all(np.shape(row) == (width,) and set(row) <= {0, 1} for row in y)


def are_soft_labels(y: list[Any]) -> bool:
    """Whether `y` is a table of probabilities, one column a label, and not only of 0s and 1s."""
    rows = (row for row in y if isinstance(row, list | tuple | np.ndarray) and len(row) > 1)
    is_float = (float, np.floating)
    return any(isinstance(it, is_float) and 0 < it < 1 for row in rows for it in row)


def as_strings(values: Any, name: str) -> tuple[list[Any], bool]:
    """Like `as_texts`, where a pair makes no sense."""
    texts, single = as_texts(values, name)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"The {name} must be a string or a list of strings, not a tuple.")
    return texts, single


def strings_in(values: Any) -> Iterator[str]:
    """Every string, however deep in lists, tuples and arrays."""
    if isinstance(values, str):
        yield values
    elif isinstance(values, Sized) and isinstance(values, Iterable):  # an iterator would be used up
        for each in values:
            yield from strings_in(each)


def one_or_many_lists(values: Any, name: str) -> tuple[list[Any], bool]:
    """Like `one_or_many`, where one example is itself a list of strings."""
    items = as_list(values, name)
    single = not items or isinstance(items[0], str)
    return [items] if single else items, single


def side_by_side(**arguments: Any) -> tuple[list[tuple[str, str]], bool]:
    """Pair up a verb's two text arguments, repeating a single one against a list."""
    return repeat_singles(
        {name: as_strings(values, f"`{name}`") for name, values in arguments.items()}
    )


def texts_or_pairs(text: Any, pair: Any) -> tuple[list[Any], bool]:
    """`as_texts`, or with a `pair`, `side_by_side`."""
    return as_texts(text) if pair is None else side_by_side(text=text, pair=pair)


def repeat_singles(columns: Mapping[str, tuple[list[Any], bool]]) -> tuple[list[Any], bool]:
    """Zip results of `one_or_many`, and say whether all of them were single."""
    counts = {name: len(items) for name, (items, single) in columns.items() if not single}
    if len(set(counts.values())) > 1:
        described = " and ".join(f"`{name}` has {count}" for name, count in counts.items())
        raise ValueError(f"The lists differ in length: {described}.")
    count = max(counts.values(), default=1)
    repeated = [items * count if single else items for items, single in columns.values()]
    return list(zip(*repeated, strict=True)), not counts


def like_input[T](results: list[T], single: bool) -> T | list[T]:
    """One result for one input, a list for a list."""
    return results[0] if single else results


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
