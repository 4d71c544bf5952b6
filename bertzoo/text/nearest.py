"""Exact nearest-neighbour search over a corpus that is streamed in chunks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
_SCORES_AT_ONCE = 4_000_000


class Hit(NamedTuple):
    index: int  # type: ignore[assignment]
    score: float


class PassageVectors(NamedTuple):
    """A chunk of a corpus in which a text may have several vectors. Its best one counts."""

    vectors: np.ndarray
    counts: np.ndarray


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """L2-normalise each row. A row of zeros stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return vectors / np.maximum(lengths, 1e-12)


def ranked(scores: np.ndarray) -> list[Hit]:
    """Best first, then earliest first."""
    order = np.argsort(-scores, kind="stable")
    return list(map(Hit, order.tolist(), scores[order].tolist(), strict=True))


def score_matrix(rows: np.ndarray, columns: np.ndarray, similarity: str) -> np.ndarray:
    """Pairwise similarities. Distances are negated. Cosine expects unit vectors."""
    if similarity == "manhattan":
        distances = [np.abs(columns - row).sum(axis=1) for row in rows]
        return -np.array(distances, np.float32).reshape(len(rows), len(columns))
    if similarity == "euclidean":
        a, b = rows.astype(np.float64), columns.astype(np.float64)  # avoids cancellation error
        squares = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
        return -np.sqrt(np.maximum(squares, 0)).astype(np.float32)
    return rows @ columns.T


def nearest(
    queries: np.ndarray,
    chunks: Iterable[np.ndarray | PassageVectors],
    top_k: int,
    similarity: str = "dot",
) -> tuple[np.ndarray, np.ndarray]:
    """Indices and scores, each (queries, at most top_k): best first, then earliest first."""
    indices, scores = np.zeros((len(queries), 0), int), np.zeros((len(queries), 0), np.float32)
    seen = 0
    for chunk in chunks:
        vectors, counts = chunk if isinstance(chunk, tuple) else (chunk, np.ones(len(chunk), int))
        size, merged = max(1, _SCORES_AT_ONCE // max(1, len(vectors))), []
        for at in (slice(start, start + size) for start in range(0, len(queries), size)):
            new = score_matrix(queries[at], vectors, similarity)
            if len(counts) < len(vectors):
                new = np.maximum.reduceat(new, np.cumsum(counts) - counts, axis=1)
            merged.append(_merge(indices[at], scores[at], new, seen, top_k))
        if merged:
            indices, scores = map(np.concatenate, zip(*merged, strict=True))
        seen += len(counts)
    return indices, scores


def _merge(
    indices: np.ndarray, scores: np.ndarray, new: np.ndarray, first_index: int, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Once each query has `top_k` hits, few new scores beat its worst. Only those are sorted."""
    queries, known = scores.shape
    contends = new > scores[:, -1:] if known == top_k else np.ones(new.shape, bool)
    if new.shape[1] > top_k and np.count_nonzero(contends) > 4 * top_k * queries:
        contends &= new >= np.partition(new, -top_k, axis=1)[:, [-top_k]]
    new_rows, columns = np.divmod(np.flatnonzero(contends), new.shape[1])
    rows = np.concatenate([np.arange(queries).repeat(known), new_rows])
    indices = np.concatenate([indices.ravel(), first_index + columns])
    scores = np.concatenate([scores.ravel(), new[new_rows, columns]])
    order = np.lexsort((indices, -scores, rows))
    row_starts = np.searchsorted(rows[order], np.arange(queries))
    kept = order[row_starts[:, None] + np.arange(min(top_k, known + new.shape[1]))]
    return indices[kept], scores[kept]
