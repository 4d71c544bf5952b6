"""What a pair or triple of sentence vectors is trained on. Each takes (B, texts, width)."""

from collections import defaultdict

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.layers.pooling import unit_length
from bertzoo.training.objectives import IMPOSSIBLE, Objective


class Triplet(Objective):
    """The hinge loss on `triplet_gap`."""

    main_score = "accuracy"

    def __init__(self, margin: float) -> None:
        self.margin = margin

    def loss(self) -> keras.Loss:
        return lambda y, gaps: ops.relu(self.margin - gaps[:, 0])

    def metrics(self) -> list[keras.Metric]:
        return [keras.metrics.BinaryAccuracy(name="accuracy", threshold=1e-12)]


class SquaredDistance(Objective):
    """To a given vector. The mean of the squares would be too small beside Adam's epsilon."""

    def loss(self) -> keras.Loss:
        return lambda y, vectors: ops.sum((y - vectors) ** 2, axis=-1)

    def metrics(self) -> list[keras.Metric]:
        return [keras.metrics.CosineSimilarity(name="cosine")]


def nli_features(vectors: Tensor) -> Tensor:
    """(u, v, |u − v|), for a classifier."""
    u, v = vectors[:, 0], vectors[:, 1]
    return ops.concatenate([u, v, ops.abs(u - v)], axis=-1)


def cosine(vectors: Tensor) -> Tensor:
    """(B, 1), of the first text with the second."""
    units = unit_length(vectors)
    return ops.sum(units[:, 0] * units[:, 1], axis=-1, keepdims=True)


def triplet_gap(vectors: Tensor) -> Tensor:
    """(B, 1): how much farther from the anchor the negative is than the positive."""
    squares = ops.sum((vectors[:, 1:] - vectors[:, :1]) ** 2, axis=-1)
    distances = ops.sqrt(ops.maximum(squares, 1e-12))  # at 0 a root has no gradient
    return distances[:, 1:] - distances[:, :1]


def known_positives(text_ids: np.ndarray, most: int = 64) -> np.ndarray:
    """For each example, the ids of its anchor's positives in all the data, and then zeros."""
    by_anchor: dict[int, dict[int, None]] = defaultdict(dict)
    for anchor, positive in text_ids[:, :2].tolist():
        by_anchor[anchor][positive] = None
    width = min(most, max(map(len, by_anchor.values())))
    rows = {anchor: [*ids, *[0] * width][:width] for anchor, ids in by_anchor.items()}
    return np.array([rows[anchor] for anchor in text_ids[:, 0].tolist()], np.int32)


def candidate_logits(
    vectors: Tensor, text_ids: Tensor, scale: float, known: Tensor = None
) -> Tensor:
    """Each anchor's scaled cosine with its positive, then with every other text but the anchors.

    `text_ids` (B, texts) are equal for equal texts, and 0 for an absent one. A candidate is ruled
    out if it is the anchor itself, or is a positive of that anchor anywhere in the batch or
    among its `known` ids, (B, any).
    """
    units = unit_length(vectors)
    candidates = ops.reshape(units[:, 1:], (-1, vectors.shape[-1]))
    cosines = ops.matmul(units[:, 0], ops.transpose(candidates))

    anchors, positives = text_ids[:, :1], text_ids[:, 1:2]
    ids = ops.reshape(text_ids[:, 1:], (1, -1))
    same_anchor = ops.cast(ops.equal(anchors, ops.transpose(anchors)), "float32")
    is_positive = ops.matmul(same_anchor, ops.cast(ops.equal(positives, ids), "float32")) > 0
    if known is not None:
        is_positive |= ops.any(ops.equal(known[:, :, None], ids[None]), axis=1)
    ruled_out = is_positive | ops.equal(anchors, ids) | ops.equal(ids, 0)
    negatives = ops.where(ruled_out, IMPOSSIBLE, scale * cosines)
    return ops.concatenate([scale * cosine(vectors), negatives], axis=-1)
