"""What a head reads from the backbone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.layers.pooling import POOLINGS, pool, unit_length
from bertzoo.text.long_texts import Windowed
from bertzoo.text.sequences import Sequences


class Readout:
    """The last layer: one vector for each text if the model `pools`, or else one for each token."""

    group: int | None = None  # how many sequences an example makes, if several

    def __init__(self, model: Any) -> None:
        self.model, self.backbone = model, model.backbone

    def __call__(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        if len(inputs["token_ids"].shape) == 3:  # padded arrays of several texts an example
            return for_each_text(lambda texts: Readout.__call__(self, texts, training), inputs)
        # A frozen backbone has nothing to regularize, so it runs without dropout.
        return self.vectors(inputs, training and self.backbone.trainable)

    def vectors(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        if (pooling := self.model.pooling) in POOLINGS:  # as a sentence embedder was trained
            x = ops.cast(self.backbone.encode(inputs, training), "float32")
            return unit_length(pool(x, inputs, pooling))
        read = self.backbone.summarize if self.model.pools else self.backbone.token_vectors
        return read(inputs, training)

    # For a `Reader`

    def windows(self, x: Any, encode: Callable[[Any], Windowed]) -> Windowed:
        return encode(x)

    def logits(self, sequences: Sequences) -> np.ndarray:
        return self.model.runner.per_sequence(self.model, sequences, self.model.classifier.units)


def for_each_text(to_vectors: Callable[[Any], Tensor], inputs: dict[str, Tensor]) -> Tensor:
    """Apply a function of padded arrays (B, L) to arrays (B, texts, L)."""
    texts = ops.shape(inputs["token_ids"])[1]
    vectors = to_vectors(
        {name: ops.reshape(array, (-1, *ops.shape(array)[2:])) for name, array in inputs.items()}
    )
    return ops.reshape(vectors, (-1, texts, vectors.shape[-1]))
