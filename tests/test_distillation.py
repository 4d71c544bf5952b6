"""Soft labels, and students that learn a teacher's answers."""

import json

import numpy as np
import pytest

import bertzoo
from bertzoo import presets

import tiny
from tiny import assert_close

TEXTS = list(dict.fromkeys(tiny.texts(60, 5)))
QUICK = {"epochs": 40, "learning_rate": 1e-2, "verbose": 0, "seed": 0}
ONCE = pytest.mark.once


@pytest.fixture
def teacher(checkpoint):
    def load(architecture, task=None, **settings):
        return presets.load(checkpoint(architecture, num_hidden_layers=3, **settings), task)

    return load


def test_fit_learns_soft_labels(fresh):
    model, soft = fresh("classification", labels=["x", "y"]), [[0.7, 0.3], [0.1, 0.9]]
    model.fit(TEXTS[:2], np.array(soft), **QUICK | {"epochs": 100})
    assert_close(model.predict(TEXTS[:2]), soft, 0.02)
    assert model.evaluate(TEXTS[:2], np.array(soft), return_dict=True)["accuracy"] == 1
    with pytest.raises(ValueError, match="add up to 1"):
        model.fit(TEXTS[:2], np.array([[0.7, 0.7], [0.1, 0.9]]), verbose=0)


@ONCE
def test_a_new_head_starts_at_soft_labels_though_one_label_never_wins(checkpoint):
    model = presets.load(checkpoint(), "classification", labels=["bad", "mid", "good"])
    soft = np.array([[0.1, 0.3, 0.6], [0.6, 0.3, 0.1]] * 2)
    model.fit(TEXTS[:4], soft, epochs=1, learning_rate=1e-6, verbose=0)
    found = model.predict(TEXTS[:4])
    assert found.argmax(axis=1).tolist() == [2, 0, 2, 0]
    assert found[:, 1].mean() == pytest.approx(0.3, abs=0.05)


def test_a_student_gives_a_classifier_s_probabilities(teacher, tmp_path):
    large = teacher("BertForSequenceClassification", num_labels=3)
    large.classifier.kernel.assign(10 * large.classifier.kernel.value)
    before, small = large.predict(TEXTS), bertzoo.distill(large, TEXTS, **QUICK)
    assert (small.labels, small.backbone.config.num_layers) == (large.labels, 1)
    assert abs(small.predict(TEXTS) - before).mean() < 0.5 * before.std(axis=0).mean()
    assert_close(large.predict(TEXTS), before, 0)
    presets.save(small, tmp_path)
    assert_close(presets.load(tmp_path).predict(TEXTS), small.predict(TEXTS))


@ONCE
def test_a_student_of_another_family_gives_the_scores(teacher, checkpoint):
    large = teacher("BertForSequenceClassification", num_labels=1)
    small = bertzoo.distill(large, TEXTS, checkpoint("RobertaForMaskedLM"), **QUICK)
    assert small.backbone.config.family == "roberta"
    assert np.corrcoef(small.score(TEXTS), large.score(TEXTS))[0, 1] > 0.9


@ONCE
@pytest.mark.parametrize("labels", [["O", "B-X", "I-X"], ["NOUN", "VERB", "DET"]])
def test_a_student_gives_the_tags(labels, checkpoint):
    folder = checkpoint("BertForTokenClassification", num_hidden_layers=3, num_labels=3)
    large = presets.load(folder, labels=labels)
    small = bertzoo.distill(large, TEXTS, **QUICK)
    pairs = zip(small.tag(TEXTS), large.tag(TEXTS), strict=True)
    same = [[it[:4] for it in a] == [it[:4] for it in b] for a, b in pairs if b]
    assert np.mean(same) > 0.8


def test_a_student_s_vectors_are_searched_against_the_teacher_s(teacher, checkpoint, tmp_path):
    large, narrow = teacher("BertModel", "embedding"), checkpoint("BertModel", hidden_size=24)
    presets.save(bertzoo.distill(large, TEXTS, narrow, **QUICK | {"epochs": 80}), tmp_path)
    hits = presets.load(tmp_path).search(TEXTS, large.encode(TEXTS), top_k=1)
    assert np.mean([each[0].index == at for at, each in enumerate(hits)]) > 0.8


@ONCE
def test_what_cannot_teach_is_refused(pretrained, classifier, fresh):
    for model, texts, message in (
        (pretrained, TEXTS, "not for pretraining"),
        (fresh("regression"), TEXTS, "no trained"),
        (classifier(), "corpus.txt", "a list of texts"),
        (classifier(), TEXTS, "small already"),
    ):
        with pytest.raises(ValueError, match=message):
            bertzoo.distill(model, texts)


@ONCE
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("BertForSequenceClassification", {"num_labels": 3}),
        ("BertForSequenceClassification", {"num_labels": 1}),
        ("BertForTokenClassification", {"num_labels": 3}),
        ("BertModel", {}),
    ],
)
def test_the_command_reports_on_texts_that_it_held_out(
    architecture, settings, teacher, run, tmp_path
):
    task = "embedding" if architecture == "BertModel" else None
    presets.save(teacher(architecture, task, **settings), tmp_path / "large")
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS * 2))
    command = ("distill", "texts.txt", "--model", "large", "--epochs", 1, "--json", "--output")
    out, err = run(*command, "small")
    figures = json.loads(out)
    assert figures["held_out"] == round(len(TEXTS) / 10)
    assert f" {len(TEXTS) - round(len(TEXTS) / 10)} examples" in err
    assert figures["speed_up"] > 0
    assert -1 <= next(iter(figures.values())) <= 1
    assert presets.load(tmp_path / "small").backbone.config.num_layers == 1
    assert next(iter(figures.items())) in json.loads(run(*command, "small")[0]).items()
    assert "Choose another --output" in run(*command, "large", fails=True)
