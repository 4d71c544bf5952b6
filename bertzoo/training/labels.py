"""The user's own label values, and the indices that the model works with."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bertzoo.layers import Classifier
from bertzoo.text.inputs import as_list, is_missing, y_at

Label = str | int


def checked_labels(values: Iterable[Any]) -> list[Label]:
    labels = [_as_label(value, "`labels`") for value in as_list(values, "labels")]
    if len(set(labels)) < len(labels):
        raise ValueError(f"`labels` lists a value twice: {_listed(labels)}.")
    if not labels:
        raise ValueError("There are no labels.")
    return labels


def label_words(label: Label) -> str:
    """A label as a text for a model to read."""
    return str(label).replace("_", " ")


class Labels:
    """The label of each output of `head`. If none are given, the first `fit` infers them."""

    def __init__(self, head: Classifier, width: int, values: Iterable[Any] | None) -> None:
        self.head, self.width = head, width
        self.values: list[Label] = []
        if values is not None:
            self.fix(values)

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        return _listed(self.values)

    def require_known(self) -> None:
        if not self.head.built:
            raise ValueError("The labels are not known yet. Load the model with `labels=`.")

    def infer(self, rows: Iterable[Iterable[Any]]) -> None:
        """Unless they are fixed, take the sorted values that occur. A row holds one example's."""
        if not self.head.built:
            found = {_as_label(value, y_at(at)) for at, row in enumerate(rows) for value in row}
            if len({isinstance(value, str) for value in found}) > 1:
                raise ValueError(f"y mixes strings and numbers: {sorted(found, key=str)[:10]}.")
            self._set(sorted(found))

    def fix(self, values: Iterable[Any]) -> None:
        """Take these, and build the head for them."""
        self._set(values)
        if not self.head.built:
            self.head.units = len(self)
            self.head.build((None, self.width))

    def indices(self, rows: Iterable[Iterable[Any]]) -> np.ndarray:
        """The index of each label of each example, end to end."""
        found = (self._index(value, y_at(at)) for at, row in enumerate(rows) for value in row)
        return np.fromiter(found, np.int32)

    def targets(self, rows: Iterable[Any], class_weight: Any) -> tuple[np.ndarray, np.ndarray]:
        """`indices`, and the weight of each."""
        indices = self.indices(rows)
        return indices, self.weights(class_weight, np.bincount(indices, minlength=len(self)))[
            indices
        ]

    def find(self, value: Any) -> int:
        """A label's index, or -1."""
        return self._indices.get(value, -1)

    def weights(self, class_weight: Mapping[Any, float] | str | None, counts: np.ndarray) -> Any:
        """One weight a label. "balanced" gives each label the same share of the loss."""
        if class_weight == "balanced":
            return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
        if not isinstance(class_weight, Mapping | None):
            raise TypeError('class_weight must be a dict from label to weight, or "balanced".')
        weights = np.ones(len(self))
        for label, weight in (class_weight or {}).items():
            if not 0 <= weight < np.inf:
                raise ValueError(f"class_weight for {label!r} must be 0 or more, not {weight}.")
            weights[self._index(label, "class_weight")] = weight
        return weights

    def _set(self, values: Iterable[Any]) -> None:
        self.values = checked_labels(values)
        self._indices = {value: index for index, value in enumerate(self.values)}

    def _index(self, value: Any, where: str) -> int:
        label = _as_label(value, where)
        if label not in self._indices:
            raise ValueError(
                f"{where} has the label {label!r}, which is not one of the model's: {self}. "
                "For other labels, load the model with `labels=`."
            )
        return self._indices[label]


def _listed(labels: list[Label]) -> str:
    return ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")


def _as_label(value: Any, where: str) -> Label:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int):
        return value
    if is_missing(value):
        raise ValueError(f"{where} is missing ({value}). Drop or fill it.")
    if isinstance(value, float) and value.is_integer():  # as pandas and spreadsheets hold them
        return int(value)
    hint = "For scores, use the regression task." if isinstance(value, float) else ""
    raise TypeError(f"{where} has {value!r}, but a label is a string or an integer. {hint}".strip())
