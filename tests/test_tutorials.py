"""The notebooks' code, on tiny models and a few made-up examples."""

import json
import re
from pathlib import Path

import keras
import pytest

import stand_ins
import tiny

NOTEBOOKS = sorted((Path(__file__).parent.parent / "tutorials").rglob("*.ipynb"))
# The rest run on PyTorch, which has nothing to compile.
BACKENDS = {"01": "tensorflow", "04": "jax", "5_": "jax"}
DEEP = ("02_inside_bert", "1_bert")  # they look at BERT's twelve layers


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, checkpoint, gpt, tmp_path, monkeypatch):
    if (backend := BACKENDS.get(path.name[:2], "torch")) != keras.config.backend():
        pytest.skip(f"runs with the tests of {backend}")
    stand_ins.lay_out(tmp_path, checkpoint, gpt, layers=12 if path.stem in DEEP else 1)
    monkeypatch.chdir(tmp_path)
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells), "commit notebooks with their outputs"
    code = re.sub(
        r"STEPS = \d+", "STEPS = 10", "\n".join("".join(each["source"]) for each in cells)
    )
    code += "\nimport keras; print('Ran on', keras.config.backend())"
    result = tiny.run_python(code.replace('] = "jax"', f'] = "{backend}"'), MPLBACKEND="Agg")
    assert result.stdout.endswith(f"Ran on {backend}\n")
