"""What went wrong: each label's figures, and the mistakes."""

import html
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from bertzoo.text.tables import aligned, one_line
from bertzoo.training.labels import Label
from bertzoo.training.scores import f1

_MISTAKES_SHOWN = 20
_CHARACTERS_SHOWN = 120


class LabelScores(NamedTuple):
    precision: float
    recall: float
    f1: float
    count: int  # type: ignore[assignment]  # in the data


class Outcome(NamedTuple):
    """An example's position and text (or its entity's), and the model's confidence in its answer.

    With several labels or entities, one that was missed has None as `predicted`, and one too many
    has None as `expected`.
    """

    index: int  # type: ignore[assignment]
    text: Any
    expected: Label | None
    predicted: Label | None
    score: float


class Report(NamedTuple):
    """Prints as two tables. The `errors` are all the mistakes, most confident first."""

    labels: dict[Label, LabelScores]
    errors: list[Outcome]

    @classmethod
    def of(cls, outcomes: list[Outcome], order: Iterable[Label] = ()) -> Report:
        actual = Counter[Any](each.expected for each in outcomes)
        predicted = Counter[Any](each.predicted for each in outcomes)
        hits = Counter(each.expected for each in outcomes if each.expected == each.predicted)
        labels = {
            label: LabelScores(
                hits[label] / max(predicted[label], 1),
                hits[label] / max(actual[label], 1),
                float(f1(hits[label], predicted[label], actual[label])),
                actual[label],
            )
            for label in order or sorted({*actual, *predicted} - {None})
        }
        errors = [each for each in outcomes if each.expected != each.predicted]
        return cls(labels, sorted(errors, key=lambda each: -each.score))

    def __repr__(self) -> str:
        tables = ("\n".join([title, *aligned(rows)]) for title, rows in self._tables())
        return "\n\n".join(tables)

    def _repr_html_(self) -> str:
        # The classes keep a notebook from reading what lies between two $ as a formula.
        return "".join(
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{title}</caption>'
            + "".join(f"<tr><td>{'<td>'.join(map(html.escape, row))}" for row in rows)
            + "</table>"
            for title, rows in self._tables()
        )

    def _tables(self) -> list[tuple[str, list[list[str]]]]:
        labels = [("label", *LabelScores._fields), *((it, *self.labels[it]) for it in self.labels)]
        shown, columns = self.errors[:_MISTAKES_SHOWN], ("score", "expected", "predicted", "index")
        errors = [
            (*columns, "text"),
            *((*(getattr(each, name) for name in columns), each.text) for each in shown),
        ]
        title = f"Mistakes: {len(self.errors):,}" + f", the {len(shown)} most confident" * (
            len(shown) < len(self.errors)
        )
        tables: Any = [("By label", labels), (title, errors * bool(shown))]
        return [(title, [list(map(_cell, row)) for row in rows]) for title, rows in tables]


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return " | ".join(map(_cell, value))
    text = f"{value:.3f}" if isinstance(value, float) else "-" if value is None else str(value)
    return one_line(text[:_CHARACTERS_SHOWN]) + "…" * (len(text) > _CHARACTERS_SHOWN)
