"""Measuring search as trec_eval does, and mining hard negatives to improve it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bertzoo.data.search_sets import SearchSet
from bertzoo.text.groups import as_groups
from bertzoo.text.inputs import as_list, as_strings, check_count
from bertzoo.text.nearest import score_matrix, unit_rows

RERANKED = 50  # how many of a query's first hits a reranker reads
_DEPTH = 100
# A text that scores within this share of the positive's score may well be a positive too.
_MARGIN = 0.05
_NEAR_DUPLICATE = 0.9  # a cosine with one of the positives


def evaluate_search(
    self: Any, queries: Any, corpus: Any, relevant: Any, reranker: Any = None
) -> dict[str, float]:
    """nDCG@10, MRR@10, recall@10 and recall@100 of `search`, as means over the queries.

    For each query, `relevant` has a set of corpus positions, or a dict of their grades. A query
    without any judgement is left out. A `reranker` puts each query's first 50 hits in a new order.
    """
    queries, corpus = as_list(queries, "queries"), as_list(corpus, "corpus")
    grades = [_grades(each, len(corpus)) for each in as_list(relevant, "relevant")]
    if len(grades) != len(queries):
        raise ValueError(f"There are {len(queries)} queries, but `relevant` has {len(grades)}.")
    if not any(grade > 0 for each in grades for grade in each.values()):
        raise ValueError("No query has a relevant document, so there is nothing to measure.")
    if reranker is not None and not hasattr(reranker, "rank"):
        raise TypeError(f"`reranker` must be a reranker from presets.load, not {reranker!r:.60}.")
    scores = []
    for query, hits, own in zip(queries, self.search(queries, corpus, _DEPTH), grades, strict=True):
        if own:
            ranking = [hit.index for hit in hits]
            if reranker is not None:
                order = reranker.rank(query, [corpus[at] for at in ranking[:RERANKED]])
                ranking[:RERANKED] = [ranking[hit.index] for hit in order]
            scores.append(ranking_scores(ranking, own))
    return {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}


def ranking_scores(ranking: Sequence[int], grades: Mapping[int, float]) -> dict[str, float]:
    """For one query. A document's gain is its grade, and it is relevant if that is over 0."""
    gains = np.array([max(grades.get(at, 0), 0) for at in ranking], float)
    ideal = np.sort([grade for grade in grades.values() if grade > 0])[::-1]
    ranks = np.flatnonzero(gains) + 1

    def dcg(gains: np.ndarray) -> float:
        return sum(gain / np.log2(rank + 1) for rank, gain in enumerate(gains[:10], 1))

    return {
        "ndcg@10": dcg(gains) / (dcg(ideal) or 1),
        "mrr@10": max(1 / ranks[ranks <= 10], default=0),
        **{f"recall@{depth}": np.sum(ranks <= depth) / (len(ideal) or 1) for depth in (10, 100)},
    }


def mine_negatives(self: Any, x: Any, corpus: Any = (), count: int = 1) -> list[tuple[str, ...]]:
    """Each (query, positive) of `x`, followed by up to `count` hard negatives.

    They are the texts of `x` and `corpus` that are nearest to the query. Left out are its known
    positives and likely ones: near duplicates of those, and whatever scores as high as this one.
    """
    check_count("count", count)
    x = as_groups(as_list(x, "x"), 2, 1024, "is a query, a positive and any negatives")
    documents = as_strings(as_list(corpus, "corpus"), "corpus")[0]
    queries, texts, relevant = SearchSet.of_examples(x, filter(str.strip, documents))
    unit = self.trained_for == "cosine" or None
    wanted = self.encode(queries, unit, self.role_prompt("query"))
    vectors = self.encode(texts, unit, self.role_prompt("document"))
    found: dict[tuple[str, str], list[str]] = {}
    for query, vector, hits, own in zip(
        queries, wanted, self.search(wanted, vectors, _DEPTH + count), relevant, strict=True
    ):
        positives, candidates = vectors[list(own)], vectors[[hit.index for hit in hits]]
        closeness = (unit_rows(candidates) @ unit_rows(positives).T).max(axis=1)
        others = [
            hit
            for hit, cosine in zip(hits, closeness, strict=True)
            if cosine < _NEAR_DUPLICATE and texts[hit.index] != query
        ]
        [scores] = score_matrix(vector[None], positives, self.trained_for)
        for at, ceiling in zip(own, scores - _MARGIN * abs(scores), strict=True):
            found[query, texts[at]] = [texts[hit.index] for hit in others if hit.score < ceiling]
    return [
        (*each, *[text for text in found[each[0], each[1]] if text not in each][:count])
        for each in x
    ]


def _grades(judged: Any, size: int) -> Mapping[int, float]:
    if isinstance(judged, str) or not hasattr(judged, "__iter__"):
        raise TypeError(f"Each of `relevant` must be a set or a dict, not {judged!r:.60}.")
    grades = judged if isinstance(judged, Mapping) else dict.fromkeys(judged, 1)
    for at in grades:
        if not isinstance(at, int | np.integer) or not 0 <= at < size:
            raise ValueError(f"`relevant` has {at!r}, which is no position in {size:,} documents.")
    return grades
