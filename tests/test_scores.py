import warnings

import numpy as np
import pytest

from bertzoo.text.entities import TagScheme
from bertzoo.training import scores

pytestmark = pytest.mark.once
seeds = pytest.mark.parametrize("seed", range(8))


@seeds
def test_class_scores_equal_scikit_learns(seed):
    from sklearn import metrics

    classes = 2 + seed % 3
    truth, guess = np.random.default_rng(seed).integers(classes, size=(2, 30))
    assert scores.class_scores(truth, guess, classes) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "f1": metrics.f1_score(truth, guess, average="binary" if classes == 2 else "macro"),
            "matthews": metrics.matthews_corrcoef(truth, guess),
        }
    )
    truth, guess = np.random.default_rng(seed).random((2, 30, 3)) < 0.3
    assert scores.multi_label_scores(truth, guess) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "f1": metrics.f1_score(truth, guess, average="micro"),
            "macro_f1": metrics.f1_score(truth, guess, average="macro"),
        }
    )


@seeds
def test_correlations_equal_scipys_with_ties(seed):
    from scipy import stats

    truth, guess = np.random.default_rng(seed).integers(6, size=(2, 30)) / 2
    expected = {
        "pearson": stats.pearsonr(truth, guess)[0],
        "spearman": stats.spearmanr(truth, guess)[0],
    }
    assert scores.correlations(truth, guess) == pytest.approx(expected)


@seeds
def test_entity_scores_equal_seqevals(seed):
    metrics = pytest.importorskip("seqeval.metrics")
    tags = ["O", "B-A", "I-A", "B-B", "I-B", *(["E-A", "S-A"] if seed % 2 else [])]
    truth, guess = np.random.default_rng(seed).choice(tags, (2, 40, 5)).tolist()
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "precision": metrics.precision_score(truth, guess),
            "recall": metrics.recall_score(truth, guess),
            "f1": metrics.f1_score(truth, guess),
        }
    assert scores.entity_scores(truth, guess) == pytest.approx(expected)


def test_tags_without_prefixes_join_their_runs():
    assert TagScheme(["PER", "LOC", "O"]).entities(["PER", "PER", "O", "LOC"]) == [
        ("PER", 0, 2),
        ("LOC", 3, 4),
    ]


def test_squad_scores_on_worked_examples():
    truth = [["The Eiffel Tower"], ["in 1889", "1889 or so"], [], [], ["Paris"]]
    guess = ["eiffel tower!", "built in 1889", "", "Paris", ""]
    assert scores.answer_scores(truth, guess) == pytest.approx(
        {"exact_match": 2 / 5, "f1": 2.8 / 5, "answerable_f1": 1.8 / 3, "unanswerable_f1": 1 / 2}
    )
