import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.data.holdout import choose_held_out
from bertzoo.training.batches import Batching
from bertzoo.training.examples import ExampleBatches
from bertzoo.training.recipe import WarmupThenDecay
from bertzoo.training.rows import read_rows

import tiny
from tiny import array, assert_close, assert_same_weights, assert_weights_equal_theirs

X = tiny.texts(11)
Y = [index % 3 for index in range(11)]


@pytest.fixture
def oracle(classifier):
    return tiny.oracle(classifier.args[0], "BertForSequenceClassification")


def their_losses(oracle, model):
    import torch

    logits = oracle(**tiny.their_inputs(model.tokenizer.pad(X))).logits
    return torch.nn.functional.cross_entropy(logits, torch.tensor(Y), reduction="none")


def test_packed_gradients_equal_transformers_padded_ones(classifier, oracle):
    import torch

    model, weights = classifier(), np.linspace(0, 2, 11)
    expected = (their_losses(oracle, model) * torch.tensor(weights * np.take([1, 3, 1], Y))).mean()
    expected.backward()
    torch.optim.SGD(oracle.parameters(), lr=1.0).step()
    model.compile(keras.optimizers.SGD(1.0))
    history = model.fit(X, Y, epochs=1, sample_weight=weights, class_weight={1: 3}, verbose=0)
    assert history.history["loss"] == [pytest.approx(expected.item(), rel=1e-5)]
    assert_weights_equal_theirs(model, oracle, 2e-5)


def test_a_step_of_the_recipe_is_the_same_on_each_backend(classifier, oracle):
    """Each is held to one reference, worked out by hand. The texts repeat token ids."""
    import torch

    model = classifier()
    (5 * their_losses(oracle, model)).mean().backward()
    assert torch.nn.utils.clip_grad_norm_(oracle.parameters(), 1.0) > 1
    with torch.no_grad():
        for weight in oracle.parameters():
            weight *= 1 - 0.01 * 0.5 * (weight.ndim > 1)
            weight -= 0.01 * weight.grad / (weight.grad.abs() + 1e-6 / 0.001**0.5)
    model.fit(
        X, Y, epochs=1, learning_rate=0.01, weight_decay=0.5, sample_weight=[5] * 11, verbose=0
    )
    assert_weights_equal_theirs(model, oracle, 3e-5)


def test_logs_and_metrics_are_true_with_empty_slots(classifier):
    model = classifier()
    probabilities, weights = model.predict(X), np.linspace(0, 2, 11)
    right = probabilities.argmax(axis=1) == Y
    surprise = -np.log(probabilities[np.arange(11), Y])
    expected = {
        "loss": (surprise * weights).mean(),
        "accuracy": right.mean(),
        "weighted": np.average(right, weights=weights),
        "sparse_categorical_crossentropy": surprise.mean(),
    }
    model.compile(
        keras.optimizers.SGD(0.0),
        metrics=["accuracy", keras.metrics.SparseCategoricalCrossentropy()],
        weighted_metrics=[keras.metrics.SparseCategoricalAccuracy(name="weighted")],
    )
    history = model.fit(
        X, Y, 5, 2, 0, sample_weight=weights, validation_data=(X, Y, weights)
    ).history
    for name, value in expected.items():
        assert history[name] + history[f"val_{name}"] == pytest.approx([value] * 4, rel=1e-4)


def test_binary_metrics_and_one_hot_losses(checkpoint):
    from sklearn import metrics

    model = presets.load(checkpoint("BertForSequenceClassification"), labels=[0, 1])
    y, probabilities = [label % 2 for label in Y], model.predict(X)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(loss=loss, metrics=[keras.metrics.AUC(num_thresholds=100_000)])
    assert model.evaluate(X, y) == pytest.approx(
        [metrics.log_loss(y, probabilities), metrics.roc_auc_score(y, probabilities[:, 1])],
        rel=1e-3,
    )


@pytest.mark.once
def test_each_example_comes_once_an_epoch_with_one_weight(classifier):
    examples = classifier().examples(read_rows(tiny.texts(50), [0] * 50))
    examples.targets[:] = np.arange(50)
    batches = ExampleBatches(examples, Batching(8, seed=1))
    batches.plan(14)
    epochs = [[batches.share(step, 0) for step in range(first, first + 7)] for first in (0, 7)]
    for epoch in epochs:
        assert sorted(np.concatenate([y[weights > 0] for _, y, weights in epoch])) == list(
            range(50)
        )
        assert len({weight for *_, weights in epoch for weight in weights if weight}) == 1
    assert {frozenset(y) for _, y, _ in epochs[0]} != {frozenset(y) for _, y, _ in epochs[1]}
    assert batches.share(3, 0)[1].tolist() == epochs[0][3][1].tolist()


def test_accumulating_equals_a_larger_batch(classifier):
    whole, split = classifier(), classifier()
    options = {"epochs": 2, "learning_rate": 1e-3, "seed": 0, "verbose": 0}
    whole.fit(X, Y, batch_size=6, **options)
    split.fit(X, Y, batch_size=3, accumulate=2, **options)
    assert_same_weights(whole, split, 2e-5)


def test_a_seed_repeats_a_run_with_dropout_also_when_recomputing(classifier):
    models = [classifier(dropout=0.3, attention_dropout=0.3) for _ in range(3)]
    for model, seed, recompute in zip(models, (1, 1, 2), (False, True, False), strict=True):
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(X, Y, epochs=3, seed=seed, recompute=recompute, verbose=0)
    assert_same_weights(models[0], models[1], 1e-4)
    assert not np.allclose(models[0].predict(X), models[2].predict(X), atol=1e-3)


@pytest.mark.parametrize(
    ("labels", "dtype"), [([1, 2, 3, 4, 5], "float32"), (["yes", "no"], "mixed_bfloat16")]
)
def test_learns_and_answers_with_the_users_own_labels(fresh, labels, dtype):
    model, x = fresh("classification", dtype=dtype), tiny.WORDS[: len(labels)]
    before = model.features("cat")
    model.fit(x, np.array(labels), epochs=60, learning_rate=1e-2, verbose=0)
    assert model.labels == sorted(labels)
    answers = [each.label for each in model.classify(x)]
    assert (answers, type(answers[0])) == (labels, type(labels[0]))
    assert not np.allclose(model.features("cat"), before, atol=0.01)


def test_a_second_fit_learns_and_so_does_one_after_loading(classifier, tmp_path):
    model = classifier()
    losses = [model.evaluate(X, Y)[0]]
    for run in range(3):
        if run == 2:
            model.save(tmp_path / "file.keras")
            model = keras.saving.load_model(tmp_path / "file.keras")
        model.fit(X, Y, learning_rate=1e-3, verbose=0)
        losses.append(model.evaluate(X, Y)[0])
    assert (np.diff(losses) < -0.01).all()


def test_float16_stays_finite_and_scales_its_loss(classifier):
    model = classifier(dtype="mixed_float16")
    padded = model.tokenizer.pad(["cat " * 14, "", ""])
    padded["padding_mask"][2] = False
    assert np.isfinite(array(model(padded))).all()
    before = array(model.backbone.embeddings.tokens).copy()
    model.fit(padded, [0, 1, 2], epochs=8, verbose=0)
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    steps = int(model.optimizer.iterations)
    model.train_on_batch(padded, np.arange(3))  # the padded path, with its row of padding alone
    assert int(model.optimizer.iterations) == steps + 1
    assert all(np.isfinite(array(weight)).all() for weight in model.weights)
    assert not np.array_equal(array(model.backbone.embeddings.tokens), before)


def test_run_length_and_several_shapes(classifier, monkeypatch, capsys):
    monkeypatch.setattr("bertzoo.backends.hardware.tokens_per_compilation", lambda: 0)
    model, x = classifier(), [*tiny.texts(39, longest=4), "cat " * 120]
    history = model.fit(x, [0] * 40, batch_size=4, steps=13, validation_split=0.0, seed=0)
    assert (int(model.optimizer.iterations), history.epoch) == (13, [0, 1])
    out, err = capsys.readouterr()
    assert (out, f"{keras.config.backend()} on" in err, "float32" in err) == ("", True, True)
    history = model.fit(X, Y, 2, 4, 0, initial_epoch=2, steps_per_epoch=3, validation_split=0.3)
    assert (int(model.optimizer.iterations), history.epoch) == (6, [2, 3])
    held = [[part[at] for at in choose_held_out("classification", X, Y, 0.3, 0)] for part in (X, Y)]
    assert history.history["val_loss"][-1] == pytest.approx(model.evaluate(*held)[0])


def test_callbacks_watch_whole_set_metrics(classifier, tmp_path):
    model = classifier()
    stop = keras.callbacks.EarlyStopping("val_f1", patience=1, restore_best_weights=True)
    keep = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.keras", "val_matthews", save_best_only=True
    )
    history = model.fit(
        X,
        Y,
        epochs=9,
        learning_rate=1e-7,
        validation_data=(X, Y),
        callbacks=[stop, keep],
        verbose=0,
    )
    assert history.epoch == [0, 1]
    scores = presets.load(tmp_path / "best.keras").evaluate(X, Y, return_dict=True)
    assert scores == pytest.approx({name: history.history[f"val_{name}"][0] for name in scores})


def test_datasets_give_the_same_rows_as_lists(classifier):
    import torch

    model, pairs = classifier(), list(zip(X, X[::-1], strict=True))
    padded, expected = model.tokenizer.pad(pairs), model.evaluate(pairs, Y)

    class Own(keras.utils.PyDataset):
        num_batches = 3

        def __getitem__(self, index):
            part = slice(4 * index, 4 * index + 4)
            return model.tokenizer.pad(pairs[part]), np.array(Y[part])

    datasets = [Own(), torch.utils.data.DataLoader(list(zip(pairs, Y, strict=True)), batch_size=4)]
    assert model.evaluate(padded, Y) == pytest.approx(expected)
    assert_close(model.predict(torch.utils.data.DataLoader(X, batch_size=4)), model.predict(X))
    tf = pytest.importorskip("tensorflow")
    for x in (padded, (X, X[::-1]), np.array(pairs)):
        datasets.append(tf.data.Dataset.from_tensor_slices((x, Y)).batch(4))
    for dataset in datasets:
        assert model.evaluate(dataset) == pytest.approx(expected)
    endless = tf.data.Dataset.from_tensor_slices((X, Y)).batch(4).repeat()
    with pytest.raises(ValueError, match="never ends"):
        model.fit(endless)
    model.fit(endless, steps_per_epoch=2, epochs=2, validation_data=Own(), verbose=0)
    assert int(model.optimizer.iterations) == 4


@pytest.mark.once
def test_the_schedule_rises_then_falls_and_wastes_no_step():
    rates = [float(WarmupThenDecay(1.0, warmup=2, updates=6)(step)) for step in range(7)]
    assert rates == [0.5, 1, 1, 0.75, 0.5, 0.25, 0]


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "targets are missing"),
        ({"y": Y[:3]}, "11 examples, but y has 3"),
        ({"y": [*Y[:10], 7]}, "position 10 has the label 7"),
        ({"y": [*Y[:10], None]}, "position 10 is missing"),
        ({"y": [0.5] * 11}, "regression"),
        ({"y": np.eye(3)[Y]}, "one label"),
        ({"x": [], "y": []}, "no examples"),
        ({"validation_data": (X, [9] * 11)}, "label 9"),
        ({"validation_split": 1.0}, "leaves 0"),
        ({"sample_weight": [-1] * 11}, "sample_weight"),
        ({"class_weight": {"cat": 2}}, "class_weight has the label 'cat'"),
        ({"batch_size": 0}, "batch_size"),
        ({"steps": 2, "epochs": 2}, "not both"),
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "optimizer of your own"),
    ],
)
def test_mistakes_are_named_before_training(classifier, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        classifier().fit(**{"x": X, "y": Y} | arguments)


@pytest.mark.once
def test_compile_mistakes(classifier):
    model = classifier()
    for loss in ("sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy()):
        with pytest.raises(ValueError, match="from_logits"):
            model.compile("adam", loss)
    model.compile("adam")
    with pytest.raises(ValueError, match="learning_rate"):
        model.fit(X, Y, learning_rate=1e-3)


def test_the_logged_loss_is_the_mean_over_steps_whatever_their_rows(classifier):
    model = classifier()
    model.compile(keras.optimizers.SGD(0.0))
    few, many = (model.tokenizer.pad(tiny.texts(count)) for count in (1, 5))
    losses = [model.test_on_batch(x, np.zeros(len(x["token_ids"])))[0] for x in (few, many)]

    def steps():
        yield from ((x, np.zeros(len(x["token_ids"]))) for x in (few, many))

    logged = keras.Model.evaluate(model, steps(), verbose=0)[0]
    assert logged == pytest.approx(np.mean(losses), rel=1e-5)
