"""The fine-tuning tasks other than plain classification."""

import unicodedata

import keras
import numpy as np
import pytest

from bertzoo import Siamese, presets

import tiny
from tiny import array, assert_close, assert_weights_equal_theirs

BY_HEART = {"epochs": 80, "learning_rate": 1e-2, "seed": 0, "verbose": 0}


def assert_one_step_equals_theirs(model, x, y, oracle, loss):
    import torch

    loss.backward()
    torch.optim.SGD(oracle.parameters(), lr=1.0).step()
    model.compile(keras.optimizers.SGD(1.0))
    before = model.evaluate(x, y, return_dict=True)["loss"]
    logged = model.fit(x, y, epochs=1, verbose=0).history["loss"][0]
    assert [before, logged] == pytest.approx([loss.item()] * 2, rel=1e-4)
    assert_weights_equal_theirs(model, oracle, 3e-5)


@pytest.fixture
def both(checkpoint):
    def load(architecture, labels=None, **settings):
        folder = checkpoint(architecture, num_hidden_layers=1, **settings)
        options = {"labels": labels} if labels else {}
        return presets.load(folder, **options), tiny.oracle(folder, architecture)

    return load


def test_regression_trains_as_in_transformers(both):
    import torch

    model, oracle = both("BertForSequenceClassification", num_labels=1)
    x, y = tiny.texts(5), [0.5, 1.0, -1.0, 0.0, 0.25]
    theirs = oracle(**tiny.their_inputs(model.tokenizer.pad(x)), labels=torch.tensor(y))
    assert_close(model.score(x), theirs.logits[:, 0])
    assert isinstance(model.score(x[0]), float)
    assert_one_step_equals_theirs(model, x, y, oracle, theirs.loss)


def test_regression_learns_targets_of_any_size(fresh):
    model, prices = fresh("regression"), [100_000, 350_000, 220_000]
    model.fit(["cat", "dog", "bird"], prices, **BY_HEART | {"learning_rate": 2e-3})
    assert model.score(["cat", "dog", "bird"]) == pytest.approx(prices, rel=0.1)


def test_multi_label_trains_as_in_transformers(both):
    import torch

    kind = "multi_label_classification"
    model, oracle = both(
        "BertForSequenceClassification", list("abc"), num_labels=3, problem_type=kind
    )
    x, y, hot = tiny.texts(3), [["a", "c"], [], ["b"]], [[1.0, 0, 1], [0, 0, 0], [0, 1, 0]]
    theirs = oracle(**tiny.their_inputs(model.tokenizer.pad(x)), labels=torch.tensor(hot))
    for found, row in zip(model.classify(x), array(theirs.logits), strict=True):
        assert [each.label for each in found] == [
            "abc"[at] for at in np.argsort(-row) if row[at] > 0
        ]
    assert model.evaluate(x, np.array(hot)) == model.evaluate(x, y)
    assert_one_step_equals_theirs(model, x, y, oracle, theirs.loss)


def test_tagging_trains_as_in_transformers(both):
    import torch

    model, oracle = both("BertForTokenClassification", ["N", "V"])
    x, y = [["cats", "sat"], ["Ann", "left", "Oslo"]], [["N", "V"], ["N", "V", "N"]]
    inputs = tiny.their_inputs(model.tokenizer.pad(list(map(" ".join, x))))
    labels = torch.tensor([[-100, 0, -100, 1, -100], [-100, 0, 1, 0, -100]])
    padded = model.tokenizer.pad(list(map(" ".join, x)))
    tags = [[{0: "N", 1: "V"}.get(tag, tag) for tag in row] for row in labels.tolist()]
    assert model.evaluate(padded, tags) == pytest.approx(model.evaluate(x, y))
    assert_one_step_equals_theirs(model, x, y, oracle, oracle(**inputs, labels=labels).loss)


def test_question_answering_trains_as_in_transformers(both):
    import torch

    model, oracle = both("BertForQuestionAnswering")
    x = [("who ?", "Ann left Oslo"), ("where ?", "a cat sat in the park"), ("who", "a dog")]
    y, tokens = [("Ann", 0), ("the park", 13), None], [(4, 4), (8, 9), (0, 0)]
    losses = [  # one at a time: transformers lets padding into the softmax
        oracle(
            **tiny.their_inputs(model.tokenizer.pad([pair])),
            start_positions=torch.tensor([start]),
            end_positions=torch.tensor([end]),
        ).loss
        for pair, (start, end) in zip(x, tokens, strict=True)
    ]
    assert_one_step_equals_theirs(model, x, y, oracle, sum(losses) / 3)


def test_multiple_choice_trains_as_in_transformers_with_unequal_options(both):
    import torch

    model, oracle = both("BertForMultipleChoice")
    x, y = [("a cat", ["sat", "flew on", "ran"]), ("Ann", ["left Oslo", "sat"])], [2, 0]
    losses = []
    for (context, options), index in zip(x, y, strict=True):
        inputs = tiny.their_inputs(model.tokenizer.pad([(context, each) for each in options]))
        theirs = oracle(
            **{name: each[None] for name, each in inputs.items()}, labels=torch.tensor([index])
        )
        best = theirs.logits[0].softmax(-1).max(-1)
        assert model.choose(context, options) == (
            best.indices,
            pytest.approx(best.values.item(), abs=1e-5),
        )
        losses.append(theirs.loss)
    assert model.predict(x)[1, 2] == 0
    assert_one_step_equals_theirs(model, x, y, oracle, sum(losses) / 2)


def test_tagging_returns_whole_entities_of_any_text(fresh):
    model = fresh("tagging", max_length=32)
    x = [
        ["Zbigniew", "Xiomara"],
        ["Ann", "\u200b", "left"],
        ["the", "U.S.", "cat"],
        ["the"] * 700 + ["Oslo"],
    ]
    y = [["B-PER", "B-PER"], ["B-PER", "I-PER", "O"], ["O", "B-PER", "O"], ["O"] * 700 + ["B-LOC"]]
    model.fit(x, y, class_weight="balanced", **BY_HEART)
    assert model.tag_words(x) == y
    assert model.tag_words(x[1]) == y[1]
    assert [each[:4] for each in model.tag("Zbigniew Xiomara")] == [
        ("PER", "Zbigniew", 0, 8),
        ("PER", "Xiomara", 9, 16),
    ]
    assert [each.text for each in model.tag("the  U.S. cat")] == ["U.S."]
    assert [each[:3] for each in model.tag("the " * 700 + "Oslo")] == [("LOC", "Oslo", 2800)]
    assert model.tag(["", " "]) == [[], []]
    scores = model.evaluate(x[3:], [["O"] * 701], return_dict=True)
    assert (scores["accuracy"], scores["f1"]) == (pytest.approx(700 / 701), 0)


def test_character_tags_end_an_entity_before_its_particle(fresh, tmp_path):
    model, text = fresh("tagging"), "😀 철수가 왔다"
    assert "##수가" in model.tokenizer(text).tokens
    y = [["O", "O", "B-PS", "I-PS", *"OOOO"], ["B-LC", "I-LC", "I-LC", "O", "O"]]
    model.fit([list(text), list("a b c")], y, **BY_HEART)
    presets.save(model, tmp_path)
    model = presets.load(tmp_path)
    assert [each[:4] for each in model.tag(text)] == [("PS", "철수", 2, 4)]
    assert [each[2:4] for each in model.tag(unicodedata.normalize("NFD", text))] == [(2, 7)]
    assert model.tag_words(list("a b c")) == y[1]


def test_answers_are_exact_distinct_and_found_in_any_window(fresh):
    model, long = fresh("question-answering", max_length=32), "the cat sat " * 30 + "in Oslo ."
    x = [("where ?", "학교는 부산에 있다"), ("where ?", long), ("who ?", "a dog ran")]
    y = [("부산", 4), ("Oslo", long.index("Oslo")), None]
    model.compile(metrics=["accuracy"])
    assert model.fit(x, y, **BY_HEART).history["accuracy"][-1] == pytest.approx(1)
    answers = model.answer(*map(list, zip(*x, strict=True)), top_k=4)
    assert [each[0][:3] for each in answers] == [("부산", 4, 6), ("Oslo", 363, 367), ("", 0, 0)]
    for each in answers:
        assert len({answer[1:3] for answer in each}) == 4
        assert sum(answer.score for answer in each) <= 1 + 1e-5
    scores = model.evaluate(x, y, return_dict=True)
    assert scores["exact_match"] == scores["answerable_f1"] == scores["unanswerable_f1"] == 1


@pytest.mark.once
def test_the_best_answer_is_that_of_exhaustive_search(checkpoint):
    folder = checkpoint("BertForQuestionAnswering")
    model = presets.load(folder, max_answer_length=4)
    for context in tiny.texts(10, seed=3):
        logits = array(model(model.tokenizer.pad([("who", context)])))[0, 3:-1]
        offsets = model.tokenizer(("who", context)).offsets[3:-1]
        spans = [(a, b) for a in range(len(logits)) for b in range(a, min(a + 4, len(logits)))]
        first, last = max(spans, key=lambda span: logits[span[0], 0] + logits[span[1], 1])
        assert model.answer("who", context)[0][1:3] == (offsets[first][0], offsets[last][1])
    assert model.answer("who", "") == [("", 0, 0, 1.0)]
    with pytest.warns(UserWarning, match="Truncated 1 of 1 questions"):
        assert model.answer("who " * 600, "Ann")[0].text == "Ann"
    with pytest.raises(ValueError, match="stride of 128"):
        presets.load(folder, stride=128).answer("who", "cat " * 200)


@pytest.mark.parametrize("layer_mix", [False, True])
def test_a_frozen_backbone_stays_as_it_is_while_its_head_learns(checkpoint, layer_mix, tmp_path):
    with pytest.warns(UserWarning, match="no trained classifier"):
        model = presets.load(checkpoint(), "classification", freeze=True, layer_mix=layer_mix)
    x, before = ["good", "a bad dog"], model.backbone.get_weights()
    model.fit(x, ["yes", "no"], epochs=100, learning_rate=0.05, verbose=0)
    assert [each.label for each in model.classify(x)] == ["yes", "no"]
    assert all(map(np.array_equal, before, model.backbone.get_weights(), strict=True))
    assert len(model.trainable_weights) == 2 + 2 * layer_mix
    assert not layer_mix or array(model.mix.logits).any()
    assert_close(keras.ops.softmax(model(model.tokenizer.pad(x))), model.predict(x))
    for path in (tmp_path / "folder", tmp_path / "file.keras"):
        presets.save(model, path)
        assert_close(presets.load(path).predict(x), model.predict(x))


@pytest.mark.once
@pytest.mark.parametrize(
    ("task", "x", "y", "message"),
    [
        ("tagging", [["a"], ["a", "cat"]], [["O"], ["O"]], "position 1 has 2 words but 1 tags"),
        ("tagging", ["a cat"], [["O", "O"]], "position 0 must be a list"),
        ("question-answering", [("who", "a cat")], [("cat", 1)], "position 0 is not at its offset"),
        ("question-answering", [("who", "a cat")], ["cat"], r"must be \(text, start\)"),
        ("multiple-choice", [("a", ["cat", "dog"])], [2], "from 0 to 1"),
        ("regression", ["a", "cat"], [1.0, "high"], "position 1 is 'high'"),
        ("classification", ["a", "cat"], ["yes", "yes"], "two labels"),
    ],
)
def test_bad_examples_are_named(fresh, task, x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fresh(task).fit(x, y)


def test_repeated_texts_run_once(classifier, monkeypatch):
    model, texts = classifier(), ["a cat", ("a", "cat"), "the dog"]
    expected, run = model.predict(texts), []
    batches = model.runner.batches
    monkeypatch.setattr(
        model.runner,
        "batches",
        lambda *args, **more: run.append(len(args[1])) or batches(*args, **more),
    )
    tiny.assert_close(model.predict([*texts, *texts[::-1]]), np.vstack([expected, expected[::-1]]))
    assert run == [3]


@pytest.mark.once
def test_at_most_two_of_our_classes_stand_above_a_task():
    from bertzoo.loading import TASKS

    for cls in (*TASKS.values(), Siamese):
        assert cls.__mro__.index(keras.Model) <= 3, cls.__mro__
