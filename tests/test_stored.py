"""What users saved in each format version still opens, and gives the same answers."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.storage import FORMAT_VERSION
from bertzoo.training import format_1
from bertzoo.training.recipe import Recipe
from bertzoo.training.variable_names import named_variables

from stored import make
from tiny import assert_close

FOLDERS = [Path(make.__file__).with_name(f"format-{n + 1}") for n in range(FORMAT_VERSION)]


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


@pytest.mark.parametrize(
    "path",
    [
        folder / f"{name}{suffix}"
        for folder in FOLDERS
        for name in expected(folder)
        for suffix in ("", ".keras")
        if name != "half-run"
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_stored_model_opens_whole(path):
    model, wanted = presets.load(path), expected(path.parent)[path.stem]
    assert_close(np.array(make.outputs(model)), np.array(wanted["outputs"]))
    options = json.loads(json.dumps(model.product().options))
    assert {name: options[name] for name in wanted["options"]} == wanted["options"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_run_resumes_and_ends_as_it_would_have(folder, tmp_path, capsys):
    shutil.copytree(folder / "half-run", tmp_path / "run")
    model = presets.load(folder / "classification")
    model.fit(make.X, make.Y, **make.RUN | {"verbose": 2}, checkpoint_dir=tmp_path / "run")
    assert "4 of 8 batches are done" in capsys.readouterr().err
    assert_close(np.array(make.outputs(model)), np.array(expected(folder)["half-run"]["outputs"]))


# For each stored model, the variable that version 0.1.0 kept under each number.
NUMBERED = json.loads(FOLDERS[0].with_name("format-1-variables.json").read_bytes())


@pytest.mark.parametrize("name", NUMBERED)
def test_each_numbered_variable_of_a_format_1_run_goes_to_its_name(name):
    model = presets.load(FOLDERS[0] / f"{name}.keras")
    optimizer = Recipe(0.1, accumulate=1 + (name == "tagging")).make_optimizer(model, 0, 1)
    model.compile(keras.optimizers.LossScaleOptimizer(optimizer) if name == "elmo" else optimizer)
    model.optimizer.build(model.trainable_variables)
    names = list(named_variables(model))
    assert dict(zip(format_1.stored_names(names), names, strict=True)) == NUMBERED[name]
