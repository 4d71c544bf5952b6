import csv
import json
import os

import pandas as pd
import pytest

from bertzoo import presets, startup
from bertzoo.text.tokenizer import Tokenizer

import tiny

pytestmark = pytest.mark.once


def test_help_and_presets_import_no_framework():
    code = """if True:
        import atexit, sys
        atexit.register(lambda: print({"keras", "jax", "torch", "tensorflow"} & set(sys.modules)))
        from bertzoo.cli import main
        main()
    """
    for argument, expected in (("--help", "fill-mask"), ("presets", "klue-bert-base")):
        output = tiny.run_python(code, argument).stdout
        assert expected in output
        assert output.endswith("set()\n")


def test_keras_imports_its_sound_and_image_libraries_when_it_needs_them():
    code = """if True:
        import gc, sys, bertzoo, keras, numpy
        assert gc.isenabled() and not {"scipy.signal", "matplotlib.pyplot"} & set(sys.modules)
        keras.visualization.plot_image_gallery(numpy.zeros((1, 4, 4, 3)), show=False)
        from scipy import signal
        print(signal.__file__, sys.modules["matplotlib.pyplot"].__file__)
    """
    assert tiny.run_python(code).stdout.count(".py") == 2


def test_a_command_does_not_import_what_keras_would_for_nothing(checkpoint):
    code = """if True:
        import atexit, sys
        atexit.register(lambda: print({"jax", "matplotlib", "sklearn"} & set(sys.modules)))
        from bertzoo.cli import launch
        launch()
    """
    output = tiny.run_python(code, "fill-mask", "a [MASK]", "--model", checkpoint()).stdout
    assert output.endswith("set()\n")


@pytest.mark.parametrize(
    ("variable", "in_file", "installed", "expected"),
    [
        ("torch", "jax", ["jax", "torch"], "torch"),
        ("", "torch", ["jax", "torch"], "torch"),
        ("", "tensorflow", ["torch"], "torch"),
        ("", "jax", [], "No backend is installed: add the extra"),
        ("jax", "torch", ["torch"], "jax, which is not installed"),
    ],
)
def test_backend_choice(monkeypatch, tmp_path, variable, in_file, installed, expected):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": in_file}))
    monkeypatch.setattr(os, "environ", {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": variable})
    monkeypatch.setattr(startup, "find_spec", installed.__contains__)
    if expected in installed:
        assert startup.choose_backend() == expected
    else:
        with pytest.raises(ImportError, match=expected):
            startup.choose_backend()


def test_a_translator_is_trained_scored_and_run(run, tmp_path):
    (tmp_path / "a.fr").write_text("un, chien\nun chat\n" * 16)
    (tmp_path / "a.en").write_text("A dog.\nA cat.\n" * 16)
    data = ("a.fr", "--targets", "a.en")
    _, err = run("train", "translation", *data, "--batch-size", 4, "--output", "run")
    assert "seq2seq-luong has no published weights" in err
    assert json.loads(run("evaluate", *data, "--model", "run", "--json")[0])["accuracy"] == 1
    assert run("predict", "--model", "run", "--file", "a.fr")[0] == (tmp_path / "a.en").read_text()


def test_pretrained_commands(run, checkpoint, pretrained):
    model = ("--model", checkpoint())
    out, _ = run("fill-mask", "a [MASK] sat", *model, "--top-k", 2, "--json")
    expected = [each._asdict() for each in pretrained.fill_mask("a [MASK] sat", top_k=2)]
    assert list(map(json.loads, out.splitlines())) == expected
    out, _ = run("next-sentence", "a cat", "sat", *model)
    assert float(out) == pytest.approx(pretrained.next_sentence("a cat", "sat"), abs=1e-5)
    assert "no [MASK]" in run("fill-mask", "a cat", *model, fails=True)
    assert "--nope" in run("fill-mask", "--nope", fails=True)
    assert json.loads(run("presets", "bert-base-cased", "--json")[0])["license"] == "Apache-2.0"


def test_from_a_spreadsheet_to_predictions(run, checkpoint, tmp_path, monkeypatch):
    rows = [
        (f"{word} {mood}", 5 if mood == "good" else 1)
        for word in tiny.WORDS[:10]
        for mood in ("good", "bad")
    ]
    (tmp_path / "a.csv").write_text("Review;Stars\n" + "".join(f"{a};{b}\n" for a, b in rows))
    settings = ("--epochs", 30, "--learning-rate", 0.005, "--dtype", "float32", "--json")
    out, err = run(
        "train", "classification", "a.csv", "--model", checkpoint(), "--output", "run", *settings
    )
    for said in (
        "20 examples",
        "text = 'Review', label = 'Stars'",
        "5 (10), 1 (10)",
        "Holding out 2",
    ):
        assert said in err
    assert json.loads(out)["accuracy"] == 1
    assert json.loads(run("evaluate", "a.csv", "--model", "run", "--json")[0])["accuracy"] == 1
    assert run("predict", "cat good", "--model", "run")[0].startswith("5\t")

    monkeypatch.setattr("bertzoo.cli.predicting._ROWS_AT_ONCE", 2)
    (tmp_path / "new.csv").write_text("review,note\ncat good,=1+1\ndog bad,-3\nbird good,@me\n")
    run("predict", "--model", "run", "--file", "new.csv", "--output", "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row[:3] for row in csv.reader(file)] == [
            ["review", "note", "predicted_label"],
            ["cat good", "'=1+1", "5"],
            ["dog bad", "-3", "1"],
            ["bird good", "'@me", "5"],
        ]
    (tmp_path / "new.jsonl").write_text('{"review": "a", "n": null}\n{"review": "b", "n": 1.5}')
    run("predict", "--model", "run", "--file", "new.jsonl", "--output", "out.parquet")
    table = pd.read_parquet("out.parquet")
    assert (table.n[1], table.predicted_label.dtype, len(table)) == (1.5, "int64", 2)
    (tmp_path / "new.jsonl").write_text('{"review": "a", "n": 1}\n{"review": "b", "n": [1]}')
    mixed = "--file", "new.jsonl", "--output", "out.parquet"
    assert "Write .jsonl" in run("predict", "--model", "run", *mixed, fails=True)
    before = (tmp_path / "out.csv").read_bytes()
    (tmp_path / "new.csv").write_text("review,note\na,1\nb,1\nc,1\n,1\n")
    assert "line 5" in run(
        "predict", "--model", "run", "--file", "new.csv", "--output", "out.csv", fails=True
    )
    assert (tmp_path / "out.csv").read_bytes() == before


SQUAD = {
    "data": [
        {
            "paragraphs": [
                {
                    "context": "a cat",
                    "qas": [{"question": "who", "answers": [{"text": "cat", "answer_start": 2}]}],
                }
            ]
        }
    ]
}


@pytest.mark.parametrize(
    ("task", "name", "content", "metric", "field"),
    [
        ("regression", "a.csv", "text,score\ncat,1.5\ndog,2\n", "spearman", "score"),
        ("tagging", "a.conll", "Ann\tB-PER\nleft\tO\n", "f1", "tags"),
        ("question-answering", "a.json", json.dumps(SQUAD), "exact_match", "start"),
        (
            "multiple-choice",
            "a.csv",
            "text,option1,option2,answer\na,cat,dog,B\n",
            "accuracy",
            "index",
        ),
        ("classification", "a.jsonl", '{"text": "a", "labels": ["x", "y"]}', "macro_f1", "labels"),
    ],
)
def test_each_task_trains_and_predicts(
    run, checkpoint, tmp_path, task, name, content, metric, field
):
    (tmp_path / name).write_text(content)
    model = checkpoint(num_hidden_layers=1)
    trained, _ = run(
        "train",
        task,
        name,
        "--validation",
        name,
        "--model",
        model,
        "--output",
        "run",
        "--dtype",
        "float32",
        "--json",
    )
    scores = json.loads(run("evaluate", name, "--model", "run", "--json")[0])
    assert metric in scores
    assert scores == pytest.approx(json.loads(trained))
    assert field in json.loads(
        run("predict", "--model", "run", "--file", name, "--json")[0].splitlines()[0]
    )
    assert presets.load(tmp_path / "run").task == task


def test_a_folder_is_tagged_into_one_row_an_entity(run, checkpoint, tmp_path):
    source = checkpoint("BertForTokenClassification", num_labels=2)
    presets.save(tagger := presets.load(source, labels=["B-A", "B-B"]), "tagger")
    (tmp_path / "texts").mkdir()
    for name, text in (
        texts := {"a.txt": "\n the cat", "an empty.txt": "", "b.txt": "a\n\n=dog " * 90}
    ).items():
        (tmp_path / "texts" / name).write_text(text)
    run("predict", "--model", "tagger", "--file", "texts", "--entity-rows", "--output", "a.parquet")
    columns = ["file", "entity_label", "entity_text", "entity_start", "entity_end"]
    expected = [[name, *each[:4]] for name in texts for each in tagger.tag(texts[name])]
    assert pd.read_parquet("a.parquet")[columns].to_numpy().tolist() == expected
    assert len(expected) > 180


def test_train_tokenizes_its_file_once(run, checkpoint, tmp_path, monkeypatch):
    seen, pieces = [], Tokenizer.pieces
    monkeypatch.setattr(Tokenizer, "pieces", lambda *given: seen.extend(given[1]) or pieces(*given))
    (tmp_path / "a.csv").write_text("text,label\na cat,yes\na dog,no\n")
    run(
        "train",
        "classification",
        "a.csv",
        "--model",
        checkpoint(),
        "--output",
        "run",
        "--epochs",
        1,
    )
    assert seen.count("a cat") == 1


def test_mistakes_are_reported_before_training(run, checkpoint, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\ncat,yes\ndog,no\n")
    (tmp_path / "b.csv").write_text("text,label\ncat,YES\n\ndog,maybe\n")
    (tmp_path / "a.json").write_text(json.dumps(SQUAD).replace("2", "1"))
    model = ("--model", checkpoint())

    def refusal(task, *arguments, output="run"):
        return run("train", task, *arguments, *model, "--output", output, fails=True)

    assert "b.csv, line 4 has the label 'maybe'" in refusal(
        "classification", "a.csv", "--validation", "b.csv"
    )
    assert "in a.json, question 1 is not at its offset" in refusal("question-answering", "a.json")
    assert "Cannot write" in refusal("classification", "a.csv", output="a.csv/run")
    assert "no fine-tuned head" in run("predict", "cat", *model, fails=True)
    assert not (tmp_path / "run").exists()


def test_pretrain_goes_on_from_a_model_whose_result_fine_tunes(run, checkpoint, tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/a.txt").write_text("\n".join(tiny.documents(6)))
    command = ("pretrain", "text", "--model", checkpoint(num_hidden_layers=1), "--max-length", 32)
    assert "--document line" in run(*command, "--output", "run", fails=True)
    assert "inside the corpus" in run(*command, "--output", "text/run", fails=True)
    assert "also in --validation" in run(
        *command, "--output", "run", "--validation", "text/a.txt", fails=True
    )
    assert "--from-scratch" in run(*command, "--output", "run", "--num-layers", 1, fails=True)
    out, err = run(*command, "--output", "run", "--document", "line", "--epochs", 2, "--json")
    assert "Found 6 documents" in err
    assert {"mlm_loss", "nsp_accuracy", "tokens_per_second"} < json.loads(out).keys()
    assert presets.load("run").max_length == 128

    (tmp_path / "train.csv").write_text("text,label\n" + "good cat,1\nbad dog,0\n" * 6)
    command = ("train", "classification", "train.csv", "--model", "run", "--output", "tuned")
    first, _ = run(*command, "--validation", "train.csv", "--epochs", 2)
    again, err = run(*command, "--validation", "train.csv", "--epochs", 2)
    assert (again, "2 of 2 batches are done" in err) == (first, True)


def test_embed_and_search(run, checkpoint, tmp_path):
    import numpy as np

    texts, model = ["the cat, a dog", '"good', "bird flew"], ("--model", checkpoint())
    (tmp_path / "a.txt").write_text(f"{texts[0]}\n\n{texts[1]}\r\n{texts[2]}")
    pd.DataFrame({"id": [7, 8, 9], "text": texts}).to_csv("a.csv", index=False)
    expected = presets.load(checkpoint(), "embedding").encode(texts)
    assert "Skipped 1 blank" in run("embed", "a.txt", "--output", "a.npy", *model)[1]
    tiny.assert_close(np.load("a.npy"), expected)
    run("embed", "a.csv", "--output", "a.parquet", *model)
    table = pd.read_parquet("a.parquet")
    assert (table["row"].tolist(), table["text"].tolist()) == ([2, 3, 4], texts)
    tiny.assert_close(np.stack(table["vector"]), expected)

    search = ("search", "bird flew", "--corpus", "a.txt", "--top-k", 1, "--json", *model)
    best = {"query": texts[2], "index": 2, "score": pytest.approx(1), "row": 4, "text": texts[2]}
    for stored in ((), ("--vectors", "a.npy"), ("--vectors", "a.parquet")):
        assert json.loads(run(*search, *stored)[0]) == best
    assert "another --model" in run(*search, "--vectors", "a.npy", "--pooling", "max", fails=True)
    np.save("a.npy", expected[:2])
    assert "2 vectors for 3 texts" in run(*search, "--vectors", "a.npy", fails=True)
    assert "not a complete vector file" in run(*search, "--vectors", "a.csv", fails=True)
    assert "would replace" in run("embed", "a.parquet", "--output", "a.parquet", fails=True)


def test_train_and_evaluate_an_embedder(run, checkpoint, tmp_path):
    rows = list(zip(*(tiny.texts(20, seed=seed) for seed in range(3)), strict=True))
    lines = [",".join(row[: 2 + at % 4]) for at, row in enumerate(rows)]
    (tmp_path / "matches.csv").write_text("\n".join(["Anchor,Positive,Negative", *lines]))
    lines = [f"{a},{b},{at % 6}" for at, (a, b, _) in enumerate(rows)]
    (tmp_path / "scored.csv").write_text("\n".join(["sentence1,sentence2,score", *lines]))
    train = ("train", "embedding", "--model", checkpoint(num_hidden_layers=1), "--output", "run")
    assert "--objective" in run(*train, "matches.csv", fails=True)
    assert "has labels" in run(*train, "scored.csv", "--objective", "contrastive", fails=True)
    out, err = run(*train, "matches.csv", "--objective", "contrastive", "--pooling", "max")
    assert ("negative = 'Negative'" in err, "accuracy" in out) == (True, True)
    assert presets.load("run").pooling == "max"
    assert "spearman" in run("evaluate", "scored.csv", "--model", "run")[0]
    assert "bertzoo embed" in run("predict", "cat", "--model", "run", fails=True)


def test_pretrain_evaluate_and_generate_with_a_new_gpt(run, tmp_path):
    (tmp_path / "a.txt").write_text("The cat sat, and ran. " * 100)
    size = ("--num-layers", 1, "--hidden-size", 32, "--max-length", 32, "--batch-size", 4)
    schedule = ("--steps", 60, "--learning-rate", 0.01, "--dtype", "float32", "--tensorboard")
    run(
        "pretrain",
        "a.txt",
        "--model",
        "openai-gpt",
        "--from-scratch",
        *size,
        *schedule,
        "--output",
        "run",
    )
    assert "cat</w>" in presets.tokenizer("run").vocabulary
    assert list(tmp_path.glob("run/tensorboard/train/events*"))
    assert json.loads(run("evaluate", "a.txt", "--model", "run", "--json")[0])["perplexity"] < 1.5
    generate = ("generate", "--model", "run", "The cat", "--max-new-tokens")
    assert run(*generate, 5)[0] == "The cat sat, and ran.\n"
    assert json.loads(run(*generate, 5, "--stop", ",", "--json")[0])["text"] == " sat"
    assert "more than the model's 32" in run(*generate, 50, fails=True)
