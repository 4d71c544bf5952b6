import importlib.util
import json
import os
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

from bertzoo import presets, startup

import tiny
from tiny import assert_close

TEXTS = ["the cat sat", ("Ann left", "학교는 부산에 있다")]
CONTRACT = {
    "BertModel": "last_hidden_state",
    "BertForPreTraining": "prediction_logits",
    "BertForMaskedLM": "logits",
    "BertForSequenceClassification": "logits",
    "BertForTokenClassification": "logits",
    "BertForQuestionAnswering": "start_logits",
    "BertForMultipleChoice": "logits",
}


def main_output(model, padded):
    outputs = model(padded)
    if isinstance(outputs, dict):
        return outputs.get("mlm_logits", outputs.get("sequence_output"))
    return outputs[..., 0] if model.task == "question-answering" else outputs


@pytest.mark.parametrize("architecture", CONTRACT)
def test_each_kind_of_model_comes_in_and_goes_back_out(checkpoint, architecture, tmp_path):
    from transformers import AutoTokenizer

    model = presets.load(checkpoint(architecture))
    padded = model.tokenizer.pad(TEXTS)
    if model.task == "multiple-choice":
        padded = {name: array[None] for name, array in padded.items()}
    presets.save(model, tmp_path / "folder")
    model.save(tmp_path / "file.keras")
    ours = main_output(model, padded)
    for folder in (checkpoint(architecture), tmp_path / "folder"):
        theirs = tiny.oracle(folder, architecture)(**tiny.their_inputs(padded))
        assert_close(ours, theirs[CONTRACT[architecture]])
    assert json.loads((tmp_path / "folder/config.json").read_text())["architectures"] == [
        architecture
    ]
    their_ids = AutoTokenizer.from_pretrained(tmp_path / "folder")(*TEXTS[1])["input_ids"]
    assert their_ids == model.tokenizer(TEXTS[1]).token_ids
    for path in ("folder", "file.keras"):
        back = presets.load(tmp_path / path)
        assert (back.task, back.options) == (model.task, model.options)
        assert_close(main_output(back, padded), ours, 1e-6)


def test_a_trained_model_opens_in_a_new_process_on_another_backend(fresh, tmp_path):
    model = fresh("classification", max_length=50)
    model.fit(["good", "bad"], [5, 1], verbose=0)
    model.save(tmp_path / "file.keras")
    presets.save(model, tmp_path / "folder")
    with zipfile.ZipFile(tmp_path / "file.keras") as archive:
        assert b"adam" not in archive.read("model.weights.h5").lower()
    installed = [name for name in tiny.BACKENDS if importlib.util.find_spec(name)]
    other = installed[installed.index(keras.config.backend()) - 1]
    code = """if True:
        import json, sys, bertzoo, keras
        for model in keras.saving.load_model(sys.argv[1]), bertzoo.presets.load(sys.argv[2]):
            print(json.dumps([model.labels, model.max_length, model.predict(["Ann"]).tolist()]))
    """
    result = tiny.run_python(
        code, tmp_path / "file.keras", tmp_path / "folder", KERAS_BACKEND=other
    )
    from_file, from_folder = map(json.loads, result.stdout.splitlines())
    for labels, max_length, probabilities in (from_file, from_folder):
        assert (labels, max_length) == ([1, 5], 50)
        assert_close(np.array(probabilities), model.predict(["Ann"]), 1e-5)


def test_a_keras_file_keeps_the_users_optimizer_and_can_change_task(classifier, tmp_path):
    model = classifier()
    model.compile(
        keras.optimizers.Adam(1e-3), metrics=[keras.metrics.SparseTopKCategoricalAccuracy(2)]
    )
    model.fit(["cat", "dog"], [0, 1], epochs=2, verbose=0)
    model.save(tmp_path / "file.keras")
    back = presets.load(tmp_path / "file.keras")
    assert int(back.optimizer.iterations) == 2
    assert back.evaluate(["cat"], [1]) == pytest.approx(model.evaluate(["cat"], [1]))
    bare = presets.load(tmp_path / "file.keras", "backbone", dtype="mixed_bfloat16")
    assert bare.compute_dtype == "bfloat16"
    tiny.assert_same_weights(bare.backbone, model.backbone, 0)


@pytest.mark.once
@pytest.mark.parametrize("name", ["folder", "file.keras"])
def test_a_save_stopped_at_any_point_leaves_one_whole_model(
    checkpoint, name, tmp_path, monkeypatch
):
    old = presets.load(checkpoint(num_hidden_layers=1))
    new = presets.load(checkpoint("BertForSequenceClassification"), max_length=20)
    outcomes = set()
    for allowed in range(20):
        presets.save(old, tmp_path / name)
        calls = iter(range(allowed))

        def dying(function, calls=calls):
            def call(*arguments):
                if next(calls, None) is None:
                    raise KeyboardInterrupt
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            for operation in ("fsync", "rename", "replace"):
                patch.setattr(os, operation, dying(getattr(os, operation)))
            try:
                presets.save(new, tmp_path / name)
                finished = True
            except KeyboardInterrupt:
                finished = False
        found = presets.load(tmp_path / name)
        expected = old if found.task == old.task else new
        assert found.max_length == expected.max_length
        tiny.assert_same_weights(found, expected, 0)
        outcomes.add(found.task)
        if finished:
            break
    assert finished
    assert outcomes == {old.task, new.task}


@pytest.mark.once
def test_saving_leaves_other_files_alone(pretrained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        presets.save(pretrained, tmp_path)
    ours = {"README.md", "config.json", "model.safetensors", "tokenizer.json"}
    assert {path.name for path in tmp_path.iterdir()} == ours | {
        "notes.txt",
        "tokenizer_config.json",
    }
    (tmp_path / "config.json").write_text('{"port": 80}')
    with pytest.raises(FileExistsError, match="not a model's"):
        presets.save(pretrained, tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"port": 80}'


@pytest.mark.once
def test_a_cut_off_keras_file_is_named(pretrained, tmp_path):
    path = Path(tmp_path / "file.keras")
    pretrained.save(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="cut off"):
        presets.load(path)


@pytest.mark.once
def test_start_up_announces_every_class_that_can_be_saved(pretrained):
    registered = {name for name in keras.saving.get_custom_objects() if name.startswith("bertzoo>")}
    assert registered == {f"bertzoo>{name}" for name in startup.SAVED_CLASSES}
    assert [
        startup.saved_class(name).__name__ for name in startup.SAVED_CLASSES
    ] == startup.SAVED_CLASSES
