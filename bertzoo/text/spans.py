"""Entities as character spans of a text, in the formats that annotation tools export."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

_KEYS = (
    ("start", "start_offset", "start_char", "begin"),
    ("end", "end_offset", "end_char"),
    ("label", "labels", "entity_group", "entity", "type", "tag"),
)


class Span(NamedTuple):
    start: int
    end: int
    label: Any


def checked_spans(text: Any, given: Any, where: str) -> list[Span]:
    """The validated spans: sorted, deduplicated, and without leading or trailing spaces."""
    if not isinstance(text, str):
        raise ValueError(f"{where} has spans, so its text must be one string.")
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ValueError(f"{where} must be a list of (start, end, label), not {given!r}.")
    spans = sorted({_checked(text, each, where) for each in given}, key=lambda span: span[:2])
    for first, second in pairwise(spans):
        if second.start < first.end:
            both = (
                f"{text[start:end]!r} ({start} to {end}, {label})"
                for start, end, label in (first, second)
            )
            raise ValueError(
                f"{where} has spans that overlap: {' and '.join(both)}. A character can be in one "
                "entity only, so remove one of them."
            )
    return spans


def covered(spans: Sequence[Span], places: Sequence[tuple[int, int]]) -> list[tuple[Any, int, int]]:
    """For each span: its label, and the start and end index of the `places` that it overlaps."""
    starts, ends = [start for start, _ in places], [end for _, end in places]
    found: list[tuple[Any, int, int]] = []
    for start, end, label in spans:
        first = max(bisect.bisect_right(ends, start), found[-1][2] if found else 0)
        if first < (last := bisect.bisect_left(starts, end)):
            found.append((label, first, last))
    return found


def _checked(text: str, given: Any, where: str) -> Span:
    fields = given._asdict() if hasattr(given, "_asdict") else given  # as `tag` returns them
    quoted = fields.get("text") if isinstance(fields, Mapping) else None
    try:
        if isinstance(fields, Mapping):
            fields = [[fields[key] for key in keys if key in fields][0] for keys in _KEYS]  # noqa: RUF015
        first, last, label = [] if isinstance(fields, str) else fields
        (label,) = label if isinstance(label, list) else [label]
        start, end = int(first), int(last)
    except IndexError, OverflowError, TypeError, ValueError:
        raise ValueError(
            f"{where} must be a list of (start, end, label), each with one label, but has "
            f"{given!r}. Tags go with a list of words."
        ) from None
    marked = text[start:end]
    if not 0 <= start < end <= len(text) or marked.isspace() or label in ("", None):
        raise ValueError(
            f"{where} has the span {given!r}, which is empty or outside its {len(text)} characters."
        )
    # Label Studio writes a line break in the quoted text as \n.
    if quoted and marked.split() not in (quoted.split(), quoted.replace("\\n", " ").split()):
        raise ValueError(
            f"{where} has the span {quoted!r} at {start} to {end}, where the text has {marked!r}. "
            "Offsets must count characters, not bytes or UTF-16 units."
        )
    return Span(end - len(marked.lstrip()), start + len(marked.rstrip()), label)
