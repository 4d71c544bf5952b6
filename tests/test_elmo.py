"""ELMo: the published format against plain NumPy, pretraining, and use as fixed features."""

import json
import os
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.training.batches import Batching

import tiny
from tiny import array, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.* has no (published|trained) ")

OPTIONS = {
    "lstm": {"dim": 6, "projection_dim": 4, "n_layers": 2, "use_skip_connections": True}
    | {"cell_clip": 0.9, "proj_clip": 0.7},
    "char_cnn": {"embedding": {"dim": 3}, "filters": [[1, 2], [3, 5]], "n_highway": 1}
    | {"n_characters": 262, "max_characters_per_token": 50, "activation": "relu"},
}
CELL = "RNN_{}/RNN/MultiRNNCell/Cell{}/LSTMCell/"
SHAPES = {
    "char_embed": (261, 3),
    **{
        "CNN/W_cnn_0": (1, 1, 3, 2),
        "CNN/b_cnn_0": 2,
        "CNN/W_cnn_1": (1, 3, 3, 5),
        "CNN/b_cnn_1": 5,
    },
    **{f"CNN_high_0/W_{part}": (7, 7) for part in ("carry", "transform")},
    **{f"CNN_high_0/b_{part}": 7 for part in ("carry", "transform")},
    **{"CNN_proj/W_proj": (7, 4), "CNN_proj/b_proj": 4},
    **{
        CELL.format(way, layer) + name: shape
        for way in (0, 1)
        for layer in (0, 1)
        for name, shape in (("W_0", (8, 24)), ("B", 24), ("W_P_0", (6, 4)))
    },
}
RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(0, 0.6, shape).astype("f") for name, shape in SHAPES.items()}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elmo")
    (folder / "elmo_2x6_options.json").write_text(json.dumps(OPTIONS))
    with h5py.File(folder / "elmo_2x6_weights.hdf5", "w") as file:
        file.update(WEIGHTS)
    return folder


def reference(words):
    """(layer, word, 8), a word and a step at a time."""
    w = WEIGHTS

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def embed(inner):
        x = w["char_embed"][[258, *inner, 259, *[260] * (48 - len(inner))]]
        best = []
        for at, width in enumerate((1, 3)):
            kernel = w[f"CNN/W_cnn_{at}"][0]
            matches = [np.tensordot(x[i : i + width], kernel, 2) for i in range(51 - width)]
            best += list(np.max(matches, axis=0) + w[f"CNN/b_cnn_{at}"])
        x = np.maximum(best, 0)
        gate = sigmoid(x @ w["CNN_high_0/W_carry"] + w["CNN_high_0/b_carry"])
        new = np.maximum(x @ w["CNN_high_0/W_transform"] + w["CNN_high_0/b_transform"], 0)
        return (gate * new + (1 - gate) * x) @ w["CNN_proj/W_proj"] + w["CNN_proj/b_proj"]

    def run(xs, cell):
        h, c = np.zeros(4), np.zeros(6)
        for x in xs:
            i, j, f, o = np.split(np.append(x, h) @ w[cell + "W_0"] + w[cell + "B"], 4)
            c = np.clip(sigmoid(f + 1) * c + sigmoid(i) * np.tanh(j), -0.9, 0.9)
            h = np.clip(sigmoid(o) * np.tanh(c) @ w[cell + "W_P_0"], -0.7, 0.7)
            yield h

    x, halves = np.array(list(map(embed, [[256], *(s.encode()[:48] for s in words), [257]]))), []
    for way, step in enumerate((1, -1)):
        first = np.array(list(run(x[::step], CELL.format(way, 0))))
        second = np.array(list(run(first, CELL.format(way, 1)))) + first
        halves.append([x, first[::step], second[::step]])
    return np.concatenate(halves, axis=-1)


def test_a_published_model_gives_the_reference_s_vectors_alone_packed_and_padded(published):
    model = presets.load(published)
    texts = ["The U.S. isn 't 서울 .", "", "x" * 70 + " ran", "The cat", "The dog"]
    padded = array(model.backbone(model.tokenizer.pad(texts, 12))["sequence_output"])
    for text, found, row in zip(texts, model.features(texts, (0, 1, 2)), padded, strict=True):
        assert_close(found, reference(text.split()), 1e-5)
        assert_close(row[: found.shape[1]], found[2], 1e-5)


@pytest.mark.once
@pytest.mark.skipif("ELMO_FIXTURE" not in os.environ, reason="see docs/results.md")
def test_allennlp_s_fixture_gives_its_known_outputs():
    folder = Path(os.environ["ELMO_FIXTURE"])
    model, lists = presets.load(folder), json.loads((folder / "sentences.json").read_bytes())
    for number, sentences in enumerate(lists):
        with h5py.File(folder / f"lm_embeddings_{number}.hdf5") as file:
            expected = np.concatenate(file["0"][...], axis=-1)
        assert_close(model.features(sentences[0])[0, 1:-1], expected, 1e-5)


@pytest.mark.once
def test_prose_is_parted_as_the_published_models_expect(published):
    tokens = presets.tokenizer(published)(
        "Dr. Lee's \"well-known\" U.S. cat didn't pay $3.50."
    ).tokens
    assert " ".join(tokens) == "<S> Dr. Lee 's \" well-known \" U.S. cat didn 't pay $ 3.50 . </S>"


@pytest.fixture(scope="module")
def pretrained():
    keras.utils.set_random_seed(0)
    model = presets.load("elmo", hidden_size=16, vocab_size=40, max_length=16, dropout=0)
    model.learn_vocabulary(tiny.documents(30))
    with pytest.warns(UserWarning, match="never trained"):
        model.before = model.evaluate(tiny.documents(4, seed=1), return_dict=True)
    model.fit(tiny.documents(30), steps=25, learning_rate=0.03, verbose=0, seed=0)
    return model


def test_pretraining_lowers_both_perplexities_on_unseen_text(pretrained):
    after = pretrained.evaluate(tiny.documents(4, seed=1), return_dict=True)
    for name in ("forward_perplexity", "backward_perplexity"):
        # The words are random, so a model that saw its target would be far under 8.
        assert 8 < after[name] < 0.6 * pretrained.before[name]


def test_neither_direction_sees_the_word_that_it_predicts(published):
    model = presets.load(published, "pretraining", vocab_size=20)
    logits = model(model.tokenizer.pad(["the cat sat on a mat", "the cat ran on a mat"]))
    changed = 3  # after <S>
    for way, blind in (("forward", range(changed)), ("backward", range(changed + 1, 8))):
        a, b = array(logits[f"{way}_logits"])
        assert np.flatnonzero(np.abs(a - b).max(axis=1) < 1e-6).tolist() == list(blind)


@pytest.mark.once
def test_an_epoch_predicts_each_word_once_from_each_side(pretrained):
    sentences = ["Ann left zebra.", "Ann sat on the mat in the park in Oslo.", "Ann ran."]
    batches = pretrained.data.batches(pretrained.data.documents([" ".join(sentences)]), Batching(3))
    inputs, targets, weights = batches.share(0, 0)
    rows = [each.token_ids for each in pretrained.tokenizer(sentences)]
    for way, step in (("forward", 1), ("backward", -1)):
        real = weights[way] > 0
        expected = [
            pair for row in rows for pair in zip(row[::step], row[::step][1:], strict=False)
        ]
        assert sorted(zip(inputs["token_ids"][real], targets[way][real], strict=True)) == sorted(
            expected
        )
    assert b"zebra" in inputs["character_ids"].tobytes()  # though it has no id


@pytest.mark.parametrize("name", ["folder", pytest.param("file.keras", marks=pytest.mark.once)])
def test_a_pretrained_one_is_saved_whole(pretrained, tmp_path, name):
    presets.save(pretrained, tmp_path / name)
    batch, again = pretrained.tokenizer.pad(["the zebra sat"]), presets.load(tmp_path / name)
    assert_close(again(batch)["backward_logits"], pretrained(batch)["backward_logits"], 1e-6)


@pytest.mark.parametrize("as_backbone", [pytest.param(True, marks=pytest.mark.once), False])
def test_a_task_learns_a_mix_of_its_layers_and_leaves_it_as_it_is(published, tmp_path, as_backbone):
    x, y = ["a good cat", "a bad cat"] * 8, [1, 0] * 8
    if as_backbone:
        model = presets.load(published, "classification")
    else:
        model = presets.load("bilstm-attention", embeddings=published, hidden_size=16, dropout=0)
    model.fit(x, y, epochs=30, learning_rate=0.05, verbose=0, seed=0)
    presets.save(model, tmp_path)
    again = presets.load(tmp_path)
    assert [each.label for each in again.classify(x[:2])] == y[:2]
    mix, elmo = (
        (again.mix, again.backbone) if as_backbone else (again.backbone.mix, again.backbone.elmo)
    )
    assert array(mix.logits).any()
    assert array(mix.scale) != 1
    assert not elmo.trainable_weights
    if not as_backbone:
        assert [each.text for each in again.word_weights("at Apple Inc. ")] == [
            "at",
            "Apple",
            "Inc.",
        ]
    tiny.assert_same_weights(elmo, presets.load(published).backbone, 0)


@pytest.mark.once
def test_an_untrained_one_is_not_frozen():
    untrained = presets.load("elmo", hidden_size=4, vocab_size=10)
    assert not presets.load(untrained, "classification").freeze
    with pytest.raises(ValueError, match="has no weights"):
        presets.load("bilstm-attention", embeddings=untrained)


@pytest.mark.once
def test_a_damaged_published_model_is_refused(published, tmp_path):
    weights = (published / "elmo_2x6_weights.hdf5").read_bytes()
    for options, content, message in (
        (OPTIONS, weights[:2000], "cut off"),
        ({"lstm": OPTIONS["lstm"]}, weights, "lacks 'char_cnn'"),
        (OPTIONS | {"lstm": OPTIONS["lstm"] | {"dim": 5}}, weights, "has the shape"),
        (OPTIONS | {"lstm": OPTIONS["lstm"] | {"n_layers": 3}}, weights, "lacks the weight RNN_0"),
    ):
        (tmp_path / "options.json").write_text(json.dumps(options))
        (tmp_path / "weights.hdf5").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            presets.load(tmp_path)
