"""Results with character offsets, which a notebook shows highlighted in their text."""

import html
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

_MOST_MARKS = 500
_MARGIN = 200  # characters that are shown on each side of a mark


class ScoredSpan(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    text: str
    start: int
    end: int
    score: float


class Highlighted(list[Any]):
    """A plain list of results with `start`, `end` and `score`, which also holds their text."""

    def __init__(self, results: Iterable[Any] = (), text: str = "", shaded: bool = False) -> None:
        super().__init__(results)
        self._text, self._shaded = text, shaded

    def _repr_html_(self) -> str:
        lines: list[list[Any]] = [[]]
        for result in self[:_MOST_MARKS]:  # answers may overlap, and then each has its own line
            if lines[-1] and result.start < lines[-1][-1].end:
                lines.append([])
            lines[-1].append(result)
        more = f"<p>and {len(self) - _MOST_MARKS:,} more</p>" * (len(self) > _MOST_MARKS)
        # The classes keep a notebook from reading what lies between two $ as a formula.
        opening = '<p class="tex2jax_ignore mathjax_ignore" style="line-height:2">'
        return "".join(f"{opening}{self._line(line)}</p>" for line in lines) + more

    def _line(self, results: list[Any]) -> str:
        parts, done = [], 0
        for result in results:
            parts += [self._plain(done, result.start), self._mark(result)]
            done = result.end
        return "".join([*parts, self._plain(done, len(self._text))])

    def _plain(self, start: int, end: int) -> str:
        if end - start > 2 * _MARGIN:
            return f"{self._plain(start, start + _MARGIN)} … {self._plain(end - _MARGIN, end)}"
        return html.escape(self._text[start:end])

    def _mark(self, result: Any) -> str:
        label = str(getattr(result, "label", ""))
        hue = zlib.crc32(label.encode()) % 360 if label else 45
        strength = (
            result.score / max(each.score for each in self[:_MOST_MARKS]) if self._shaded else 1
        )
        note = "" if self._shaded else html.escape(label or f"{result.score:.2f}")
        return (
            f'<mark title="{result.score:.3f}" style="color:inherit;padding:2px;border-radius:3px;'
            f'background:hsla({hue},90%,55%,{0.5 * strength:.2f})">'
            f"{self._plain(result.start, result.end) or '(no answer)'}"
            f"{f' <small><b>{note}</b></small>' * bool(note)}</mark>"
        )
