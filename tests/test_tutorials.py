"""The notebooks' code, on a tiny model and a few made-up examples."""

import json
import re
from pathlib import Path

import keras
import pytest

import tiny

ROOT = Path(__file__).parent.parent
QUESTION = {"question": "who", "answers": [{"text": "cat", "answer_start": 2}]}
DATA = {
    "sst2-{}.tsv": "sentence\tlabel\ngood\t1\nbad\t0\n",
    "wnut-{}.conll": "Ann\tB-person\nleft\tO\n",
    "squad-{}.json": json.dumps(
        {"data": [{"paragraphs": [{"context": "a cat", "qas": [QUESTION]}]}]}
    ),
    "sts-{}.csv": "".join(f"a\tb\t1\t{n}\t{n % 5}.5\tA cat {n}.\tA dog {n}.\n" for n in range(9)),
    "snli-{}.tsv": "sentence1\tsentence2\tgold_label\ncat\tdog\tneutral\ncat\tcat\tentailment\n",
    "codah-{}.tsv": "o\tA cat sat.\tone\ttwo\tthree\tfour\t0\n" * 2,
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("01_first_steps", "tensorflow"),
        ("02_fine_tuning", "torch"),
        ("03_pretraining", "jax"),
        ("04_sentence_vectors", "torch"),
        ("05_gpt_and_bert", "torch"),
    ],
)
def test_a_notebook_runs(name, backend, checkpoint, gpt, tmp_path, monkeypatch):
    if backend != keras.config.backend():
        pytest.skip(f"runs with the tests of {backend}")
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for pattern, content in DATA.items():
        for part in ("train", "dev"):
            Path("data", pattern.format(part)).write_text(content)
    Path("data/sotu").mkdir()
    for year, text in enumerate(tiny.documents(20)):
        Path(f"data/sotu/{2000 + year}_address.txt").write_text(text)
    cells = json.loads((ROOT / f"tutorials/{name}.ipynb").read_bytes())["cells"]
    cells = [cell for cell in cells if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells), "commit notebooks with their outputs"
    code = "\n".join("".join(cell["source"]) for cell in cells)
    model = repr(str(checkpoint(num_hidden_layers=1)))
    code = re.sub('"(bert-base-uncased|all-MiniLM-L6-v2)"', lambda _: model, code)
    code = code.replace('"openai-gpt"', repr(str(gpt)))
    code = re.sub(r"STEPS = \d+", "STEPS = 10", code)
    code += "\nimport keras; print('Ran on', keras.config.backend())"
    result = tiny.run_python(code.replace('] = "jax"', f'] = "{backend}"'), MPLBACKEND="Agg")
    assert result.stdout.endswith(f"Ran on {backend}\n")
