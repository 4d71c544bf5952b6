"""The many forms of `x`, `y` and `sample_weight` that Keras takes, brought to one."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from bertzoo.data.holdout import choose_held_out
from bertzoo.text.inputs import as_list, is_instance, one_or_many
from bertzoo.training import format_1

_INFINITE_CARDINALITY = -1  # tf.data's


class Rows(NamedTuple):
    """Examples as the user gave them. `x` is a list, or a dict of padded arrays."""

    x: Any
    y: list[Any]  # empty if not given
    weights: np.ndarray
    batch_size: int | None = None  # that of the dataset they came from
    for_format_1: bool = False  # whether they are for a run that was stored in that format

    def take(self, positions: Iterable[int]) -> Rows:
        chosen = list(positions)
        if isinstance(self.x, dict):
            x: Any = {name: array[chosen] for name, array in self.x.items()}
        else:
            x = [self.x[at] for at in chosen]
        return self._replace(
            x=x, y=self.y and [self.y[at] for at in chosen], weights=self.weights[chosen]
        )


def read_rows(x: Any, y: Any = None, weights: Any = None, most_batches: int | None = None) -> Rows:
    """Check that the parts match. A dataset is read once, up to `most_batches`."""
    if _is_dataset(x):
        if y is not None or weights is not None:
            raise ValueError(
                "A dataset must yield its own targets and weights, as (x, y, weights)."
            )
        return _read_dataset(x, most_batches)
    if isinstance(x, tuple) and y is not None and len(x) == len(y) > 1:
        raise TypeError("A tuple is one example. To pass many, use list(x).")
    if isinstance(x, Mapping):
        if "token_ids" not in x:
            raise TypeError(f"A dict must hold padded arrays with token_ids, not {list(x)}.")
        x = {name: _to_numpy(array) for name, array in x.items()}
        count = len(x["token_ids"])
    else:
        x, _ = one_or_many(_decoded(x), "x")
        count = len(x)
    y = None if y is None else as_list(_decoded(y), "y")
    weights = np.ones(count) if weights is None else np.array(as_list(weights, "sample_weight"))
    for name, column in (("y", y), ("sample_weight", weights)):
        if column is not None and len(column) != count:
            raise ValueError(f"x has {count} examples, but {name} has {len(column)}.")
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must hold one finite number, 0 or more, for each example.")
    return Rows(x, y or [], weights.astype(np.float32))


def first_steps(rows: Rows, steps: int | None, batch_size: int) -> Rows:
    """The examples that Keras's `steps` would reach. A dataset has been read only that far."""
    if rows.batch_size:
        return rows
    first = rows.take(range(len(rows.weights))[: steps * batch_size]) if steps else rows
    return first._replace(batch_size=batch_size)


def read_validation_rows(given: Any, most_batches: int | None) -> Rows:
    parts = given if isinstance(given, tuple | list) else [given]
    if len(parts) > 3 or isinstance(parts[0], str):
        raise ValueError("validation_data must be (x, y), (x, y, sample_weight) or a dataset.")
    return read_rows(*parts, most_batches=most_batches)  # type: ignore[misc]


def hold_out(rows: Rows, kind: str, share: float, seed: int) -> tuple[Rows, Rows]:
    """Training and validation rows for `validation_split`."""
    count, held = len(rows.weights), set[int]()
    if not 0 < (kept := int(count * (1 - share))) < count:
        raise ValueError(f"validation_split={share} leaves {kept} of {count} examples to train on.")
    if rows.for_format_1:
        held = format_1.held_out(count, share)
    x = rows.x["token_ids"].tolist() if isinstance(rows.x, dict) else rows.x
    while not held and share < 2:  # a share of a few examples may round to none
        held, share = choose_held_out(kind, x, rows.y, share, seed), 2 * share
    if not held:
        raise ValueError(
            "validation_split can hold nothing out: no label has two different texts. Leave it out."
        )
    return rows.take(at for at in range(count) if at not in held), rows.take(sorted(held))


def _is_dataset(x: Any) -> bool:
    is_torch_s = is_instance(x, "torch.utils.data", "DataLoader")
    return (
        isinstance(x, keras.utils.PyDataset)
        or is_torch_s
        or is_instance(x, "tensorflow", "data.Dataset")
    )


def _read_dataset(dataset: Any, most_batches: int | None) -> Rows:
    if most_batches is None and _is_endless(dataset):
        raise ValueError("This dataset never ends. Say how much to read: steps_per_epoch or steps.")
    collated = not isinstance(dataset, keras.utils.PyDataset)
    batches = itertools.islice(dataset, most_batches)
    parts = [read_rows(*_unpack(batch, collated)) for batch in batches]
    if not parts:
        return read_rows([], [])
    if isinstance(parts[0].x, dict):
        arrays = [{"padding_mask": np.ones_like(part.x["token_ids"])} | part.x for part in parts]
        axis = arrays[0]["token_ids"].ndim - 1
        x: Any = {name: _stack([each[name] for each in arrays], axis) for name in arrays[0]}
    else:
        x = [example for part in parts for example in part.x]
    y = [target for part in parts for target in part.y]
    weights = np.concatenate([part.weights for part in parts])
    return Rows(x, y, weights, batch_size=len(parts[0].weights))


def _is_endless(dataset: Any) -> bool:
    if hasattr(dataset, "cardinality"):
        return int(dataset.cardinality()) == _INFINITE_CARDINALITY
    return isinstance(dataset, keras.utils.PyDataset) and dataset.num_batches is None


def _unpack(batch: Any, collated: bool) -> list[Any]:
    """[x, y, weights], or the first one or two of them, from one batch.

    tf.data and a DataLoader collate: they turn a batch of pairs into a pair of columns.
    """
    parts_type = (tuple, list) if collated else tuple
    is_split = isinstance(batch, parts_type) and not isinstance(batch[0], str)
    x, *rest = batch if is_split else [batch]
    if isinstance(x, str | bytes) or getattr(x, "ndim", 1) == 0:
        raise ValueError("This dataset yields single examples. Batch it first.")
    if isinstance(x, parts_type):
        x = list(x) if isinstance(x[0], str) else list(zip(*map(_decoded, x), strict=True))
    return [x, *rest]


def _decoded(values: Any) -> Any:
    """Tensors as arrays, with TensorFlow's bytes as text."""
    if not hasattr(values, "numpy"):
        return values
    array = _to_numpy(values)
    return np.vectorize(bytes.decode, [object])(array) if array.dtype == object else array


def _to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.cpu() if hasattr(array, "detach") else array)


def _stack(batches: list[np.ndarray], axis: int) -> np.ndarray:
    """Join padded batches, which may differ in their length, along `axis`."""
    if len({batch.shape[1:axis] for batch in batches}) > 1:
        raise ValueError("Every batch of padded arrays must have the same number of options.")
    width = max(batch.shape[axis] for batch in batches)
    return np.concatenate(
        [
            np.pad(each, [(0, (width - size) * (at == axis)) for at, size in enumerate(each.shape)])
            for each in batches
        ]
    )
