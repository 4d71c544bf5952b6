import keras
import numpy as np
import pytest

from bertzoo import Siamese, presets

import tiny
from tiny import array

A, B, C = (tiny.texts(7, seed=seed) for seed in (1, 2, 3))
PAIRS, TRIPLES = list(zip(A, B, strict=True)), list(zip(A, B, C, strict=True))
SCORES, LABELS = [0, 5, 2.5, 1, 4.2, 3, 0.5], [0, 1, 2, 0, 1, 2, 1]


@pytest.fixture
def folder(checkpoint):
    return checkpoint("BertModel", num_hidden_layers=1)


@pytest.mark.parametrize(
    ("objective", "x", "y", "pooling"),
    [
        # The gradient of a maximum tests floats for equality, which fails in unoptimized XLA.
        pytest.param("nli", PAIRS, LABELS, "max", marks=pytest.mark.usual_xla),
        ("sts", PAIRS, SCORES, "mean"),
        ("contrastive", TRIPLES, None, "cls"),
        pytest.param("triplet", TRIPLES, None, "mean", marks=pytest.mark.once),
    ],
)
def test_loss_and_gradients_equal_sentence_transformers(folder, objective, x, y, pooling):
    import torch
    from sentence_transformers.sentence_transformer import losses

    theirs = tiny.sentence_transformer(folder, {"pooling_mode": pooling})
    embedder = presets.load(folder, "embedding", pooling=pooling)
    ours = Siamese(embedder, objective, labels=[0, 1, 2] if objective == "nli" else None)
    loss = {
        "nli": lambda: losses.SoftmaxLoss(theirs, 32, 3),
        "sts": lambda: losses.CosineSimilarityLoss(theirs),
        "contrastive": lambda: losses.MultipleNegativesRankingLoss(theirs),
        "triplet": lambda: losses.TripletLoss(theirs),
    }[objective]()
    if objective == "nli":
        ours.classifier.set_weights([array(loss.classifier.weight).T, array(loss.classifier.bias)])
    targets = y and torch.tensor(y if objective == "nli" else np.divide(y, 5))
    expected = loss([theirs.preprocess(list(column)) for column in zip(*x, strict=True)], targets)
    expected.backward()
    torch.optim.SGD(theirs.parameters(), lr=1.0).step()

    ours.compile(keras.optimizers.SGD(1.0))
    padded = embedder.tokenizer.pad([text for example in x for text in example])
    padded = {name: rows.reshape(7, len(x[0]), -1) for name, rows in padded.items()}
    results = [ours.evaluate(data, y, return_dict=True)["loss"] for data in (x, padded)]
    results += ours.fit(x, y, epochs=1, verbose=0).history["loss"]
    assert results == pytest.approx([expected.item()] * 3, rel=1e-4)
    tiny.assert_weights_equal_theirs(embedder, theirs[0].auto_model, 5e-5)
    assert len(array(ours(padded))) == len(ours.predict(x)) == 7


def test_duplicates_and_empty_slots_are_no_negatives(folder):
    embedder = presets.load(folder, "embedding")
    x = [("cat", "dog"), ("cat", "bird", "mat"), ("park", "dog", "cat"), ("good", "bad")]
    candidates = [
        ["dog", "mat", "bad"],
        ["bird", "mat", "bad"],
        ["dog", "bird", "mat", "cat", "bad"],
        ["bad", "dog", "bird", "mat", "dog", "cat"],
    ]
    logits = [
        20 * embedder.similarity(each[0], row) for each, row in zip(x, candidates, strict=True)
    ]
    losses = [np.logaddexp.reduce(row) - row[0] for row in logits]
    model = Siamese(embedder, "contrastive")
    model.compile(keras.optimizers.SGD(0.0))
    accuracy = np.mean([row.argmax() == 0 for row in logits])
    assert model.evaluate(x) == pytest.approx([np.mean(losses), accuracy], rel=1e-4)
    alone = ("ran", "sat")  # in a step of its own, among three empty slots: its loss is 0
    logs = model.fit(
        [*x, alone], batch_size=4, epochs=1, shuffle=False, validation_data=[*x, alone], verbose=0
    )
    assert logs.history["loss"] + logs.history["val_loss"] == pytest.approx(
        [sum(losses) / 5] * 2, rel=1e-4
    )


def test_nli_then_sts_trains_one_embedder(fresh, tmp_path):
    from scipy import stats

    embedder = fresh("embedding", dense=[(16, "tanh")], dtype="mixed_bfloat16")
    labels = [["no", "maybe", "yes"][at] for at in LABELS]
    nli, sts = Siamese(embedder, "nli"), Siamese(embedder, "sts")
    nli.fit(PAIRS, labels, epochs=40, learning_rate=1e-2, verbose=0)
    assert [nli.labels[at] for at in nli.predict(PAIRS).argmax(axis=1)] == labels
    sts.fit(PAIRS, SCORES, epochs=60, learning_rate=3e-3, verbose=0)
    cosines = np.diag(embedder.similarity(A, B))
    assert np.median(abs(cosines - np.divide(SCORES, 5))) < 0.1
    scores = sts.evaluate(PAIRS, SCORES, return_dict=True)
    assert scores["spearman"] == pytest.approx(stats.spearmanr(cosines, SCORES)[0], abs=0.04)
    assert scores["pearson"] == pytest.approx(stats.pearsonr(cosines, SCORES)[0], abs=0.01)

    nli.save(tmp_path / "nli.keras")
    again = keras.saving.load_model(tmp_path / "nli.keras")
    assert again.labels == nli.labels
    tiny.assert_same_weights(again, nli, 0)
    presets.save(sts, tmp_path / "folder")
    tiny.assert_same_weights(presets.load(tmp_path / "folder"), embedder, 0)


@pytest.mark.once
@pytest.mark.parametrize(
    ("scores", "options", "cosines"),
    [
        ([0, 4.5], {}, [0, 0.9]),
        ([0.2, 1], {}, [0.2, 1]),
        ([-1, 0.5], {}, [-1, 0.5]),
        ([10, 80], {}, [0.1, 0.8]),
        ([-3, 3], {}, [0, 1]),
        ([1, 4], {"score_range": (1, 7)}, [0, 0.5]),
    ],
)
def test_scores_are_brought_to_the_scale_of_a_cosine(folder, scores, options, cosines):
    model = Siamese(presets.load(folder, "embedding"), "sts", **options)
    expected = np.mean((model.predict(PAIRS[:2]) - cosines) ** 2)
    assert model.evaluate(PAIRS[:2], scores) == pytest.approx(expected, rel=1e-4)


@pytest.mark.once
@pytest.mark.parametrize(
    ("objective", "options", "x", "y", "message"),
    [
        ("cosine", {}, PAIRS, SCORES, "no objective 'cosine'"),
        ("sts", {}, A, SCORES, "is a pair. The one at position 0"),
        ("sts", {}, [*PAIRS[:6], ("a", None)], SCORES, "position 6 is missing"),
        ("sts", {"score_range": (0, 1)}, PAIRS, SCORES, "position 1 is 5.0, outside 0 to 1"),
        ("sts", {}, PAIRS, None, "targets are missing"),
        ("nli", {}, PAIRS, SCORES, "regression"),
        ("triplet", {}, PAIRS, None, "and a negative"),
        ("contrastive", {}, PAIRS, LABELS, "takes no y"),
    ],
)
def test_mistakes_are_named(folder, objective, options, x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Siamese(presets.load(folder, "embedding"), objective, **options).fit(x, y)
