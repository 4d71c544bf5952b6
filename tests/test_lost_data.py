"""Nothing of the user's is replaced, dropped or mismatched."""

import csv
import json
import os
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bertzoo import presets, storage

import tiny

once = pytest.mark.once
TABLE = "text,label\n" + "".join(f"{each},{at % 2}\n" for at, each in enumerate(tiny.texts(12)))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def models(checkpoint, classifier, tmp_path):
    """`base` and `tuned` in the working folder, beside a.csv."""
    shutil.copytree(checkpoint(num_hidden_layers=1), tmp_path / "base")
    presets.save(classifier(), tmp_path / "tuned")
    (tmp_path / "a.csv").write_text(TABLE)


@once
def test_a_command_writes_only_to_its_own_folder(run, models, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/log.csv").write_text("epoch,mine\n")
    train = ("train", "classification", "a.csv", "--model", "base", "--epochs", 1)
    before = contents(tmp_path)
    for command in (
        train,
        ("pretrain", "a.csv", "--model", "base"),
        ("export", "--model", "tuned"),
    ):
        assert "not from this" in run(
            *command, "--output", "tuned" if "base" in command else "base", fails=True
        )
    assert "log.csv" in run(*train, "--output", "logs", fails=True)
    assert "model to start from" in run(*train, "--output", "base", fails=True)
    assert contents(tmp_path) == before

    run(*train, "--output", "run")
    before = contents("run")
    assert "Cannot resume" in run(*train, "--output", "run", "--seed", 1, fails=True)
    assert contents("run") == before
    shutil.rmtree("run/checkpoints")
    assert "not from this run" in run(*train, "--output", "run", fails=True)


COMMANDS = [
    ("predict", "--model", "tuned", "--skip-missing", "--file"),
    ("embed", "--model", "base"),
    ("train", "classification", "--model", "base", "--epochs", 1),
    ("pretrain", "--model", "base", "--steps", 1, "--max-length", 16),
]


@once
@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(COMMANDS),
    st.sampled_from(["a.csv", "a.parquet", "texts"]),
    st.sampled_from(["{}", "./texts/../{}", "link-{}", "hard-{}", "{}/in.csv", "{}/in.npy"]),
)
def test_no_command_changes_its_input(run, models, tmp_path, command, source, output):
    if not (tmp_path / "texts").exists():
        pd.read_csv("a.csv").to_parquet("a.parquet")
        for label in "01":
            (tmp_path / "texts" / label).mkdir(parents=True)
            (tmp_path / "texts" / label / "a.txt").write_text("a cat")
        for name in ("a.csv", "a.parquet", "texts"):
            Path(f"link-{name}").symlink_to(name)
            (os.symlink if name == "texts" else os.link)(name, f"hard-{name}")
    before = contents(tmp_path)
    run(*command, source, "--output", output.format(source), fails=True)
    assert contents(tmp_path) == before


@once
def test_predict_keeps_every_row_and_field(run, models, tmp_path):
    (tmp_path / "b.csv").write_text("id,text\n1,\n2,cat\n3,\n")
    predict = ("predict", "--model", "tuned", "--skip-missing", "--file")
    run(*predict, "b.csv", "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        scored = [(row["id"], bool(row["predicted_label"])) for row in csv.DictReader(file)]
    assert scored == [("1", False), ("2", True), ("3", False)]
    assert list(map(bool, run(*predict, "b.csv")[0].replace("\t", "").splitlines())) == [0, 1, 0]

    records = [{"text": "cat"}] * 1001 + [{"text": "dog", "late": 7}]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, records)))
    run(*predict, "b.jsonl", "--output", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text().splitlines()[-1])["late"] == 7


@once
def test_a_model_reads_the_columns_that_it_was_trained_on(run, models, tmp_path):
    pairs = list(zip(tiny.texts(6), tiny.texts(6, seed=1), strict=True))
    frame = pd.DataFrame(pairs, columns=["question", "answer"]).assign(fine=[0, 1] * 3, text="x")
    frame.to_csv("b.csv", index=False)
    columns = ("--text", "question", "--pair", "answer", "--label", "fine")
    run("train", "classification", "b.csv", *columns, "--model", "base", "--output", "run")
    model, given = presets.load("run"), ("--model", "run", "--json")
    out, _ = run("predict", "--file", "b.csv", *given)
    scores = [json.loads(line)["score"] for line in out.splitlines()]
    assert scores == pytest.approx([each.score for each in model.classify(pairs)])
    assert run("evaluate", "b.csv", *given)[0] == run("evaluate", "b.csv", *given, *columns)[0]
    for arguments in (("--file", "a.csv"), ("a cat",)):
        assert "trained on pairs" in run("predict", *arguments, *given, fails=True)


@once
def test_remembered_positions_and_names_of_labels(run, models, tmp_path):
    texts, given = [f"the cat sat {each}" for each in tiny.texts(6)], ("--model", "run", "--json")
    (tmp_path / "b.csv").write_text("".join(f"{it},{at % 2}\n" for at, it in enumerate(texts)))
    (tmp_path / "c.csv").write_text("".join(f"{at},{it}\n" for at, it in enumerate(texts, 101)))
    run(
        "train",
        "classification",
        "b.csv",
        "--labels",
        "no,yes",
        "--model",
        "base",
        "--output",
        "run",
    )
    assert run("predict", "--file", "c.csv", *given) == run("predict", "--file", "b.csv", *given)
    assert "no (3), yes (3)" in run("evaluate", "b.csv", *given)[1]


@once
def test_one_text_without_a_label_makes_no_multi_label_model(run, models, tmp_path):
    records = [{"text": "cat", "label": labels} for labels in (["a"], ["b"], [])]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, records)))
    train = ("train", "classification", "b.jsonl", "--model", "base", "--output", "run")
    assert "line 3 has no label" in run(*train, fails=True)
    run(*train, "--skip-missing")
    assert presets.load("run").multi_label is False


@once
@pytest.mark.parametrize("suffix", ["parquet", "csv", "xlsx", "jsonl", "tsv", "indexed.csv"])
def test_each_vector_is_in_line_with_its_row(run, models, suffix):
    texts = [f"{each}\n{each}" if suffix == "tsv" else each for each in tiny.texts(6)]
    frame, name = pd.DataFrame({"comment": [None, *texts[:2], None, *texts[2:]]}), f"b.{suffix}"
    {
        "parquet": lambda: frame.to_parquet(name),
        "xlsx": lambda: frame.to_excel(name, index=False),
        "jsonl": lambda: frame.to_json(name, orient="records", lines=True),
    }.get(suffix, lambda: frame.to_csv(name, index="indexed" in name))()
    given = ("--model", "base", *["--skip-missing"] * ("indexed" in name))
    run("embed", name, "--output", "b.npy", *given)
    expected = presets.load("base", "embedding").encode(texts)
    tiny.assert_close(np.load("b.npy"), np.insert(expected, [0, 2], 0, axis=0))
    out, _ = run("search", texts[4], "--corpus", name, "--vectors", "b.npy", "--json", *given)
    assert json.loads(out.splitlines()[0])["text"] == texts[4]


@once
def test_vectors_are_refused_for_a_corpus_that_has_changed(run, models, tmp_path):
    texts = ["the cat", "dog ran in park", "Ann left Oslo ?", "good"]
    (tmp_path / "b.txt").write_text("\n".join(texts))
    for name in ("b.npy", "b.parquet"):
        run("embed", "b.txt", "--output", name, "--model", "base")
    np.save("unrecorded.npy", np.load("b.npy"))  # as 0.1 wrote them
    search = ("search", texts[1], "--corpus", "b.txt", "--model", "base", "--top-k", 1, "--vectors")
    assert texts[1] in run(*search, "unrecorded.npy")[0]
    (tmp_path / "b.txt").write_text("\n".join(texts[at] for at in (0, 2, 1, 3)))
    for name in ("b.npy", "b.parquet", "unrecorded.npy"):
        assert "made from other texts" in run(*search, name, fails=True)
    (tmp_path / "b.txt").write_text("\n".join([*texts[:3], "bad"]))
    assert "line 4 has changed" in run(*search, "b.npy", fails=True)


@once
def test_a_folder_is_embedded_searched_and_scored(run, models, tmp_path):
    (tmp_path / "texts/more").mkdir(parents=True)
    (tmp_path / "texts/a.txt").write_text("the cat\nsat")
    (tmp_path / "texts/more/b.txt").write_text("dog \x1b[2J\x9b ran")
    run("embed", "texts", "--output", "b.parquet", "--model", "base")
    assert pd.read_parquet("b.parquet")["file"].tolist() == ["a.txt", "more/b.txt"]
    search = ("search", "dog", "--corpus", "texts", "--vectors", "b.parquet", "--model", "base")
    assert r"more/b.txt  dog \u001b[2J\u009b ran" in run(*search)[0]
    assert r"dog \u001b[2J\u009b ran" in run(*search, "--json")[0]
    run("predict", "--file", "texts", "--output", "b.csv", "--model", "tuned")
    assert pd.read_csv("b.csv")["file"].tolist() == ["a.txt", "more/b.txt"]


@once
def test_output_is_utf_8_whatever_the_pipe_says():
    code = "import sys, bertzoo.cli; sys.argv[1:] = ['presets', '학교']; bertzoo.cli.main()"
    assert "학교" in tiny.run_python(code, check=False, PYTHONIOENCODING="cp1252").stderr
    code = (
        "import bertzoo.cli as c; c.app = lambda **_: c.printing.print_json([{'학': 1}]); c.main()"
    )
    assert tiny.run_python(code, PYTHONIOENCODING="cp1252").stdout == '{"학": 1}\n'


@once
@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_epoch_that_is_printed_is_the_one_saved(run, models, monkeypatch, moment):
    save, saves = presets.save, []

    def save_and_die(model, folder):
        saves.append(moment == "after" or not saves)
        if saves[-1]:
            save(model, folder)
        if len(saves) == 2:
            raise OSError("killed")

    train = ("train", "classification", "a.csv", "--validation", "a.csv", "--model", "base")
    train += ("--output", "run", "--epochs", 6, "--json", "--dtype", "float32")
    with monkeypatch.context() as patch:
        patch.setattr(presets, "save", save_and_die)
        assert "killed" in run(*train, "--learning-rate", 0.003, fails=True)
    printed = json.loads(run(*train, "--learning-rate", 0)[0])
    assert json.loads(run("evaluate", "a.csv", "--model", "run", "--json")[0]) == pytest.approx(
        printed
    )


@once
def test_saves_at_once_leave_one_whole_model(tmp_path):
    def save(name):
        with storage.replacing_files(tmp_path, remove=["extra"] * (name == "b")) as draft:
            for file in ["first", "second", *["extra"] * (name == "a")]:
                (draft / file).write_text(name)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(25):
            list(pool.map(save, "abab"))
            found = "".join(path.read_text() for path in tmp_path.iterdir())
            assert found in ("aaa", "bb")


@once
def test_a_rewritten_file_keeps_its_mode(run, models, classifier):
    predict = ("predict", "--model", "tuned", "--file", "a.csv", "--output", "out.csv")
    run(*predict)
    private = [Path("out.csv"), *Path("tuned").iterdir()]
    for path in private:
        path.chmod(0o600)
    run(*predict)
    presets.save(classifier(), "tuned")
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}


def test_weights_bring_their_labels(fresh, tmp_path):
    model, path = fresh("classification"), tmp_path / "a.weights.h5"
    model.fit(["cat", "dog"], ["yes", "no"], epochs=1, verbose=0)
    model.save_weights(path)
    for labels in (None, ["yes", "no"]):
        other = fresh("classification", labels=labels)
        other.load_weights(path)
        assert other.classify(["cat", "dog"]) == model.classify(["cat", "dog"])


@once
def test_weights_bring_their_vocabulary_or_say_that_they_lack_it(tmp_path):
    def new():
        return presets.load("bilstm-attention", weights=False, hidden_size=4, vocab_size=60)

    model, other = new(), new()
    model.fit(tiny.texts(4), [0, 1] * 2, epochs=1, verbose=0)
    model.save_weights(tmp_path / "a.weights.h5")
    other.load_weights(tmp_path / "a.weights.h5")
    assert other.classify("good cat") == model.classify("good cat")
    stored = Path(__file__).parent / "stored/format-1"
    with pytest.raises(ValueError, match="which labels"), pytest.warns(match="no trained"):
        presets.load(stored / "pretraining", "classification").load_weights(
            stored / "classification.keras"
        )


@once
@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_a_diverged_model_neither_answers_nor_is_saved(classifier, gpt, tmp_path, value):
    model, writer = classifier(), presets.load(gpt)
    presets.save(model, tmp_path)
    before = contents(tmp_path)
    for each in (model, writer):
        kernel = each.backbone.blocks[0].attention.qkv.kernel
        kernel.assign(tiny.array(kernel) * value)
    for action in (
        lambda: model.classify("cat"),
        lambda: model.features("cat"),
        lambda: writer.generate("cat", 2),
        lambda: presets.save(model, tmp_path),
        lambda: model.save(tmp_path / "a.keras"),
    ):
        with pytest.raises(FloatingPointError, match="diverged"):
            action()
    assert contents(tmp_path) == before


@once
def test_a_keras_file_that_is_damaged_in_the_middle(classifier, tmp_path):
    classifier().save(path := tmp_path / "a.keras")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert zipfile.is_zipfile(path)
    with pytest.raises(ValueError, match="damaged"):
        presets.load(path)
