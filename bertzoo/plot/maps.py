"""Tables of numbers as shaded squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bertzoo.plot.figures import label, panels
from bertzoo.text.inputs import as_list, as_strings

_MOST_LABELS = 128  # on one side. More could not be read.
_MOST_NUMBERS = 15  # a side, for each square to show its number


def attention(model: Any, text: Any, layers: Any = -1, heads: Any = None) -> Figure:
    """Where each token of one text or pair looks: a row a token, and a panel a head.

    `layers` and `heads` are each a number from 0, a list of them, or None for all. `heads` may
    also be "mean".
    """
    if hasattr(model, "translate"):
        return alignment(model, text)
    if not isinstance(text, str | tuple):
        raise TypeError("A picture of attention is of one text or pair.")
    tokens = _checked(_readable(model, model.tokenizer(text).tokens), "tokens")
    maps = model.attention(text)
    chosen = _chosen(layers, len(maps), "layers")
    if isinstance(heads, str) and heads == "mean":
        shown, columns = {f"layer {at}": maps[at].mean(axis=0) for at in chosen}, 4
    else:
        own = _chosen(heads, maps.shape[1], "heads")
        shown = {f"layer {at}, head {head}": maps[at, head] for at in chosen for head in own}
        columns = len(own) if len(chosen) > 1 and len(own) > 1 else 4
    side = min(1.3 + 0.14 * len(tokens), 40 / min(columns, len(shown)))
    figure, axes = panels(len(shown), columns, (side, side + 0.2))
    for panel, (title, weights) in zip(axes, shown.items(), strict=True):
        _shade(panel, weights, tokens, tokens, vmin=0)
        panel.set_title(title, fontsize=10)
    return figure


def alignment(model: Any, text: str, **decoding: Any) -> Figure:
    """Which source tokens each token of the translation attended to. See `translate`."""
    _check_task(model, "translation")
    if not isinstance(text, str):
        raise TypeError("A picture of an alignment is of one text.")
    found = model.translate(text, alignments=True, **decoding)
    target, source = (_readable(model, side) for side in (found.target_tokens, found.source_tokens))
    return _one_map(found.weights, target, source, "translation", "source", vmin=0, vmax=1)


def confusion(truth: Any, predicted: Any, labels: Sequence[Any] | None = None) -> Figure:
    """How often each true label was taken for each. `predicted` may be the result of `classify`."""
    truth = as_list(truth, "truth")
    guesses = [getattr(each, "label", each) for each in as_list(predicted, "predicted")]
    if len(truth) != len(guesses) or not truth:
        raise ValueError(f"There are {len(truth)} true labels and {len(guesses)} predicted ones.")
    if any(isinstance(each, list) for each in (truth[0], guesses[0])):
        raise TypeError("A confusion matrix takes one label an example. Join lists of tags first.")
    found = {*truth, *guesses}
    order = sorted(found, key=lambda it: (isinstance(it, str), it)) if labels is None else labels
    places = {each: at for at, each in enumerate(_checked(as_list(order, "labels"), "labels"))}
    if unknown := found - places.keys():
        raise ValueError(f"`labels` lacks {unknown.pop()!r}.")
    counts = np.zeros((len(places), len(places)), int)
    np.add.at(counts, tuple([places[each] for each in side] for side in (truth, guesses)), 1)
    return _one_map(counts, list(places), list(places), "true", "predicted", "{:,}", vmin=0)


def similarity(model: Any, texts: Any, others: Any = None) -> Figure:
    """An embedder's similarity of each text with each, or with each of `others`."""
    _check_task(model, "embedding")
    rows = _checked(as_strings(texts, "texts")[0], "texts")
    columns = rows if others is None else _checked(as_strings(others, "others")[0], "texts")
    limits = {"vmax": 1} if model.trained_for == "cosine" else {}
    return _one_map(model.similarity(rows, columns), rows, columns, "", "", "{:.2f}", **limits)


def _one_map(
    values: np.ndarray,
    rows: Sequence[Any],
    columns: Sequence[Any],
    y_name: str,
    x_name: str,
    number_form: str = "",
    **limits: float,
) -> Figure:
    has_numbers = number_form and max(values.shape) <= _MOST_NUMBERS
    square = 0.5 if has_numbers else 0.22

    def inches(along: Sequence[Any], beside: Sequence[Any]) -> float:
        longest = min(40, max(len(str(each).encode()) for each in beside))
        return 1 + square * len(_checked(along, "labels")) + 0.07 * longest

    figure, (panel,) = panels(1, 1, (inches(columns, rows) + 0.7, inches(rows, columns)))
    image = _shade(panel, values, rows, columns, **limits)
    panel.set(xlabel=x_name, ylabel=y_name)
    if not has_numbers:
        figure.colorbar(image, shrink=0.6)
        return figure
    for (row, column), value in np.ndenumerate(values):
        color = "white" if image.norm(value) > 0.6 else "black"
        panel.text(column, row, number_form.format(value), ha="center", va="center", color=color)
    return figure


def _shade(
    panel: Any, values: np.ndarray, rows: Sequence[Any], columns: Sequence[Any], **limits: float
) -> Any:
    image = panel.imshow(values, cmap="Blues", **limits)
    is_short = all(len(str(each)) <= 2 for each in columns)
    label(panel.xaxis, columns, fontsize=9, rotation=0 if is_short else 90)
    label(panel.yaxis, rows, fontsize=9)
    return image


def _readable(model: Any, tokens: list[str]) -> list[str]:
    mark = model.tokenizer.spelling.word_start
    return [token.removeprefix(mark).removesuffix("</w>") or token for token in tokens]


def _chosen(given: Any, count: int, name: str) -> list[int]:
    chosen = list(range(count)) if given is None else np.ravel(given).tolist()
    if not chosen or not all(at in range(-count, count) for at in chosen):
        raise ValueError(f"`{name}` must be from 0 to {count - 1}, not {given!r}.")
    return [at % count for at in chosen]


def _check_task(model: Any, task: str) -> None:
    if getattr(model, "task", None) != task:
        raise TypeError(f'This picture needs a model that was loaded with task="{task}".')


def _checked(labels: Sequence[Any], kind: str) -> list[Any]:
    if not 0 < len(labels) <= _MOST_LABELS:
        raise ValueError(f"A picture holds from 1 to {_MOST_LABELS} {kind}, not {len(labels):,}.")
    return list(labels)
