"""What users saved in each format version still opens, and gives the same answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bertzoo import presets
from bertzoo.storage import FORMAT_VERSION

from stored import make
from tiny import assert_close

pytestmark = pytest.mark.once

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
