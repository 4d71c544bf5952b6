"""Moving weights between a model and a checkpoint's tensors, by the family's name table."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from bertzoo.checkpoints.families.family import GENERATOR, Family
from bertzoo.checkpoints.tensors import Tensors
from bertzoo.notices import warn
from bertzoo.tasks import Task

_SUFFIXES = {"kernel": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}
_IN_BACKBONE = ("embeddings.", "encoder.", "transformer.", "h.", "layers.")


class Link(NamedTuple):
    """One of our weights, and the stored tensors that it is made of."""

    part: str  # "encoder", "pooler" or the name of a head
    weight: keras.Variable
    names: list[str]
    transposed: bool
    adapter: Any = None  # LoRA's, on a kernel


def export_weights(model: Task, family: Family) -> Tensors:
    def read(link: Link, index: int) -> np.ndarray:
        value = keras.ops.convert_to_numpy(link.weight.value)
        value = value if link.adapter is None else value + link.adapter.change()
        parts = np.split(value.T if link.transposed else value, len(link.names))
        return np.ascontiguousarray(parts[index])

    return {
        name: functools.partial(read, link, index)
        for link in links_of(model, family)
        for index, name in enumerate(link.names)
    }


def fill_weights(model: Task, family: Family, tensors: Tensors, origin: str) -> None:
    """Fill each weight once, or name it. Only a whole head or pooler may be absent."""
    links = list(links_of(model, family))
    present = {link.part for link in links if any(name in tensors for name in link.names)}
    present -= {"masked_token_head"} - family.heads_among(tensors)
    reads_pooler = model.uses_pooler(model.options, model.backbone.config)
    if present & {"classifier", "span_head", "next_sentence_head"} and reads_pooler:
        present.add("pooler")  # these heads were trained on its output
    if "masked_token_head" in present and hasattr(model, "generator"):
        present.add("generator")  # likewise
    for link in links:
        if link.part == "encoder" or link.part in present:
            link.weight.assign(_joined(link, tensors, origin))
    if "masked_token_head" in present or model.task == "generation":
        for copy, original in family.tied.items():
            if copy in tensors and not np.array_equal(tensors[copy](), tensors[original]()):
                raise ValueError(f"{copy} of {origin} differs from {original}; ours are tied.")
    used = {name for link in links for name in link.names} | set(family.tied)
    optional = (*family.heads.values(), *family.pooler, GENERATOR)
    if unused := [name for name in tensors if name not in used and not name.startswith(optional)]:
        if any(name.startswith(_IN_BACKBONE) for name in unused):
            raise ValueError(f"{origin} holds {unused[0]}, which its config has no place for.")
        warn(f"These weights of {origin} are unknown and were left out: {', '.join(unused)}.")


def _joined(link: Link, tensors: Tensors, origin: str) -> np.ndarray:
    rows, *rest = link.weight.shape[::-1] if link.transposed else link.weight.shape
    expected, parts = (rows // len(link.names), *rest), []
    for name in link.names:
        if name not in tensors:
            raise ValueError(f"{origin} lacks the weight {name}.")
        parts.append(tensors[name]().astype(np.float32, copy=False))
        if parts[-1].shape != expected:
            raise ValueError(
                f"{name} of {origin} has the shape {parts[-1].shape}; its config says {expected}."
            )
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return joined.T if link.transposed else joined


def links_of(model: Task, family: Family) -> Iterator[Link]:
    for path, found, names in _walk(model.backbone, family.backbone):
        part = "pooler" if path.startswith("pooler") else "encoder"
        yield from _weights_of(found, part, names, family.kernels_out_first)
    for path, found, names in _walk(model, family.heads):
        yield from _weights_of(found, path.partition(".")[0], names)
    for path, found, names in _walk(getattr(model, "generator", None), family.backbone):
        if not path.startswith("embeddings."):  # those are the backbone's
            yield from _weights_of(found, "generator", [GENERATOR + name for name in names])
    for index, layer in enumerate(getattr(model, "dense_layers", [])):
        yield from _weights_of(layer, layer.name, [f"dense.{index}"])


def _walk(owner: Any, table: Mapping[str, Any]) -> Iterator[tuple[str, Any, list[str]]]:
    """Each layer or weight of a table that `owner` has: its path, itself, and their names."""
    for path, theirs in table.items():
        for index in range(len(getattr(owner, "blocks", [])) if "{}" in path else 1):
            found = functools.reduce(_child, path.format(index).split("."), owner)
            if found is not None:
                yield path, found, [name.format(index) for name in np.ravel(theirs).tolist()]


def _weights_of(found: Any, part: str, names: list[str], out_first: bool = True) -> list[Link]:
    if not isinstance(found, keras.Layer):
        return [Link(part, found, names, transposed=False)]
    return [
        Link(
            part,
            weight,
            [f"{name}.{_SUFFIXES[weight.name]}" for name in names],
            transposed=out_first and weight.name == "kernel",
            adapter=getattr(found, "adapter", None) if weight.name == "kernel" else None,
        )
        for weight in found.weights
        if weight.name in _SUFFIXES
    ]


def _child(parent: Any, name: str) -> Any:
    return parent[int(name)] if parent and name.isdigit() else getattr(parent, name, None)
