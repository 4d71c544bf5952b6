import json
import shutil

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo import presets
from bertzoo.text.nearest import nearest

import tiny
from tiny import assert_close

X = ["", *tiny.texts(9)]


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.fixture(scope="module")
def embedder(checkpoint):
    prompts = {"query": "who ", "passage": "the "}
    return presets.load(checkpoint(num_hidden_layers=1), "embedding", prompts=prompts)


@pytest.mark.parametrize(
    ("pooling", "dense", "options"),
    [
        ({"pooling_mode": "mean"}, [], {}),
        (
            {"pooling_mode": ("mean", "cls", "max", "lasttoken"), "include_prompt": False},
            [(128, 20, True, "Tanh"), (20, 12, False, "Identity")],
            {"prompts": {"query": "who a "}, "default_prompt_name": "query", "truncate_dim": 10},
        ),
    ],
)
def test_folders_go_both_ways_with_sentence_transformers(
    checkpoint, tmp_path, pooling, dense, options
):
    theirs = tiny.sentence_transformer(checkpoint(), pooling, dense, **options)
    theirs.max_seq_length = 16
    theirs.save(str(tmp_path / "theirs"))
    ours = presets.load(tmp_path / "theirs")
    with pytest.warns(UserWarning, match=r"Truncated \d of 10 texts to max_length, 16"):
        vectors = ours.encode(X)
    assert vectors.dtype == np.float32
    assert_close(vectors[1:], theirs.encode(X[1:]), 1e-5)
    short = ["cat", "a dog sat"]
    assert_close(ours(ours.tokenizer.pad(short)), theirs.encode(short, prompt=""), 1e-5)

    presets.save(ours, tmp_path / "ours")
    ours.save(tmp_path / "ours.keras")
    again = type(theirs)(str(tmp_path / "ours"), device="cpu")
    assert_close(again.encode(X), theirs.encode(X), 1e-6)
    for other in (
        presets.load(tmp_path / "ours"),
        keras.saving.load_model(tmp_path / "ours.keras"),
        presets.load(tmp_path / "ours.keras", max_length=16),
    ):
        assert (other.options, other.max_length) == (ours.options, 16)
        tiny.assert_same_weights(other, ours, 0)


@pytest.mark.once
def test_the_oldest_layout_and_its_lower_casing(embedder, tmp_path):
    presets.save(embedder, tmp_path)
    (tmp_path / "0_BERT").mkdir()
    for name in ("config.json", "model.safetensors", "sentence_bert_config.json", "tokenizer.json"):
        shutil.move(tmp_path / name, tmp_path / "0_BERT")
    old = {"path": "0_BERT", "type": "sentence_transformers.models.BERT"}
    edit(tmp_path / "modules.json", lambda modules: [old, modules[1]])
    edit(tmp_path / "0_BERT/sentence_bert_config.json", lambda it: it | {"do_lower_case": True})
    assert_close(presets.load(tmp_path).encode("The CAT"), embedder.encode("the cat"))


@pytest.mark.once
@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", lambda it: [*it, {"path": "", "type": "evil.Dense"}], "evil.Dense"),
        ("modules.json", lambda it: [it[0], it[1] | {"path": "../x"}], "outside itself"),
        ("modules.json", lambda it: [it[0], it[1] | {"path": "x"}], "x has no config.json"),
        ("modules.json", lambda it: {"a": 1}, "not a list of modules"),
        ("1_Pooling/config.json", lambda it: {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("sentence_bert_config.json", lambda it: {"transformer_task": "fill-mask"}, "fill-mask"),
    ],
)
def test_what_we_cannot_run_is_refused(embedder, tmp_path, file, change, message):
    presets.save(embedder, tmp_path)
    edit(tmp_path / file, change)
    with pytest.raises((ValueError, OSError), match=message):
        presets.load(tmp_path)


@pytest.mark.once
def test_another_model_saved_over_an_embedder_is_not_one(embedder, checkpoint, tmp_path):
    presets.save(embedder, tmp_path)
    assert presets.load(tmp_path, "backbone").task == "backbone"
    presets.save(presets.load(checkpoint(), "backbone"), tmp_path)
    assert presets.load(tmp_path).task == "backbone"


def test_a_text_has_one_vector_alone_among_others_or_streamed(embedder, monkeypatch):
    together = embedder.encode(X)
    assert_close(embedder.encode(X[3]), together[3], 1e-5)
    assert_close(embedder.predict(embedder.tokenizer.pad(X)), together, 1e-5)
    assert_close(embedder.encode("cat", prompt_name="query"), embedder.encode("who cat"), 1e-5)
    assert embedder.encode([]).shape == (0, 32)
    monkeypatch.setattr("bertzoo.tasks.embedding._AT_ONCE", 4)
    with pytest.warns(UserWarning, match="Truncated 2 of 12") as caught:
        streamed = embedder.encode(iter(["cat " * 200, *X, "dog " * 200]), normalize=True)
    assert len([each for each in caught if "Truncated" in str(each.message)]) == 1
    assert_close(streamed[1:-1], together / np.linalg.norm(together, axis=1, keepdims=True), 1e-5)
    with pytest.raises(ValueError, match="position 10 is missing"):
        embedder.encode(iter([*X, None]))


@pytest.mark.once
def test_similarity_and_search_take_texts_or_vectors(embedder):
    from sklearn.metrics.pairwise import cosine_similarity

    vectors = embedder.encode(X)
    expected = cosine_similarity(vectors[:3], vectors)
    assert_close(embedder.similarity(X[:3], vectors), expected, 1e-5)
    assert_close(embedder.similarity(vectors[1].tolist(), X), expected[1], 1e-5)
    assert embedder.similarity(X[1], X[2]) == pytest.approx(expected[1, 2], abs=1e-5)

    queries, corpus = embedder.encode(X[:2], prompt="who "), embedder.encode(X, prompt="the ")
    scores = cosine_similarity(queries, corpus)
    for arguments in ((X[:2], iter(X)), (queries, corpus), (X[:2], iter([corpus[:4], corpus[4:]]))):
        indices, found = np.moveaxis(embedder.search(*arguments, top_k=3), -1, 0)
        assert indices.tolist() == np.argsort(-scores)[:, :3].tolist()
        assert_close(found, -np.sort(-scores)[:, :3], 1e-5)
    assert len(embedder.search("cat", X, top_k=99)) == 10
    assert (embedder.search("cat", []), embedder.search([], X)) == ([], [])
    for corpus, message in ((np.ones((2, 5)), "32 long"), (np.full((2, 32), np.nan), "not finite")):
        with pytest.raises(ValueError, match=message):
            embedder.search("cat", corpus)


@pytest.mark.once
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 5), st.integers(1, 90), st.integers(1, 40), st.integers(1, 12), st.integers(0)
)
def test_nearest_equals_a_stable_sort_of_all_scores(queries, count, chunk, top_k, seed):
    rng = np.random.default_rng(seed)
    wanted, corpus = (rng.integers(-2, 3, (rows, 3)).astype("f") for rows in (queries, count))
    indices, scores = nearest(wanted, np.split(corpus, range(chunk, count, chunk)), top_k)
    assert (indices == np.argsort(-wanted @ corpus.T, kind="stable")[:, :top_k]).all()
    assert (scores == np.take_along_axis(wanted @ corpus.T, indices, axis=1)).all()


@pytest.mark.once
def test_mistakes_are_named(embedder, checkpoint):
    with pytest.raises(ValueError, match="Siamese"):
        embedder.fit(X)
    with pytest.raises(ValueError, match="Did you mean query"):
        embedder.encode("cat", prompt_name="querry")
    with pytest.raises(ValueError, match="Did you mean mean"):
        presets.load(checkpoint(), "embedding", pooling="means")
    with pytest.warns(UserWarning, match="no trained dense layer 0"):
        untrained = presets.load(checkpoint(), "embedding", dense=[(8, "tanh")])
    with pytest.raises(ValueError, match="no trained dense layer 0"):
        untrained.encode("cat")


def test_encode_says_that_it_has_no_batch_size(embedder):
    with pytest.raises(TypeError, match="no batch_size to set"):
        embedder.encode(X, batch_size=64)
