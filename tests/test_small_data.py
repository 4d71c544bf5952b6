"""What `fit` chooses by itself: the run's length, the head's start and the scores' scale."""

import json
import random
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo import presets
from bertzoo.cli.preset_choice import suitable_preset
from bertzoo.training.calibration import matching_scale
from bertzoo.training.linear_probe import class_probe, value_probe
from bertzoo.training.plan import Plan, plan_for, spare_share

import tiny
from tiny import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*has no trained")
ANIMALS = ["bird", "cat", "dog"]


def animals(count, seed=0, wrong=0.0):
    rng, y = random.Random(seed), [ANIMALS[at % 3] for at in range(count)]
    fillers = ["the", "a", "sat", "ran", "on", "in", "mat", "park", "left"]
    x = [" ".join([label, label, *rng.choices(fillers, k=4)]) for label in y]
    return x, [rng.choice(ANIMALS) if rng.random() < wrong else label for label in y]


@pytest.fixture(scope="module")
def embedder(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    tiny.sentence_transformer(checkpoint(num_hidden_layers=1), {}).save(
        str(folder), create_model_card=False
    )
    return folder


@pytest.mark.once
def test_the_plan_follows_the_size_and_keeps_the_paper_s_for_the_paper_s_data():
    assert plan_for(3668, 3668 * 53, 2, False) == Plan(3, 32, False)
    assert plan_for(100_000, 10**6, 2, True) == Plan(3, 32, False)
    assert plan_for(10_000, 10**5, 77, True) == Plan(3, 32, True)
    assert plan_for(1000, 10**4, 2, False) == Plan(7, 32, True)
    assert [plan_for(32, 500, 2, embedder).epochs for embedder in (True, False)] == [10, 20]
    assert plan_for(800, 800 * 900, 2, False) == Plan(3, 16, True)
    assert [spare_share(*size) for size in [(999, 2), (2000, 2), (2000, 77), (10**5, 2)]] == [
        *(0, 0.1, 0, 0.005)
    ]


@pytest.mark.once
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 9), st.floats(0.2, 5), st.integers(0, 99))
def test_the_matching_scale_undoes_a_wrong_temperature(count, temperature, seed):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(5000, count))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # drawn from their softmax
    assert matching_scale(logits / temperature, targets) == pytest.approx(temperature, rel=0.2)


@pytest.mark.once
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 9), st.integers(1, 9), st.integers(0, 99))
def test_a_probe_separates_what_is_separable_and_stays_finite_on_what_is_not(count, each, seed):
    rng, classes = np.random.default_rng(seed), np.arange(count).repeat(each)
    vectors = 3 + rng.normal(size=(count, 32))[classes] + rng.normal(0, 0.1, (len(classes), 32))
    kernel, bias, *_ = class_probe(vectors, classes, np.ones(len(classes)), count, 0)
    assert ((vectors @ kernel + bias).argmax(axis=1) == classes).all()
    kernel, bias, *_ = value_probe(vectors, 1000.0 * classes[:, None])
    assert np.corrcoef((vectors @ kernel + bias)[:, 0], classes)[0, 1] > 0.9
    for probe in (
        class_probe(0 * vectors, classes, np.ones(len(classes)), count + 1, 0),
        value_probe(0 * vectors, np.ones((len(classes), 1))),
    ):
        assert np.isfinite(probe.kernel).all() and np.isfinite(probe.bias).all()


def test_an_embedder_learns_from_few_examples_and_says_how(embedder, tmp_path, capsys):
    model, (x, y) = presets.load(embedder, "classification"), animals(12)
    history = model.fit(x, y, seed=0, verbose=2)
    line = capsys.readouterr().err.splitlines()[0]
    assert len(history.epoch) == 10
    for choice in ("10 epochs", "learning rate", "mean pooling", "head fitted", "3 of them labels"):
        assert choice in line
    assert model.evaluate(*animals(30, seed=1), return_dict=True)["accuracy"] > 0.9
    expected = model.predict(x)
    assert_close(model.objective.predictions(tiny.array(model(model.tokenizer.pad(x)))), expected)
    for name in ("folder", "model.keras"):
        presets.save(model, tmp_path / name)
        assert_close(presets.load(tmp_path / name).predict(x), expected)
    model.save_weights(tmp_path / "a.weights.h5")
    other = presets.load(embedder, "classification", labels=ANIMALS)
    other.load_weights(tmp_path / "a.weights.h5")
    assert_close(other.predict(x), expected)


@pytest.mark.once
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("family", ["BertModel", "DistilBertModel", "XLMRobertaModel"])
def test_such_a_head_runs_in_sentence_transformers_only(checkpoint, task, family, tmp_path):
    import transformers
    from sentence_transformers import SentenceTransformer

    model, (x, y) = presets.load(checkpoint(family), task, pooling="mean"), animals(9)
    model.fit(x, y if task == "classification" else range(9), epochs=1, verbose=0)
    presets.save(model, tmp_path)
    theirs = SentenceTransformer(str(tmp_path)).encode(x)
    assert_close(theirs, model(model.tokenizer.pad(x)), 1e-3)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_close(presets.load(tmp_path).predict(x), model.predict(x))
    with pytest.raises(ValueError, match="sentence-transformers"):
        transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert not presets.load(tmp_path, pooling="pooler").classifier.trained
    assert presets.load(tmp_path, "embedding").encode(x).shape == (9, 32)


@pytest.mark.once
def test_what_the_user_gives_wins(embedder, capsys):
    x, y = animals(12)
    model = presets.load(embedder, "classification", pooling="pooler")
    assert len(model.fit(x, y, epochs=2, batch_size=5, learning_rate=2e-5).epoch) == 2
    assert "2 epochs, batch size 5, learning rate 2e-05" in capsys.readouterr().err
    assert (model.pooling, int(model.optimizer.iterations.numpy())) == ("pooler", 6)
    on_pairs = presets.load(embedder, "classification")
    on_pairs.fit(list(zip(x, x, strict=True)), y, epochs=1, verbose=0)
    assert on_pairs.pooling is None
    with pytest.raises(ValueError, match="without `layer_mix`"):
        presets.load(embedder, "classification", pooling="mean", layer_mix=True)
    refused = presets.load(embedder, "classification")
    with pytest.raises(ValueError, match="not one of the model's"):
        refused.fit(x, y, validation_data=(["a"], ["fish"]))
    assert refused.pooling is None and refused.backbone.pooler.trainable


def test_a_stopped_run_ends_with_the_same_head(embedder, tmp_path):
    from test_resuming import before_batch, press_ctrl_c

    def run(folder, *callbacks):
        model = presets.load(embedder, "classification")
        model.fit(*animals(12), epochs=4, seed=0, callbacks=callbacks, checkpoint_dir=folder)
        return model

    whole = run(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, before_batch(1, press_ctrl_c))
    for _ in range(2):  # the second finds it finished, and must not scale it again
        tiny.assert_same_weights(whole, run(tmp_path), 1e-6)


def test_the_mean_score_is_the_accuracy_on_unseen_examples(fresh, capsys):
    model, (x, y) = fresh("classification"), animals(3000, wrong=0.3)
    history = model.fit(x, y, learning_rate=2e-3, batch_size=64, seed=0).history
    assert "others for validation" in capsys.readouterr().err and "val_loss" in history
    x, y = animals(1000, seed=1, wrong=0.3)
    found = model.classify(x)
    accuracy = np.mean([each.label == label for each, label in zip(found, y, strict=True)])
    assert 0.7 < accuracy == pytest.approx(np.mean([each.score for each in found]), abs=0.07)


@pytest.mark.once
def test_a_rare_label_is_still_given(embedder):
    def noisy(counts, seed):
        rng, y = (
            random.Random(seed),
            [it for it, n in zip(ANIMALS[1:], counts, strict=True) for _ in range(n)],
        )
        return [f"{it} {tiny.texts(1, 6, rng.random())[0]}" for it in y], y

    model, (x, _) = presets.load(embedder, "classification"), noisy((100, 100), 1)
    model.fit(*noisy((40, 6), 0), learning_rate=3e-3, verbose=0, seed=0)
    assert 0.3 < np.mean([each.label == "dog" for each in model.classify(x)]) < 0.7


def test_all_examples_train_if_the_user_says_so(fresh, capsys):
    for options in ({"validation_split": 0, "epochs": 2}, {"epochs": 1}):
        fresh("classification").fit(*animals(1000), steps_per_epoch=1, **options)
        assert "Training on 1,000 examples" in capsys.readouterr().err


@pytest.mark.once
def test_a_run_that_learns_nothing_says_so(fresh, embedder):
    x, y = animals(120)
    frozen = {"learning_rate": 0, "epochs": 1, "verbose": 0}
    for model, data, options, where in (
        (fresh("classification"), (x, ["cat"] * 60 + ["dog"] * 60), frozen, "training data"),
        (fresh("regression"), (x, range(120)), frozen, "its loss is"),
        (
            fresh("classification", multi_label=True),
            (x, [[label] if at < 6 else [] for at, label in enumerate(y)]),
            {"epochs": 5, "validation_data": (x, [[label] for label in y])},
            "validation data, its F1 is 0.00",
        ),
    ):
        with pytest.warns(UserWarning, match=f"no better than always guessing.*{where}"):
            model.fit(*data, seed=0, **options)
    model = presets.load(embedder, "classification")
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.fit(x, y, epochs=2, verbose=0)


@pytest.mark.once
def test_the_command_chooses_a_preset():
    english, korean = (
        ["A fine film to watch. " * 9 + "Then a café."],
        ["좋은 영화"],
    )
    for task, x, labels, expected in (
        ("classification", english * 40, 2, "all-MiniLM-L6-v2"),
        ("classification", english * 5000, 77, "all-MiniLM-L6-v2"),
        ("classification", english * 5000, 2, "bert-base-uncased"),
        ("classification", [("a", "b")] * 40, 2, "bert-base-uncased"),
        ("regression", korean * 40, 0, "paraphrase-multilingual-MiniLM-L12-v2"),
        ("classification", ["Un très bon film."] * 5000, 2, "bert-base-multilingual-cased"),
        ("tagging", [["Ann", "left"]] * 40, 3, "bert-base-cased"),
    ):
        assert suitable_preset(task, x, labels, None)[0] == expected


@pytest.mark.once
def test_the_command_trains_on_all_of_few_rows_and_saves_the_calibrated_head(
    run, embedder, tmp_path
):
    (tmp_path / "all-MiniLM-L6-v2").symlink_to(embedder)
    for name, data in (("few.csv", animals(12)), ("dev.csv", animals(90, 1, wrong=0.4))):
        rows = map(",".join, zip(*data, strict=True))
        (tmp_path / name).write_text("\n".join(["text,label", *rows]))
    said = run("train", "classification", "few.csv", "--output", "a")[1]
    assert "Starting from all-MiniLM-L6-v2" in said and "Nothing is held out" in said
    train = ("train", "classification", "few.csv", "--validation", "dev.csv", "--json")
    printed = json.loads(run(*train, "--output", "b")[0])
    measured = json.loads(run("evaluate", "dev.csv", "--model", "b", "--json")[0])
    assert measured == pytest.approx(printed, abs=0.02)
    scores = presets.load("b").predict(animals(90, 1, wrong=0.4)[0]).max(axis=1)
    assert scores.mean() == pytest.approx(measured["accuracy"], abs=0.02)


@pytest.mark.hub
@pytest.mark.once
def test_a_real_embedder_learns_from_two_examples_a_label():
    taught = {
        0: ["My parcel has not arrived.", "When will the order be delivered?"],
        1: ["I was charged twice.", "The invoice shows the wrong amount."],
        2: ["I forgot my password.", "The app will not let me sign in."],
    }
    model = presets.load("all-MiniLM-L6-v2", "classification")
    model.fit([it for label in taught for it in taught[label]], [0, 0, 1, 1, 2, 2], verbose=0)
    found = model.classify(["Where is my package?", "Why is my bill so high?", "Login fails."])
    assert [each.label for each in found] == [0, 1, 2]
    assert min(each.score for each in found) > 0.5
