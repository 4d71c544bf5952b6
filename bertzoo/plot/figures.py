"""Shared by every plot: the figure, and tick labels that show users' text literally."""

import functools
import io
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager, pyplot
from matplotlib.figure import Figure

from bertzoo.notices import warn

_HANGUL = re.compile("[ㄱ-ㅣ가-힣]")
_LONGEST_LABEL = 40


class Picture(Figure):
    def _ipython_display_(self) -> None:
        """A notebook would show a figure twice: as the cell's value, and as an open figure."""
        from IPython.display import Image, display

        self.savefig(png := io.BytesIO(), format="png")
        pyplot.close(self)
        display(Image(png.getvalue()))


def panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    """`count` panels, each of `size` inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    inches = columns * size[0], rows * size[1]
    figure = pyplot.figure(FigureClass=Picture, figsize=inches, dpi=80, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def label(axis: Any, texts: Sequence[Any], **style: Any) -> None:
    """One tick per text. A $ is a literal dollar sign, not the start of a formula."""
    shown = [unicodedata.normalize("NFC", " ".join(str(text).split())) for text in texts]
    shown = [t if len(t) <= _LONGEST_LABEL else t[: _LONGEST_LABEL - 1] + "…" for t in shown]
    if any(map(_HANGUL.search, shown)):
        style["fontfamily"] = [*pyplot.rcParams["font.family"], *_hangul_font()]
    axis.set_ticks(range(len(shown)), shown, parse_math=False, **style)


def _hangul_font() -> list[str]:
    if name := _font_with_hangul():
        return [name]
    _font_with_hangul.cache_clear()  # so that a font installed later is found
    warn(
        "No installed font has Hangul, so the labels will be boxes. Install NanumGothic "
        "(`apt install fonts-nanum`) or Noto Sans CJK, and draw it again."
    )
    warnings.filterwarnings("ignore", r"Glyph \d+ \(\\N\{HANGUL")  # one for each syllable
    return []


@functools.cache
def _font_with_hangul() -> str | None:
    """Scans the font files, since matplotlib's font cache misses newly installed fonts."""
    paths = font_manager.findSystemFonts()
    for path in sorted(paths, key=lambda it: (not re.search("(?i)gothic|sans", it), len(it), it)):
        try:
            font = font_manager.get_font(path)
        except OSError, RuntimeError:  # a bitmap or damaged font
            continue
        if font.get_char_index(ord("한")) and "Last" not in font.family_name:  # not Last Resort
            font_manager.fontManager.addfont(path)
            return font.family_name
    return None
