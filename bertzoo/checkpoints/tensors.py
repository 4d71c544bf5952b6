"""A checkpoint's tensors, loaded lazily."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import ml_dtypes  # noqa: F401  (adds bfloat16 to NumPy)
import numpy as np
import safetensors

from bertzoo.backends.pickles import read_torch_file
from bertzoo.checkpoints.families import Family
from bertzoo.checkpoints.files import Files

Tensors = dict[str, Callable[[], np.ndarray]]

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_OLD_SUFFIXES = {"gamma": "weight", "beta": "bias"}


def table_names(stored: Tensors, family: Family, origin: str) -> Tensors:
    """The tensors by their names in the family's tables, whichever naming the file uses."""
    tensors: Tensors = {}
    for stored_name, read in stored.items():
        name = stored_name.removeprefix(family.prefix)
        name = re.sub(r"(gamma|beta)$", lambda old: _OLD_SUFFIXES[old[0]], name)
        if name in tensors:
            raise ValueError(f"{origin} holds the weight {name} twice.")
        if not re.fullmatch(family.buffers, name):
            tensors[name] = read
    for usual, special in family.in_classifier.items():  # replaces any unused pooler
        for kind in ("weight", "bias"):
            if f"{special}.{kind}" in tensors:
                tensors[f"{usual}.{kind}"] = tensors.pop(f"{special}.{kind}")
    if not family.classifier_has_bias and (kernel := tensors.get("classifier.weight")):
        tensors.setdefault("classifier.bias", lambda: np.zeros(len(kernel()), np.float32))
    for copy, original in family.tied.items():
        # A file may store either. For tied biases transformers uses the copy; ALBERT's two differ.
        if copy in tensors and (original not in tensors or copy.endswith(".bias")):
            tensors[original] = tensors[copy]
    return tensors


def open_tensors(files: Files, names: tuple[str, str] = _WEIGHT_FILES) -> Tensors:
    """The tensors by the names that they are stored under."""
    paths = _weight_files(files, names)
    return {name: read for path in paths for name, read in _open(path).items()}


def _weight_files(files: Files, names: tuple[str, str]) -> list[Path]:
    for name in names:
        if path := files.get(name):
            return [path]
        if index := files.json(f"{name}.index.json"):
            shards = {shard: files.get(shard) for shard in set(index["weight_map"].values())}
            if missing := sorted(shard for shard, path in shards.items() if not path):
                raise FileNotFoundError(f"{files.name} lacks {', '.join(missing)}.")
            return [path for path in shards.values() if path]
    raise FileNotFoundError(f"{files.name} has no {' or '.join(names)}.")


def _open(path: Path) -> Tensors:
    if path.suffix == ".bin":
        return {name: tensor.view for name, tensor in read_torch_file(path).items()}
    try:
        file = safetensors.safe_open(
            path, framework="numpy", backend="pread"
        )  # a memory map would double the resident memory
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or cut off: {error}") from None
    return {name: functools.partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118
