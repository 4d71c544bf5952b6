"""Texts that exceed a model's positions: read in windows, and searched by passage."""

import json
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo import presets
from bertzoo.text.long_texts import MOST_CHARACTERS, in_windows, split_passages

import tiny
from tiny import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*has no trained")
PARTS = [" ".join([word] * 12 + ["sat", "on"]) for word in ("cat", "dog", "bird")]  # a window each
LONG = " ".join(PARTS)
WINDOW = {"max_length": 16, "truncate": False}


def logits(model, x):
    return tiny.array(model(model.tokenizer.pad(x)))


@pytest.mark.once
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 60), st.none() | st.integers(0, 60))), st.integers(5, 30))
def test_windows_hold_every_token_and_leave_short_texts_alone(pretrained, sizes, limit):
    tokenizer = pretrained.tokenizer.with_max_length(limit)
    words = [it for it in tiny.VOCABULARY if it.isalpha() and it.isascii()]
    texts = [
        " ".join(words[:a]) if b is None else (" ".join(words[:a]), " ".join(words[:b]))
        for a, b in sizes
    ]
    sequences, counts, _ = in_windows(tokenizer, texts)
    assert sequences.lengths.max(initial=0) <= limit
    ids, segments = map(iter, map(sequences.split, (sequences.token_ids, sequences.segment_ids)))
    for text, count in zip(texts, counts, strict=True):
        whole = pretrained.tokenizer(text)
        seen = [it for _ in range(count) for it in zip(next(ids), next(segments), strict=True)]
        expected = list(zip(whole.token_ids, whole.segment_ids, strict=True))
        assert seen == expected if len(expected) <= limit else set(seen) == set(expected)


def test_a_long_text_gets_the_mean_of_its_windows(classifier):
    model = classifier(**WINDOW)
    with warnings.catch_warnings(action="error", category=UserWarning):
        found = model.predict(["a cat", LONG, "a dog"])
    by_window = logits(model, ["a cat", *PARTS, "a dog"])
    expected = np.stack([by_window[0], by_window[1:4].mean(axis=0), by_window[4]])
    assert_close(found, model.objective.predictions(expected))
    with pytest.warns(UserWarning, match="Truncated 1 of 1"):
        assert_close(classifier(max_length=16).predict([LONG]), model.predict(PARTS[:1]))


@pytest.mark.once
def test_one_window_is_enough_for_a_label_of_several_or_a_query(checkpoint):
    kind = {"num_labels": 3, "problem_type": "multi_label_classification"}
    model = presets.load(checkpoint("BertForSequenceClassification", **kind), **WINDOW)
    assert_close(model.predict([LONG])[0], model.predict(PARTS).max(axis=0))
    source = checkpoint("BertForSequenceClassification", num_labels=1)
    scorer = presets.load(source, max_length=18, truncate=False)
    assert_close(scorer.score(("who", LONG)), scorer.score([("who", it) for it in PARTS]).max())
    assert_close(scorer.score(LONG), scorer.score(PARTS).mean())


@pytest.mark.parametrize("kind", ["single", "multi-label", "both orders"])
def test_training_has_the_loss_that_evaluate_measures(fresh, kind):
    x, y = [LONG, "a cat", f"{PARTS[0]} good", "bad"], [0, 1, 2, 0]
    x = [(text, "who") for text in x[:3]] + x[3:] if kind == "both orders" else x
    options = {"multi_label": kind == "multi-label", "both_orders": kind == "both orders"}
    model = fresh("classification", labels=[0, 1, 2], initializer_range=1, **WINDOW, **options)
    model.classifier.kernel.assign(30 * model.classifier.kernel)
    model.compile(keras.optimizers.SGD(0.0))
    y = [[label] for label in y] if kind == "multi-label" else y
    trained = model.fit(x, y, epochs=1, verbose=0).history["loss"][0]
    assert trained == pytest.approx(model.evaluate(x, y, return_dict=True)["loss"], rel=1e-4)


@pytest.mark.once
def test_training_learns_from_the_end_of_a_text_and_splits_the_longest(fresh, capsys):
    x, y = [f"{LONG} {word} {word}" for word in ("good", "bad")] * 4, [1, 0] * 4
    model = fresh("classification", **WINDOW)
    model.fit(x, y, epochs=60, learning_rate=1e-2, seed=0, verbose=0)
    assert [each.label for each in model.classify(x[:2])] == y[:2]
    model.fit(["cat " * 8000, "a dog"], [0, 1], steps=1)
    assert "Training on 4 examples" in capsys.readouterr().err


@pytest.mark.once
def test_whether_it_truncates_is_saved_and_format_1_did(classifier, tmp_path):
    for truncate in (True, False):
        for name in ("model.keras", "folder"):
            presets.save(classifier(truncate=truncate), tmp_path / name)
            assert presets.load(tmp_path / name).truncate is truncate
    config = json.loads((path := tmp_path / "folder/config.json").read_text())
    del config["bertzoo"]["truncate"]
    path.write_text(json.dumps(config | {"bertzoo": config["bertzoo"] | {"format_version": 1}}))
    assert presets.load(path.parent).truncate
    assert not presets.load(path.parent, truncate=False).truncate


@pytest.mark.once
def test_an_absurd_text_is_refused(classifier, checkpoint):
    texts, embedder = ["a", "a" * (MOST_CHARACTERS + 1)], presets.load(checkpoint(), "embedding")
    for call in (classifier().classify, embedder.passages, lambda x: embedder.search("a", x)):
        with pytest.raises(ValueError, match="position 1 has 5,000,001 characters"):
            call(texts)


@pytest.mark.once
@pytest.mark.parametrize("family", ["BertModel", "RobertaModel", "XLMRobertaModel"])
def test_passages_fit_and_leave_nothing_out(checkpoint, family):
    tokenizer = presets.tokenizer(checkpoint(family))

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(st.lists(st.sampled_from([*tiny.WORDS, "학교에", " ", " ", ". ", "\n\n", "?"])))
    def check(parts):
        text = "".join(parts * 5)
        [passages] = split_passages(tokenizer, [text], 24)
        assert all(text[start:end] == own for own, start, end in passages)
        assert "".join("".join(it.text for it in passages).split()) == "".join(text.split())
        assert tokenizer.pieces([it.text for it in passages]).lengths.max() <= 24

    check()


def test_search_finds_a_text_by_its_best_passage(checkpoint):
    model = presets.load(checkpoint(), "embedding", max_length=12)
    sentences = [
        "Ann sat on a mat in Oslo.",
        "Ann left the good dog in Oslo.",
        "Oslo ran a bad bird.",
    ]
    corpus = ["a cat", " ".join(sentences), "who left"]
    assert [each.text for each in model.passages(corpus[1])] == sentences
    assert model.passages(corpus[:1]) == [[("a cat", 0, 5)]]
    with warnings.catch_warnings(action="error", category=UserWarning):
        hits = model.search(sentences[2], iter(corpus))
    assert hits[0] == (1, pytest.approx(1, abs=1e-5))
    assert_close(dict(hits)[2], model.similarity(sentences[2], corpus[2]))


@pytest.mark.once
def test_the_command_prints_the_passage_with_any_file_of_vectors(run, checkpoint, tmp_path):
    needle, model = "Oslo ran a bad bird.", ("--model", checkpoint(), "--max-length", 12)
    long = f"Ann sat on a mat in Oslo. Ann left the good dog in Oslo. {needle}"
    (tmp_path / "a.csv").write_text(f"id,text\n1,a cat\n2,\n3,{long}\n4,who left\n")
    search = ("search", needle, "--corpus", "a.csv", "--skip-missing", *model)
    expected = [json.loads(line) for line in run(*search, "--json")[0].splitlines()]
    assert (expected[0]["text"], expected[0]["passage"]) == (long, needle)
    assert run(*search)[0].splitlines()[0] == f"1.000  4  {needle}"
    for name in ("a.npy", "a.parquet"):
        for flags in ((), ("--no-passages",)):
            run("embed", "a.csv", "--output", name, "--skip-missing", *model, *flags)
            lines = run(*search, "--json", "--vectors", name)[0].splitlines()
            assert list(map(json.loads, lines)) == [pytest.approx(it, abs=1e-5) for it in expected]
    run("embed", "a.csv", "--output", "a.npy", "--skip-missing", *model)
    assert np.load("a.npy").shape == (4, 32)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-8])
    assert "not a complete" in run(*search, "--vectors", "a.npy", fails=True)


@pytest.mark.once
@pytest.mark.parametrize("labels", [["O", "B-A", "I-A"], ["NOUN", "VERB", "ADJ"]])
def test_a_huge_text_is_tagged_in_sections_that_lose_and_repeat_nothing(fresh, monkeypatch, labels):
    model, text = fresh("tagging", labels=labels), " ".join(["the good cat sat"] * 60)
    tags = [labels[at] for at in (0, 1, 2, 0)]
    words = text.split()
    x, y = zip(*((words[at : at + 30], (tags * 9)[at : at + 30]) for at in range(4)), strict=True)
    model.fit(list(x), list(y), epochs=40, learning_rate=0.01, verbose=0)
    whole = [each[:4] for each in model.tag(text)]
    monkeypatch.setattr("bertzoo.text.long_texts._SECTION", 50)
    monkeypatch.setattr("bertzoo.text.long_texts._CONTEXT", 17)
    in_sections = model.tag(["", text, text])
    assert [[each[:4] for each in found] for found in in_sections] == [[], whole, whole]
    assert len(whole) in (60, 240)
