"""A look inside any model: its hidden states and its attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.inference.runner import check_finite
from bertzoo.text.inputs import as_texts, like_input


def features(self: Any, text: Any, layers: Sequence[int] = (-1,)) -> Any:
    """Each token's hidden vectors, as (layer, token, hidden). Layer 0 is the embeddings."""
    config, layers = self.backbone.config, tuple(np.ravel(layers).tolist())
    if not layers or not all(-config.num_layers - 1 <= at <= config.num_layers for at in layers):
        raise ValueError(f"`layers` must be from 0 to {config.num_layers}, not {layers}.")
    texts, single = as_texts(text)
    sequences = self.sequences(texts)
    shape = (len(layers), config.hidden_size)
    vectors = self.runner.per_token(
        hidden_states, sequences, *shape, of=self.backbone, layers=layers
    )
    return like_input([each.swapaxes(0, 1) for each in sequences.split(vectors)], single)


def attention(self: Any, text: Any) -> Any:
    """How much each token attends to each, as (layer, head, query, key)."""
    if not self.backbone.attention_shape[0]:
        raise ValueError(f"This {self.backbone.config.family} model has no attention.")
    texts, single = as_texts(text)
    sequences = self.sequences(texts)
    results: list[Any] = [None] * len(sequences)
    # The maps of a whole batch would take gigabytes.
    for placement, maps in self.runner.batches(_maps, sequences, budget=512, of=self.backbone):
        check_finite(maps)
        for member, start in zip(placement.members, placement.starts, strict=True):
            row, column = divmod(start, placement.shape.width)
            own = slice(column, column + sequences.lengths[member])
            results[member] = maps[row, :, :, own, own].copy()
    return like_input(results, single)


def hidden_states(inputs: dict[str, Tensor], of: BackboneModel, layers: tuple[int, ...]) -> Tensor:
    states = of(inputs, hidden_states=True)["hidden_states"]
    return ops.stack([ops.cast(states[index], "float32") for index in layers], axis=2)


def _maps(inputs: dict[str, Tensor], of: BackboneModel) -> Tensor:
    return ops.cast(ops.stack(of(inputs, attention_maps=True)["attention_maps"], axis=1), "float32")
