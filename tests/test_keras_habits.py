"""What Keras users do by habit means the same here, also across a resume."""

import shutil
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.data.holdout import choose_held_out
from bertzoo.training import scores

import tiny
from test_resuming import RUN, X, Y, before_batch, press_ctrl_c

once = pytest.mark.once
OWN = RUN | {"learning_rate": None, "seed": 0}


@once
def test_validation_split_holds_out_some_of_each_label(classifier):
    x, y = tiny.texts(30), sorted([0, 1, 2] * 10)
    for seed, padded in ((None, False), (3, False), (None, True)):
        model, held = classifier(), sorted(choose_held_out("classification", x, y, 0.2, seed or 0))
        given = model.tokenizer.pad(x) if padded else x
        history = model.fit(given, y, epochs=1, validation_split=0.2, seed=seed, verbose=0)
        assert [y[at] for at in held] == [0, 0, 1, 1, 2, 2]
        loss = model.evaluate([x[at] for at in held], [y[at] for at in held])[0]
        assert history.history["val_loss"] == [pytest.approx(loss)]


@once
def test_a_resumed_run_takes_the_new_rate_and_refuses_another_loss(classifier, tmp_path):
    def run(rate, *callbacks, loss=None, **options):
        model = classifier()
        model.compile(keras.optimizers.Adam(rate), loss)
        model.fit(**OWN | options, checkpoint_dir=tmp_path, callbacks=callbacks)
        return float(model.optimizer.learning_rate.numpy())

    halve = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    assert run(1e-6, halve, epochs=1) == pytest.approx(5e-7)
    assert run(1e-6, epochs=2) == pytest.approx(5e-7)
    with pytest.raises(ValueError, match="finished, and the optimizer's learning_rate was"):
        run(1e-3, epochs=2)
    with pytest.raises(ValueError, match="the loss was the task's own"):
        run(1e-6, loss=lambda y, logits: keras.ops.mean(logits, -1), epochs=3)
    with pytest.warns(UserWarning, match="other settings"):
        assert run(1e-3, epochs=3) == pytest.approx(1e-3)


@once
def test_a_run_knows_all_the_weights_that_it_began_with(classifier, tmp_path):
    classifier().fit(**RUN, epochs=1, checkpoint_dir=tmp_path)
    for path in ("classifier", "qkv"):
        other = classifier()
        kernel = next(each for each in other.weights if each.path.endswith(f"{path}/kernel"))
        kernel.assign(kernel * 2)
        with pytest.raises(ValueError, match="another model's weights"):
            other.fit(**RUN, epochs=2, checkpoint_dir=tmp_path)


def test_steps_count_updates_however_keras_groups_them(classifier):
    model = classifier()
    model.compile(steps_per_execution=4)
    model.fit(**RUN, steps=10)
    assert int(model.optimizer.iterations.numpy()) == 10


@once
def test_steps_count_the_updates_of_an_optimizer_that_accumulates(classifier):
    model = classifier()
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2))
    model.fit(**OWN, steps=3)
    assert int(keras.ops.convert_to_numpy(model.optimizer.iterations)) == 3


def test_an_optimizer_that_was_saved_on_torch_is_this_backend_s_own(classifier):
    saved = keras.saving.serialize_keras_object(keras.optimizers.Adam())
    on_torch = {"module": "keras.src.backend.torch.optimizers.torch_adam"}
    assert keras.config.backend() != "torch" or saved["module"] == on_torch["module"]
    model = classifier()
    model.compile_from_config({"optimizer": saved | on_torch})
    assert type(model.optimizer) is type(keras.optimizers.Adam())


def test_backup_and_early_stopping_end_as_in_an_unbroken_run(classifier, tmp_path):
    def die():
        raise RuntimeError

    def run(*more):
        errors = [3.0, 1.0, 0.99, 4.0, 5.0, 6.0]
        judge = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: logs.update(error=errors[epoch])
        )
        stop = keras.callbacks.EarlyStopping("error", 0.1, 3, mode="min", restore_best_weights=True)
        callbacks = [judge, stop, keras.callbacks.BackupAndRestore(str(tmp_path / "backup")), *more]
        model = classifier()
        return model, model.fit(**RUN, epochs=6, seed=0, callbacks=callbacks).history

    whole, expected = run()
    assert not (tmp_path / "backup").exists()
    with pytest.raises(RuntimeError):
        run(before_batch(13, die))
    started = []
    resumed, history = run(keras.callbacks.LambdaCallback(lambda epoch, _: started.append(epoch)))
    assert (started, history["loss"]) == ([3, 4], expected["loss"])
    tiny.assert_same_weights(whole, resumed, 0)


@once
def test_a_signal_in_the_epoch_that_stops_early_does_not_prolong_the_run(classifier, tmp_path):
    def run(*more):
        stop = keras.callbacks.EarlyStopping("loss", min_delta=9, patience=1)
        return classifier().fit(**RUN, epochs=5, checkpoint_dir=tmp_path, callbacks=[stop, *more])

    signal = keras.callbacks.LambdaCallback(on_epoch_end=lambda at, _: at and press_ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        run(signal)
    assert run().epoch == [0, 1]


@once
def test_a_batch_that_would_fill_the_memory_is_split_for_the_same_update(
    classifier, monkeypatch, tmp_path
):
    def run(pages, **options):
        monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": pages, "SC_PAGE_SIZE": 4}.get)
        model, batches = classifier(), []
        count = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: batches.append(1)
        )
        model.fit(**RUN | {"batch_size": 4, "epochs": 1} | options, seed=0, callbacks=[count])
        return model, len(batches)

    (whole, count), (split, more) = run(2**30), run(100, checkpoint_dir=tmp_path)
    assert (count, more, run(100, accumulate=1)[1]) == (3, 12, 3)
    tiny.assert_same_weights(whole, split)
    assert run(2**30, checkpoint_dir=tmp_path, epochs=2)[1] == 12  # it resumes on a larger machine


@once
def test_keras_s_own_progress_bar(classifier, capsys):
    model, bar = classifier(), keras.callbacks.ProgbarLogger
    model.fit(X, Y, 3, epochs=2, callbacks=[bar()])
    assert "4/4" in capsys.readouterr().out
    assert model.evaluate(X, Y, callbacks=[bar()]) == model.evaluate(X, Y)
    assert model.predict(X, callbacks=[bar()]).shape == (len(X), 3)


@once
def test_training_is_recorded_whichever_weights_it_moved(gpt, tmp_path):
    model = presets.load(gpt, weights=False)
    presets.save(model, tmp_path / "fresh")
    for weight in model.weights:
        weight.trainable = weight.ndim > 1  # no bias will show it
    model.backbone.blocks[0].trainable = False
    model.fit(tiny.documents(4), steps=1, verbose=0)
    presets.save(model, tmp_path / "trained")
    model.save(tmp_path / "trained.keras")
    for each in (model, *(presets.load(tmp_path / it) for it in ("trained", "trained.keras"))):
        assert each.generate("the", 2) == model.generate("the", 2)
    with pytest.raises(ValueError, match="never trained"):
        presets.load(tmp_path / "fresh").generate("the")


@once
def test_each_call_that_truncates_says_so(classifier):
    model = classifier(max_length=8)
    with warnings.catch_warnings(record=True, action="default") as said:
        for _ in range(3):
            model.classify("cat " * 20)
    assert [each.filename for each in said if "Truncated 1" in str(each.message)] == [__file__] * 3


@once
def test_spaces_before_a_question_change_nothing(checkpoint):
    model = presets.load(checkpoint("RobertaForQuestionAnswering"))
    assert model.answer(" " * 600 + "who sat", "the cat sat") == model.answer(
        "who sat", "the cat sat"
    )


@once
def test_an_answer_longer_than_a_window_is_not_learnt_as_none(fresh):
    model, context = fresh("question-answering", max_length=12), "dog " + "cat " * 12
    with pytest.warns(UserWarning, match="do not fit in one window"):
        model.fit([("who", context)], [(context[4:], 4)], epochs=30, learning_rate=0.01, verbose=0)
    assert model.answer("who", context)[0].text.startswith("cat cat")


@once
def test_korean_answers_are_scored_by_characters():
    passages = ["그는 1990년에 《부산》을 썼다"] * 2
    assert scores.answer_scores([["《부산》"], ["1990년"]], ["부산", "1990년에"], passages) == (
        pytest.approx({"exact_match": 1 / 2, "f1": (1 + 10 / 11) / 2})
    )
    assert scores.answer_scores([["元 law"]], ["law"], ["The 元 law was long"])["f1"] == 2 / 3


@once
def test_a_format_1_run_keeps_its_own_hold_out_and_targets(tmp_path):
    stored = Path(__file__).parent / "stored/format-1-tagging-run"
    shutil.copytree(stored, tmp_path / "run")
    model = presets.load(tmp_path / "run/model", labels=["O", "S-X"])
    x, y = (
        [["a,a", "cat"], ["bad", "dog"], ["good"], ["cat"]],
        [["S-X", "O"], [*"OO"], ["O"], ["S-X"]],
    )
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(x, y, epochs=2, validation_split=0.25, checkpoint_dir=tmp_path / "run", verbose=0)
    tiny.assert_close(model.classifier.bias, np.load(stored / "bias.npy"), 1e-6)


@pytest.mark.once
def test_early_stopping_knows_which_way_one_of_keras_s_metrics_improves(fresh):
    model, stop = fresh("classification"), keras.callbacks.EarlyStopping("val_auc")
    model.compile(metrics=[keras.metrics.AUC(name="auc")])
    data = ["good", "bad"], [0, 1]
    model.fit(*data, epochs=1, validation_data=data, callbacks=stop, verbose=0)
    assert stop.monitor_op(2, 1)


@once
def test_a_model_that_jax_compiled_is_not_compiled_by_torch(pretrained):
    inputs = pretrained.backbone.input
    model = keras.Model(inputs, pretrained.backbone(inputs)["pooled_output"])
    with warnings.catch_warnings(action="ignore"):
        model.compile_from_config({"optimizer": "sgd", "jit_compile": True})
    assert model.jit_compile == (keras.config.backend() != "torch")
