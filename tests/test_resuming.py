import json
import random
import shutil
import signal

import keras
import numpy as np
import pytest
import safetensors.numpy

from bertzoo import presets
from bertzoo.backends.distribution import Accelerator, distribution
from bertzoo.training.run_state import CheckpointFolder

import tiny

X, Y = tiny.texts(11), [index % 3 for index in range(11)]
DROPOUT = {"dropout": 0.2, "attention_dropout": 0.2}
RUN = {"x": X, "y": Y, "batch_size": 3, "learning_rate": 1e-3, "verbose": 0}


def before_batch(number, action):
    counter = iter(range(10**6))
    return keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: next(counter) == number and action()
    )


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def steps_in(folder):
    return [int(path.stem.removeprefix("step-")) for path in CheckpointFolder(folder).files()]


@pytest.mark.parametrize("case", ["float16", "moving average"])
def test_ctrl_c_then_the_same_call_ends_as_if_never_stopped(classifier, tmp_path, case):
    def run(folder, *callbacks, **options):
        model = classifier(dtype="mixed_float16" if case == "float16" else None, **DROPOUT)
        if case == "float16":
            options |= {"accumulate": 2, "recompute": True}
        else:
            model.compile(keras.optimizers.Adam(use_ema=True))
            options |= {"learning_rate": None}
        log = keras.callbacks.CSVLogger(folder / "log.csv")
        options |= {"checkpoint_dir": folder, "callbacks": [log, *callbacks]}
        return model, model.fit(**RUN | options, epochs=3, validation_data=(X, Y))

    whole, expected = run(tmp_path / "whole", seed=5)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, before_batch(5, press_ctrl_c), seed=np.int64(5))
    assert steps_in(tmp_path) == [5]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed, history = run(tmp_path)
    tiny.assert_same_weights(whole, resumed, 0)
    assert (history.epoch, steps_in(tmp_path)) == ([0, 1, 2], [12])
    assert history.history["val_loss"] == expected.history["val_loss"]
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 4
    tiny.assert_same_weights(whole, run(tmp_path)[0], 0)  # finished: it only loads


PRETRAIN = """
import os, sys, threading
from bertzoo import cli, storage

_, how, when, *arguments = sys.argv
flush, calls = storage._flush, iter(range(10**6))

def flush_or_die(path):
    if path.name.startswith("step-") and next(calls) == 2:
        if how == "saving":
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), 9)
        threading.Timer(float(when), os.kill, (os.getpid(), int(how))).start()
    flush(path)

storage._flush = flush_or_die if how else flush
sys.argv[1:] = arguments
cli.main()
"""


def test_killed_at_any_moment_the_command_resumes_to_the_same_weights(tmp_path):
    (tmp_path / "text.txt").write_text("\n\n".join(tiny.documents(30)))
    flags = "--from-scratch --vocab-size 90 --num-layers 1 --hidden-size 16 --max-length 32"
    flags += " --steps 120 --batch-size 2 --checkpoint-every 2 --dtype float32 --json"

    def run(name, how="", when=0):
        arguments = ["pretrain", tmp_path / "text.txt", "--output", tmp_path / name, *flags.split()]
        return tiny.run_python(PRETRAIN, how, when, *arguments, check=not how)

    whole, rng = run("whole"), random.Random(0)
    assert "Found 30 documents" in whole.stderr
    assert run("broken", "saving").returncode == -signal.SIGKILL
    assert steps_in(tmp_path / "broken/checkpoints") == [2, 4]
    if keras.config.backend() == "torch":  # signals are alike on all, and the others start slowly
        assert run("broken", 9, rng.uniform(0, 0.05)).returncode == -signal.SIGKILL
        stopped = run("broken", 15, rng.uniform(0, 0.05))
        assert (stopped.returncode, "Run it again" in stopped.stderr) == (-signal.SIGTERM, True)
    resumed = run("broken")
    assert "Resuming" in resumed.stderr
    assert json.loads(resumed.stdout)["val_loss"] == json.loads(whole.stdout)["val_loss"]
    first, second = (
        safetensors.numpy.load_file(tmp_path / name / "model.safetensors")
        for name in ("whole", "broken")
    )
    np.testing.assert_equal(first, second)
    assert not list(tmp_path.glob("broken/checkpoints/.*"))


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(
    classifier, tmp_path, monkeypatch
):
    # As on a GPU, where the losses are read in another thread.
    monkeypatch.setattr(distribution, "accelerators", lambda: [Accelerator("GPU", True)])
    model, seen = classifier(), []

    class Spoil(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 2:
                self.model.classifier.bias.assign([np.nan] * 3)

        def on_epoch_end(self, epoch, logs=None):
            seen.append(epoch)

    with pytest.raises(FloatingPointError, match="step-00000001"):
        model.fit(**RUN, callbacks=[Spoil()], checkpoint_dir=tmp_path, checkpoint_every=1)
    with pytest.warns(UserWarning, match="learning_rate was 0.001 and is now 0.0001"):
        model.fit(**RUN | {"learning_rate": 1e-4}, checkpoint_dir=tmp_path)
    assert np.isfinite(model.predict(X)).all()
    with pytest.raises(FloatingPointError, match="no longer finite"):
        model.fit(**RUN, callbacks=[Spoil()])
    assert not seen


@pytest.mark.once
def test_a_run_can_be_lengthened_but_not_swapped(classifier, checkpoint, tmp_path):
    folder = tmp_path / "run"
    run = RUN | {"checkpoint_dir": folder, "epochs": 2, "seed": 0}
    classifier().fit(**run | {"epochs": 1})
    model = classifier()
    assert model.fit(**run).epoch == [0, 1]
    assert int(model.optimizer.iterations) == 8

    stranger = classifier()
    stranger.backbone.embeddings.norm.beta.assign(np.ones(32))
    deeper = checkpoint("BertForSequenceClassification", num_labels=3)
    for other, changes, reason in [
        (classifier(), {"y": Y[::-1]}, "other data"),
        (classifier(), {"x": X[::-1]}, "other data"),
        (classifier(), {"validation_data": (X, Y)}, "other validation data"),
        (classifier(), {"batch_size": 4}, "batch_size was 3 and is now 4"),
        (classifier(), {"seed": 1}, "seed was 0"),
        (classifier(), {"optimizer": "lamb"}, "optimizer was adamw"),
        (classifier(), {"epochs": 1}, "done 8 batches"),
        (classifier(), {"learning_rate": 0.5}, "finished, and learning_rate was"),
        (classifier(freeze=True), {}, "freeze was False"),
        (presets.load(deeper, labels=[0, 1, 2]), {}, "num_layers was 1 and is now 2"),
        (stranger, {}, "another model's weights"),
    ]:
        with pytest.raises(ValueError, match=reason):
            other.fit(**run | changes)
    with CheckpointFolder(folder).claimed(), pytest.raises(OSError, match="Another run"):
        model.fit(**run)

    [file] = CheckpointFolder(folder).files()
    newer = shutil.copy(file, folder / "step-00000009.safetensors")
    safetensors.numpy.save_file({}, newer, {"format_version": "99"})
    with pytest.raises(ValueError, match="format 99"):
        model.fit(**run)
    newer.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        model.fit(**run)


@pytest.mark.once
def test_watchers_of_a_resumed_or_repeated_run_keep_the_best(classifier, tmp_path):
    def run(*callbacks):
        scores = [3.0, 1.0, 2.0, 4.0, 5.0, 6.0]
        judge = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: logs.update(error=scores[epoch])
        )
        best = keras.callbacks.ModelCheckpoint(
            tmp_path / "{epoch}.keras", "error", 0, True, mode="min"
        )
        stop = keras.callbacks.EarlyStopping("error", patience=2, mode="min")
        model, callbacks = classifier(), [judge, best, stop, *callbacks]
        return model, model.fit(**RUN, epochs=6, checkpoint_dir=tmp_path, callbacks=callbacks).epoch

    with pytest.raises(KeyboardInterrupt):
        run(before_batch(9, press_ctrl_c))
    restore = keras.callbacks.LambdaCallback(
        on_train_end=lambda logs: restore.model.classifier.bias.assign([1, 2, 3])
    )
    (first, epochs), (again, same_epochs) = run(restore), run()
    assert epochs == same_epochs == [0, 1, 2, 3]
    assert sorted(path.stem for path in tmp_path.glob("*.keras")) == ["1", "2"]
    tiny.assert_same_weights(first, again, 0)


@pytest.mark.once
def test_a_checkpoint_finds_its_variables_whatever_their_order(classifier, tmp_path, monkeypatch):
    run = RUN | {"epochs": 2, "seed": 0}
    (whole := classifier(**DROPOUT)).fit(**run)
    with pytest.raises(KeyboardInterrupt):
        classifier(**DROPOUT).fit(
            **run, checkpoint_dir=tmp_path, callbacks=before_batch(3, press_ctrl_c)
        )
    resumed = classifier(**DROPOUT)
    for name in ("variables", "trainable_variables"):
        usual = getattr(keras.Layer, name).fget
        monkeypatch.setattr(type(resumed), name, property(lambda self, get=usual: get(self)[::-1]))
    resumed.fit(**run, checkpoint_dir=tmp_path)
    tiny.assert_same_weights(whole, resumed, 1e-6)
