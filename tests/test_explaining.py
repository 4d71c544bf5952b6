"""`top_k`, `zero_shot`, `report` and `word_weights`."""

import json

import numpy as np
import pytest

from bertzoo import presets

import tiny
from tiny import assert_close

X = tiny.texts(30, 8)
NLI = ("contradiction", "ENTAILMENT", "neutral")


@pytest.fixture(scope="module")
def nli(checkpoint, tmp_path_factory):
    model = presets.load(checkpoint("BertForSequenceClassification", num_labels=3), labels=NLI)
    presets.save(model, folder := tmp_path_factory.mktemp("nli"))
    return folder


@pytest.mark.once
def test_top_k_lists_the_likeliest(classifier):
    model = classifier()
    for found, odds, best in zip(
        model.classify(X, top_k=2), model.predict(X), model.classify(X), strict=True
    ):
        assert [each.label for each in found] == np.argsort(-odds)[:2].tolist()
        assert found[0] == best
    assert [len(model.classify("a cat", top_k=count)) for count in (1, 9)] == [1, 3]
    with pytest.raises(ValueError, match="`top_k` must be"):
        model.classify("a cat", top_k=0)


def assert_equals_the_pipeline(model, source, texts, labels, **template):
    import transformers

    pipeline = transformers.pipeline("zero-shot-classification", str(source))
    names = [label.replace("_", " ") for label in labels]
    theirs = pipeline(texts, names, **{f"hypothesis_{key}": it for key, it in template.items()})
    for ours, each in zip(model.zero_shot(texts, labels, top_k=9, **template), theirs, strict=True):
        assert [it.label.replace("_", " ") for it in ours] == each["labels"]
        assert_close([it.score for it in ours], each["scores"])


def test_zero_shot_by_nli_is_transformers_pipeline(nli):
    model = presets.load(nli)
    assert_equals_the_pipeline(model, nli, X[:3], ["good_cat", "dog", "Oslo"], template="a {} sat")


@pytest.mark.hub
@pytest.mark.once
def test_the_nli_preset_is_transformers_pipeline():
    model, texts = presets.load("nli-MiniLM2-L6-H768"), ["She scored twice.", "Where is my card?"]
    labels = ["sports", "card_arrival", "politics"]
    assert_equals_the_pipeline(model, presets.info("nli-MiniLM2-L6-H768").source, texts, labels)
    assert [each.label for each in model.zero_shot(texts, labels)] == labels[:2]


def test_zero_shot_by_an_embedder_takes_the_nearest_name(checkpoint):
    model, labels = presets.load(checkpoint(), "embedding"), ["good_cat", "bad_dog", "Oslo"]
    nearest = model.similarity(X, ["a good cat", "a bad dog", "a Oslo"]).argmax(axis=1)
    assert [it.label for it in model.zero_shot(X, labels, "a {}")] == [labels[at] for at in nearest]
    assert model.zero_shot("bad dog", labels).label == "bad_dog"
    assert model.zero_shot([], labels) == []


@pytest.mark.once
def test_zero_shot_names_a_mistake(nli, classifier):
    model = presets.load(nli)
    for labels, template, message in (
        (["cat"], None, "two labels or more"),
        (["cat", " "], None, "each with a name"),
        (["cat", "cat"], None, "twice"),
        ("cat,dog", None, "must be a list"),
        (["cat", "dog"], "It is a", "needs {}"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            model.zero_shot("a cat", labels, template)
    with pytest.raises(ValueError, match="NLI model"):
        classifier().zero_shot("a cat", ["cat", "dog"])


@pytest.mark.once
@pytest.mark.parametrize("multi_label", [False, True])
def test_a_report_is_scikit_learn_s_with_the_mistakes(fresh, multi_label):
    from sklearn.metrics import precision_recall_fscore_support

    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, (30, 3)) if multi_label else rng.integers(0, 3, 30)
    model = fresh("classification", multi_label=multi_label)
    model.fit(X, y, epochs=15, learning_rate=1e-2, verbose=0, seed=0)
    y[:6], odds = y[6:12], model.predict(X)
    guess, report = odds > 0.5 if multi_label else odds.argmax(axis=1), model.report(X, y)
    expected = precision_recall_fscore_support(y, guess, zero_division=0)
    assert_close(list(report.labels.values()), np.transpose(expected))
    assert sorted(each.index for each in report.errors) == np.nonzero(guess != y)[0].tolist() != []
    scores = [each.score for each in report.errors]
    assert scores == sorted(scores, reverse=True)
    assert report.errors[0].text == X[report.errors[0].index] and report.errors[0].text in str(
        report
    )


@pytest.mark.once
def test_a_report_shows_text_as_text(classifier):
    model, text = classifier(), "<script>\x1b[2J\ncat"
    report = model.report([text] * 3, [0, 1, 2])
    assert "<script>" not in report._repr_html_() and "\x1b" not in str(report)
    with pytest.raises(ValueError, match="not one of the model's"):
        model.report(["a"], ["fish"])


@pytest.mark.parametrize("as_spans", [False, True])
@pytest.mark.once
def test_a_tagger_s_report_goes_by_entity(fresh, as_spans):
    def data(*tag_lists):
        if not as_spans:
            return [["Ann", "left", "Oslo"]] * len(tag_lists), list(tag_lists)
        places = [(0, 3), (4, 8), (9, 13)]
        return ["Ann left Oslo"] * len(tag_lists), [
            [(*at, tag[2:]) for at, tag in zip(places, tags, strict=True) if tag != "O"]
            for tags in tag_lists
        ]

    model, right = fresh("tagging"), ["B-PER", "O", "B-LOC"]
    model.fit(*data(right), epochs=40, learning_rate=1e-2, verbose=0)
    report = model.report(*data(right, ["B-LOC", "B-PER", "O"]))
    assert report.labels == {"LOC": (0.5, 0.5, 0.5, 2), "PER": (0.5, 0.5, 0.5, 2)}
    assert {each[:4] for each in report.errors} == {
        *((1, "Ann", "LOC", "PER"), (1, "left", "PER", None), (1, "Oslo", None, "LOC"))
    }


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_word_weights_find_the_word_that_decides(fresh, task):
    fillers = [text.replace("good", "a").replace("bad", "a") for text in tiny.texts(60, 5)]
    x = [
        f"{a} {['bad', 'good'][at % 2]} {b}"
        for at, (a, b) in enumerate(zip(fillers, fillers[::-1], strict=True))
    ]
    model = fresh(task)
    model.fit(x + fillers, [0, 2] * 30 + [1] * 60, epochs=30, learning_rate=3e-3, verbose=0, seed=0)
    texts = ["the cat sat, good dog", "a bird ran, bad cat"]
    for text, word, weights in zip(texts, ("good", "bad"), model.word_weights(texts), strict=True):
        assert "".join(each.text for each in weights) == text.replace(" ", "")
        assert sum(each.score for each in weights) == pytest.approx(1)
        assert max(weights, key=lambda each: each.score).text == word
        assert "<mark" in weights._repr_html_()


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Truncated")
def test_word_weights_of_a_pair_of_nothing_and_of_too_much(classifier):
    model = classifier()
    first, second = model.word_weights(("a cat", "the dog ran"))
    assert [each.text for each in first + second] == ["a", "cat", "the", "dog", "ran"]
    assert sum(each.score for each in first + second) == pytest.approx(1)
    assert len(model.word_weights("the cat sat. " * 100)) == 400
    assert model.word_weights(["", " "]) == [[], []]
    assert len(classifier(max_length=5).word_weights("the cat sat on a mat")) == 3
    with pytest.raises(ValueError, match="word_weights takes 200,000"):
        model.word_weights("cat " * 60_000)


@pytest.mark.once
def test_the_commands(run, nli, checkpoint, tmp_path):
    model, predict = presets.load(nli), ("predict", "a cat", "--json", "--model")
    found = json.loads(run(*predict, nli, "--top-k", 2, "--word-weights")[0])
    assert [it["label"] for it in found["labels"]] == [it[0] for it in model.classify("a cat", 2)]
    assert {each["text"] for each in found["words"]} == {"a", "cat"}
    found = json.loads(run(*predict, nli, "--labels", "cat, dog")[0])
    assert found == pytest.approx(model.zero_shot("a cat", ["cat", "dog"])._asdict())

    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"a cat,{it}\n" for it in NLI))
    presets.save(presets.load(checkpoint(), "embedding"), "embedder")
    lines = run("predict", "--file", "a.csv", "--model", "embedder", "--labels", "dog,a_cat")[0]
    assert [line.split()[0] for line in lines.splitlines()] == ["a_cat"] * 3
    assert "--top-k is for" in run(*predict, "embedder", "--top-k", 2, fails=True)
    assert "needs --labels" in run(*predict, nli, "--template", "{}", fails=True)

    evaluate = ("evaluate", "a.csv", "--report", "--model")
    assert all(it in run(*evaluate, nli)[0] for it in ("precision", "Mistakes: 2", "a.csv"))
    found = json.loads(run(*evaluate, nli, "--json")[0])
    assert (len(found["errors"]), found["labels"]["neutral"]["count"]) == (2, 1)
    assert "--report is for" in run(*evaluate, "embedder", fails=True)
