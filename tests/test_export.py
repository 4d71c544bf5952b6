"""Exported models, in other runtimes and at other sizes."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tokenizers

import bertzoo
from bertzoo import presets
from bertzoo.onnx_export import is_export_of

import tiny
from tiny import assert_close

TEXTS = tiny.texts(6, 12)
ONCE, LARGE = pytest.mark.once, pytest.mark.large


def batches(model):
    """Two of different sizes, as int32."""
    for texts in (TEXTS, [(TEXTS[0], TEXTS[1]), "a"]):
        shape = (len(texts) // 2, 2, -1) if len(model.input_axes) == 3 else (len(texts), -1)
        padded = model.tokenizer.pad(texts)
        yield {name: each.astype("int32").reshape(shape) for name, each in padded.items()}


def run_onnx(folder, batch):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, batch), strict=True))


def by_name(model, outputs):
    return outputs if isinstance(outputs, dict) else {model.output_name: outputs}


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("RobertaForSequenceClassification", {}),
        pytest.param("BertForPreTraining", {}, marks=LARGE),
        pytest.param("AlbertForMultipleChoice", {}, marks=LARGE),
        pytest.param(
            "BertModel", {"task": "embedding", "pooling": ["mean", "max", "last"]}, marks=ONCE
        ),
        pytest.param("DistilBertForQuestionAnswering", {}, marks=LARGE),
        pytest.param("XLMRobertaForTokenClassification", {}, marks=LARGE),
        pytest.param("ElectraForPreTraining", {}, marks=LARGE),
        pytest.param("BertModel", {}, marks=LARGE),
        pytest.param("gpt", {}, marks=ONCE),
        pytest.param("ModernBertForSequenceClassification", {}, marks=ONCE),
        pytest.param("MPNetForTokenClassification", {}, marks=LARGE),
        pytest.param("GPT2LMHeadModel", {}, marks=LARGE),
        pytest.param("BertForSequenceClassification", {"both_orders": True}, marks=LARGE),
    ],
)
def test_onnx_runtime_gives_the_same_outputs(checkpoint, gpt, architecture, options, tmp_path):
    model = presets.load(gpt if architecture == "gpt" else checkpoint(architecture), **options)
    bertzoo.export_onnx(model, tmp_path)
    for batch in batches(model):
        ours, theirs = by_name(model, model(batch)), run_onnx(tmp_path, batch)
        assert set(ours) == set(theirs)
        for name in ours:
            assert_close(ours[name], theirs[name])


@ONCE
def test_onnx_runtime_quantizes_and_fuses_every_layer(checkpoint, tmp_path):
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    bertzoo.export_onnx(presets.load(checkpoint("MPNetModel"), "embedding", lora=2), tmp_path)
    quantize_dynamic(tmp_path / "model.onnx", tmp_path / "small.onnx")
    kinds = [node.op_type for node in onnx.load(tmp_path / "small.onnx").graph.node]
    assert (kinds.count("MatMulInteger"), kinds.count("MatMul")) == (8, 4)  # 4 are attention's
    fused = optimize_model(str(tmp_path / "model.onnx"), "bert").get_fused_operator_statistics()
    assert (fused["SkipLayerNormalization"], fused["BiasGelu"]) == (4, 2)


@ONCE
def test_int8_is_a_quarter_of_the_size_and_no_text_changes_another(checkpoint, run, tmp_path):
    model = presets.load(
        checkpoint("BertModel", hidden_size=128, intermediate_size=256), "embedding"
    )
    presets.save(model, tmp_path / "run")
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    command = ("export", "--model", "run", "--output", "small", "--file", "texts.txt", "--json")
    assert "need int8" in run(*command, fails=True)
    figures, batch = json.loads(run(*command, "--int8")[0]), next(batches(model))
    vectors = run_onnx(tmp_path / "small", batch)["vectors"]
    cosine = model.similarity(vectors, TEXTS).diagonal().mean()
    assert figures == {"mean_cosine": pytest.approx(cosine, abs=1e-4), "texts": len(TEXTS)}
    assert 0.99 < cosine < 1
    assert (tmp_path / "small/model.onnx.data").stat().st_size < 0.3 * 4 * model.count_params()
    alone = run_onnx(tmp_path / "small", {name: each[:1] for name, each in batch.items()})
    assert_close(alone["vectors"], vectors[:1])


@ONCE
def test_a_bilstm_runs_in_onnx_runtime(tmp_path):
    model = presets.load(Path(__file__).parent / "stored/format-1/bilstm")
    bertzoo.export_onnx(model, tmp_path)
    for batch in batches(model):
        assert_close(model(batch), run_onnx(tmp_path, batch)["logits"])


@ONCE
def test_the_export_works_without_bertzoo(classifier, tmp_path):
    presets.save(classifier(labels=["x", "y", "z"], max_length=16), tmp_path / "run")
    command = ("export", "--model", tmp_path / "run", "--output", tmp_path / "onnx")
    assert not tiny.run_python("from bertzoo.cli import main; main()", *command).stdout
    texts = ["the cat " * 20, "\u110e\u1165\u11af수가 왔다"]  # too long, and decomposed
    rows = tokenizers.Tokenizer.from_file(str(tmp_path / "onnx/tokenizer.json")).encode_batch(texts)
    fields = {"token_ids": "ids", "segment_ids": "type_ids", "padding_mask": "attention_mask"}
    batch = {ours: np.int32([getattr(row, it) for row in rows]) for ours, it in fields.items()}
    logits, model = run_onnx(tmp_path / "onnx", batch)["logits"], presets.load(tmp_path / "run")
    with pytest.warns(UserWarning, match="Truncated 1 of 2"):
        assert_close(keras.ops.softmax(logits), model.predict(texts))
    assert json.loads((tmp_path / "onnx/config.json").read_text())["id2label"]["2"] == "z"
    (tmp_path / "onnx/model.onnx").rename(tmp_path / "run/model.onnx")
    with pytest.raises(FileExistsError, match="holds a saved model"):
        bertzoo.export_onnx(model, tmp_path / "run")


@ONCE
def test_mixed_precision_is_exported_exactly_and_a_random_head_is_not(classifier, fresh, tmp_path):
    bertzoo.export_onnx(classifier(dtype="mixed_bfloat16"), tmp_path)
    assert is_export_of(classifier(), tmp_path)
    assert not is_export_of(fresh("backbone"), tmp_path)
    batch = next(batches(model := classifier()))
    assert_close(run_onnx(tmp_path, batch)["logits"], model(batch))
    with pytest.raises(ValueError, match="no trained classifier"):
        bertzoo.export_onnx(fresh("regression"), tmp_path)


@pytest.mark.parametrize(
    "architecture",
    [
        "AlbertForSequenceClassification",
        pytest.param("RobertaForMultipleChoice", marks=LARGE),
        pytest.param("BertForPreTraining", marks=LARGE),
        pytest.param("gpt", marks=LARGE),
    ],
)
def test_tensorflow_gives_the_same_outputs(checkpoint, gpt, architecture, tmp_path):
    import tensorflow as tf

    model = presets.load(gpt if architecture == "gpt" else checkpoint(architecture))
    model.export(str(tmp_path / "saved"), verbose=False)
    served = tf.saved_model.load(tmp_path / "saved")
    for batch in batches(model):
        ours, theirs = by_name(model, model(batch)), by_name(model, served.serve(batch))
        for name in ours:
            assert_close(ours[name], theirs[name].numpy())
