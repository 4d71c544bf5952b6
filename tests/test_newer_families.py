"""What ModernBERT, MPNet and GPT-2 add: long rows, relative positions, and GPT-2's spacing."""

import numpy as np
import pytest

from bertzoo import presets

import tiny
from tiny import array, assert_close

WORDS = " ".join(tiny.texts(400, seed=1)).split()


def their_states(oracle, model, text):
    ids = tiny.their_inputs(model.tokenizer.pad([text]))["input_ids"]
    return array(oracle(ids).last_hidden_state)[0]


@pytest.mark.parametrize(
    ("architecture", "positions", "lengths"),
    [("ModernBertModel", 2048, (1100, 300, 17, 3)), ("MPNetModel", 514, (300, 140, 9))],
)
def test_long_texts_packed_together_equal_transformers(
    architecture, positions, lengths, checkpoint
):
    folder = checkpoint(architecture, max_position_embeddings=positions)
    model, oracle = presets.load(folder, "backbone"), tiny.oracle(folder, architecture)
    texts = [" ".join(WORDS[at : at + at]) for at in lengths]
    for text, ours in zip(texts, model.features(texts), strict=True):
        assert_close(ours[0], their_states(oracle, model, text))
    padded = model.tokenizer.pad(texts[::2])
    states = array(model.backbone(padded)["sequence_output"])
    assert np.isfinite(states).all()
    assert_close(states[1][padded["padding_mask"][1]], their_states(oracle, model, texts[2]))


def test_a_step_on_long_rows_equals_transformers(checkpoint):
    import keras
    import torch

    architecture = "ModernBertForSequenceClassification"
    folder = checkpoint(architecture, max_position_embeddings=2048)
    model, oracle = presets.load(folder, labels=[0, 1]), tiny.oracle(folder, architecture)
    texts = [" ".join(WORDS[:1100]), " ".join(WORDS[:40])]
    model.compile(keras.optimizers.SGD(0.1))
    model.fit(texts, [0, 1], epochs=1, verbose=0)
    inputs = tiny.their_inputs(model.tokenizer.pad(texts))
    del inputs["token_type_ids"]
    oracle(**inputs, labels=torch.tensor([0, 1])).loss.backward()
    torch.optim.SGD(oracle.parameters(), 0.1).step()
    tiny.assert_weights_equal_theirs(model, oracle, 1e-4)


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
def test_a_residual_stream_past_float16_s_range_stays_finite(dtype, checkpoint):
    full, half = (
        presets.load(checkpoint("ModernBertModel"), "embedding", dtype=it) for it in (None, dtype)
    )
    for block in (block for model in (full, half) for block in model.backbone.blocks):
        block.feed_forward.down.kernel.assign(4000 * block.feed_forward.down.kernel.value)
    cosines = full.similarity(full.encode(tiny.texts(5)), half.encode(tiny.texts(5)))
    assert np.diag(cosines).min() > 0.99


def test_gpt_2_continues_as_in_transformers_and_stops_at_the_end_of_the_text(checkpoint, tmp_path):
    import torch
    import transformers

    folder = checkpoint("GPT2LMHeadModel")
    model, oracle = presets.load(folder), tiny.oracle(folder, "GPT2LMHeadModel")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = ["Ann left  Oslo,\nthe cat", "a"]
    for prompt, ours in zip(prompts, model.generate(prompts, max_new_tokens=12), strict=True):
        ids = torch.tensor([tokenizer(prompt).input_ids])
        theirs = oracle.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :]
        assert ours == tokenizer.decode(theirs, skip_special_tokens=True)

    ending = "the cat sat.\n  Ann left"
    model.fit([ending] * 4, steps=40, learning_rate=1e-2, verbose=0, seed=0)
    assert model.generate("the cat", max_new_tokens=12) == " sat.\n  Ann left"
    assert next(model.stream("the cat")) == " sat"
    presets.save(model, tmp_path)
    padded = model.tokenizer.pad([ending])
    ids = tiny.their_inputs(padded)["input_ids"]
    assert_close(model(padded), tiny.oracle(tmp_path, "GPT2LMHeadModel")(ids).logits, 1e-3)


@pytest.mark.once
def test_modernbert_pretrains_from_scratch(run, tmp_path):
    (tmp_path / "texts.txt").write_text("\n\n".join(tiny.documents(60)))
    sizes = ("--num-layers", 2, "--hidden-size", 32, "--vocab-size", 120, "--max-length", 32)
    start = ("--model", "ModernBERT-base", "--from-scratch", "--learning-rate", 5e-3)
    other = ("--model", "all-mpnet-base-v2", "--from-scratch", "--output", "other")
    assert "padding id is 1" in run("pretrain", "texts.txt", *other, *sizes, fails=True)
    run("pretrain", "texts.txt", *start, *sizes, "--steps", 60, "--output", "run")
    model = presets.load(tmp_path / "run")
    padded = model.tokenizer.pad(["Ann the [MASK] sat"])
    oracle = tiny.oracle(tmp_path / "run", "ModernBertForMaskedLM")
    theirs = oracle(tiny.their_inputs(padded)["input_ids"]).logits
    assert_close(model(padded)["mlm_logits"], theirs, 1e-3)
    assert oracle.config.sep_token_id == padded["token_ids"][0, -1]
    loss = model.evaluate(tiny.documents(9, seed=1), return_dict=True)["loss"]
    assert loss < 0.8 * np.log(theirs.shape[-1])
