"""Low-rank adapters: what trains, what is saved, and agreement with peft."""

import json

import numpy as np
import pytest

import bertzoo
from bertzoo import presets

import tiny
from tiny import array, assert_close

TEXTS, LABELS = tiny.texts(12, 8), [0, 1, 2] * 4
QUICK = {"batch_size": 6, "epochs": 3, "learning_rate": 2e-2, "verbose": 0, "seed": 0}
ONCE = pytest.mark.once


def their_logits(model, ours):
    inputs = tiny.their_inputs(ours.tokenizer.pad(TEXTS))
    del inputs["token_type_ids"]
    return model.eval()(**inputs).logits


def logits(model):
    return model(model.tokenizer.pad(TEXTS))


def test_only_the_adapters_and_heads_train_and_every_saved_form_answers_alike(classifier, tmp_path):
    model = classifier(lora=2)
    assert_close(logits(model), logits(classifier()), 1e-6)
    before = [array(each).copy() for each in model.weights]
    losses = model.fit(TEXTS, LABELS, **QUICK).history["loss"]
    assert losses[-1] < losses[0]
    changed = [
        it for it, old in zip(model.weights, before, strict=True) if (array(it) != old).any()
    ]
    assert sorted(it.name for it in changed) == ["a", "a", "b", "b", "bias", "kernel"]
    assert list(map(id, changed)) == list(map(id, model.trainable_weights))
    state = sum(np.prod(each.shape) for each in model.optimizer.variables if each.ndim)
    assert state == 2 * sum(np.prod(each.shape) for each in changed)

    presets.save(model, tmp_path / "adapter", adapter=True)
    for name in ("merged", "model.keras"):
        presets.save(model, tmp_path / name)
    for name in ("adapter", "merged", "model.keras"):
        assert_close(logits(loaded := presets.load(tmp_path / name)), logits(model))
        assert loaded.labels == [0, 1, 2]
    assert len(loaded.trainable_weights) == len(changed)
    merged = tiny.oracle(tmp_path / "merged", "BertForSequenceClassification")
    assert_close(their_logits(merged, model), logits(model))


def test_a_run_resumes(classifier, tmp_path):
    import keras

    def stop(epoch, logs):
        raise InterruptedError

    whole, first, second = (classifier(lora=2) for _ in range(3))
    whole.fit(TEXTS, LABELS, **QUICK)
    options = QUICK | {"checkpoint_dir": tmp_path, "checkpoint_every": 1}
    stopping = keras.callbacks.LambdaCallback(on_epoch_end=stop)
    with pytest.raises(InterruptedError):
        first.fit(TEXTS, LABELS, callbacks=[stopping], **options)
    second.fit(TEXTS, LABELS, **options)
    tiny.assert_same_weights(whole, second)


@ONCE
@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "ModernBert", "MPNet"])
def test_peft_reads_our_adapter(family, checkpoint, tmp_path):
    import peft
    import transformers

    base = checkpoint(f"{family}ForMaskedLM")
    model = presets.load(base, "classification", lora=2)
    model.fit(TEXTS, LABELS, **QUICK)
    presets.save(model, tmp_path, adapter=True)
    start = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    assert_close(
        their_logits(peft.PeftModel.from_pretrained(start, tmp_path), model), logits(model)
    )
    assert_close(logits(presets.load(tmp_path)), logits(model))


@ONCE
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("BertForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("RobertaForTokenClassification", {"task_type": "TOKEN_CLS", "use_rslora": True}),
        ("DistilBertForSequenceClassification", {"target_modules": "all-linear"}),
        ("ModernBertForSequenceClassification", {"task_type": "SEQ_CLS", "target_modules": ["Wo"]}),
        ("GPT2LMHeadModel", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True}),
    ],
)
def test_we_read_peft_s_adapter(architecture, options, checkpoint, tmp_path):
    import peft
    import torch

    base = tiny.oracle(checkpoint(architecture), architecture)
    theirs = peft.get_peft_model(base, peft.LoraConfig(r=3, lora_alpha=5, **options))
    for weight in theirs.parameters():
        weight.data.add_(torch.randn_like(weight) * 0.1 * weight.requires_grad)
    theirs.save_pretrained(tmp_path)
    model = presets.load(tmp_path)
    real, ours = model.tokenizer.pad(TEXTS)["padding_mask"], array(logits(model))
    chosen = real if ours.ndim == 3 else ...
    assert_close(ours[chosen], array(their_logits(theirs, model))[chosen])

    config = json.loads((tmp_path / "adapter_config.json").read_text()) | {"use_dora": True}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="use_dora"):
        presets.load(tmp_path)


@ONCE
def test_an_embedder_s_adapter_keeps_its_pooling(checkpoint, tmp_path):
    model = presets.load(checkpoint("BertModel"), "embedding", pooling="cls", lora=2)
    before = model.encode(TEXTS)
    bertzoo.Siamese(model, "contrastive").fit(list(zip(TEXTS, TEXTS[::-1], strict=True)), **QUICK)
    assert abs(model.encode(TEXTS) - before).max() > 0.01
    presets.save(model, tmp_path, adapter=True)
    assert_close(presets.load(tmp_path).encode(TEXTS), model.encode(TEXTS))


@ONCE
def test_an_adapter_is_refused_once_its_base_has_changed(classifier, tmp_path):
    presets.save(classifier(), tmp_path / "base")
    model = presets.load(tmp_path / "base", lora=2)
    model.fit(TEXTS, LABELS, **QUICK)
    presets.save(model, tmp_path / "adapter", adapter=True)
    presets.save(model, tmp_path / "base")
    with pytest.raises(ValueError, match="has changed since"):
        presets.load(tmp_path / "adapter")


@ONCE
def test_what_cannot_work_is_refused(classifier, fresh, tmp_path):
    for rank in (-1, 2.5, True, "8"):
        with pytest.raises((ValueError, TypeError), match="lora"):
            classifier(lora=rank)
    with pytest.raises((ValueError, TypeError), match="lora"):
        presets.load("bilstm-attention", "classification", lora=8)
    with pytest.raises(ValueError, match="lora"):
        fresh("classification", lora=8)
    with pytest.raises(ValueError, match="no adapter"):
        presets.save(classifier(), tmp_path, adapter=True)
    presets.save(classifier(), tmp_path)
    with pytest.raises(FileExistsError, match="whole model"):
        presets.save(classifier(lora=2), tmp_path, adapter=True)
    with pytest.raises(ValueError, match="frozen weights are not in a folder"):
        presets.save(presets.load(classifier(), lora=2), tmp_path / "new", adapter=True)


@ONCE
def test_the_command_trains_adapters_and_saves_a_whole_model(run, checkpoint, tmp_path):
    rows = "".join(f"{text},{'abc'[at]}\n" for text, at in zip(TEXTS, LABELS, strict=True))
    (tmp_path / "data.csv").write_text("text,label\n" + rows)
    start = ("--model", checkpoint(), "--lora", 2, "--epochs", 1, "--output", "run")
    assert "LoRA" in run("train", "classification", "data.csv", *start)[1]
    base, tuned = presets.load(checkpoint()).backbone, presets.load(tmp_path / "run").backbone
    tiny.assert_same_weights(base.embeddings, tuned.embeddings, 0)
    kernels = (array(each.blocks[0].attention.qkv.kernel) for each in (base, tuned))
    assert np.linalg.matrix_rank(np.subtract(*kernels), 1e-6) == 2
