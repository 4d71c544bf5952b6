from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import bertzoo

import tiny
from tiny import array, assert_close

TEXTS = ["the cat sat on the [MASK] .", ("a dog ran", "in the park"), ""]


def test_matches_transformers(checkpoint, pretrained):
    padded = pretrained.tokenizer.pad(TEXTS)
    theirs = tiny.oracle(checkpoint(), "BertForPreTraining", attn_implementation="eager")(
        **tiny.their_inputs(padded), output_hidden_states=True, output_attentions=True
    )
    logits = pretrained(padded)
    assert_close(logits["mlm_logits"], theirs.prediction_logits)
    assert_close(logits["nsp_logits"], theirs.seq_relationship_logits)
    states, maps = (
        np.stack([*map(array, each)], 1) for each in (theirs.hidden_states, theirs.attentions)
    )
    features, attention = pretrained.features(TEXTS, layers=(0, 1, -1)), pretrained.attention(TEXTS)
    for row, length in enumerate(padded["padding_mask"].sum(axis=1)):
        assert_close(features[row], states[row, :, :length])
        assert_close(attention[row], maps[row, :, :, :length, :length])


def test_verbs_match_the_logits(pretrained):
    text = "[MASK] cat sat on [MASK]"
    probabilities = array(
        keras.ops.softmax(pretrained(pretrained.tokenizer.pad([text]))["mlm_logits"])
    )
    fillings = pretrained.fill_mask(text, top_k=3)
    assert [filling.mask for filling in fillings] == [0, 0, 0, 1, 1, 1]
    for mask, row in enumerate(probabilities[0, [1, 5]]):
        own = fillings[3 * mask : 3 * mask + 3]
        assert [each.token for each in own] == [tiny.VOCABULARY[at] for at in np.argsort(-row)[:3]]
        assert [each.score for each in own] == pytest.approx(np.sort(row)[:-4:-1], abs=1e-5)
    many = pretrained.fill_mask([text, "a [MASK]"] * 20, top_k=3)
    assert [each.token for each in many[38]] == [each.token for each in fillings]

    logits = pretrained(pretrained.tokenizer.pad([("a cat", "sat"), ("a cat", "flew on")]))[
        "nsp_logits"
    ]
    follows = pretrained.next_sentence("a cat", ["sat", "flew on"])
    assert_close(np.array(follows), keras.ops.softmax(logits)[:, 0])
    assert pretrained.next_sentence("a cat", "sat") == pytest.approx(follows[0], abs=1e-5)


def test_verbs_name_mistakes(pretrained):
    with pytest.raises(ValueError, match=r"position 1 has no \[MASK\]"):
        pretrained.fill_mask(["[MASK]", "cat"])
    with (
        pytest.raises(ValueError, match="beyond max_length"),
        pytest.warns(UserWarning, match="Truncated"),
    ):
        pretrained.fill_mask("[MASK] " + "cat " * 200 + "[MASK]")
    with pytest.raises(ValueError, match="differ in length"):
        pretrained.next_sentence(["a", "b"], ["a"])
    with pytest.raises(ValueError, match="from 0 to 2"):
        pretrained.features("cat", layers=[3])
    assert pretrained.fill_mask([]) == pretrained.features([]) == []


def test_packed_equals_one_at_a_time_also_from_threads(pretrained):
    texts = tiny.texts(150, longest=100)
    together = pretrained.features(texts)
    with ThreadPoolExecutor(4) as pool:
        for alone, packed in zip(
            pool.map(pretrained.features, texts[::10]), together[::10], strict=True
        ):
            assert_close(alone, packed, 2e-5)


def test_the_backbone_task_predicts_padded_arrays(checkpoint):
    model = bertzoo.presets.load(checkpoint(), "backbone")
    padded = model.tokenizer.pad(TEXTS)
    direct, predicted = model(padded), model.predict(TEXTS)
    assert_close(predicted["pooled_output"], direct["pooled_output"])
    real = padded["padding_mask"][..., None]
    assert_close(predicted["sequence_output"], array(direct["sequence_output"]) * real)


def test_bad_tensors_are_refused(pretrained, classifier):
    with pytest.raises(ValueError, match="attention_mask"):
        pretrained.backbone(
            {"token_ids": np.ones((1, 3), "int32"), "attention_mask": np.ones((1, 3))}
        )
    with pytest.raises(ValueError, match="128 positions"):
        pretrained.backbone({"token_ids": np.ones((1, 129), "int32")})
    with pytest.raises(ValueError, match="token id 9999"):
        classifier().predict({"token_ids": np.array([[2, 9999]])})
    with pytest.raises(ValueError, match="Pad on the right"):
        classifier().predict({"token_ids": np.array([[0, 2]]), "padding_mask": np.array([[0, 1]])})


def test_trains_and_is_saved_inside_a_functional_model(checkpoint, tmp_path):
    tf = pytest.importorskip("tensorflow")
    base = bertzoo.presets.load(checkpoint(num_hidden_layers=1), "backbone")
    padded = base.tokenizer.pad(["good cat", "a bad dog ran"] * 4)
    inputs = {
        name: keras.Input((None,), dtype=each.dtype, name=name) for name, each in padded.items()
    }
    model = keras.Model(inputs, keras.layers.Dense(1)(base.backbone(inputs)["pooled_output"]))
    before = array(base.backbone.embeddings.tokens).copy()
    model.compile(keras.optimizers.Adam(1e-2), "mse")
    data = tf.data.Dataset.from_tensor_slices((padded, np.tile([1.0, 0.0], 4))).batch(4)
    losses = model.fit(data, epochs=8, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert not np.allclose(array(base.backbone.embeddings.tokens), before)
    model.save(tmp_path / "own.keras")
    assert_close(keras.saving.load_model(tmp_path / "own.keras")(padded), model(padded))


def test_a_model_assembled_from_the_layers_is_saved(tmp_path):
    layers, ids = bertzoo.layers, keras.Input((None,), dtype="int32")
    x = layers.EncoderBlock(8, num_heads=2, intermediate_size=16)(layers.Embeddings(20, 8)(ids))
    x = layers.FeedForward(8, 12, "relu")(layers.SelfAttention(8, 2)(x))
    pooled = layers.Pooler(8)(layers.Projection(8)(x)[:, 0])
    model = keras.Model(ids, [layers.NextSentenceHead()(pooled), layers.Classifier(3)(pooled)])
    model.save(tmp_path / "own.keras")
    batch = np.array([[1, 2, 3]])
    for ours, back in zip(
        model(batch), keras.saving.load_model(tmp_path / "own.keras")(batch), strict=True
    ):
        assert array(ours).any()
        np.testing.assert_array_equal(array(ours), array(back))


@pytest.mark.parametrize(("causal", "window"), [(False, 2), (True, None), (True, 1)])
def test_an_attention_pattern_keeps_to_its_text_its_direction_and_its_window(causal, window):
    texts, positions = [1, 1, 1, 1, 1, 2, 2, 0], [0, 1, 2, 3, 4, 0, 1, 0]
    ids, places = map(keras.ops.convert_to_tensor, ([texts], [positions]))
    reach = {"positions": places, "causal": causal, "window": window}
    packed = array(bertzoo.layers.AttentionPattern(sequence_ids=ids, **reach).mask)[0, 0]
    for (query, key), is_seen in np.ndenumerate(packed):
        distance = positions[query] - positions[key]
        is_near = abs(distance) <= (window or 9) and not (causal and distance < 0)
        assert is_seen == (texts[query] == texts[key] and is_near)
    reach["positions"] = keras.ops.arange(8)[None]
    real = keras.ops.equal(ids, 1)
    padded = array(bertzoo.layers.AttentionPattern(padding_mask=real, **reach).mask)[0, 0]
    np.testing.assert_array_equal(padded[:5], packed[:5])
    assert padded.any(axis=1).all()


@pytest.mark.once
def test_a_block_takes_a_boolean_mask():
    block, x = (
        bertzoo.layers.EncoderBlock(8, 2, 16),
        np.random.default_rng(0).random((1, 5, 8), "f"),
    )
    masked = block(x, attention_mask=np.arange(5).reshape(1, 1, 1, 5) < 3)
    assert_close(masked[:, :3], block(x[:, :3]))
    assert not np.allclose(array(masked), array(block(x)), atol=1e-6)


def test_the_parts_of_a_loaded_block_are_ordinary_keras_layers(pretrained):
    block, x = pretrained.backbone.blocks[0], np.random.default_rng(0).random((1, 3, 32), "f")
    symbolic = keras.Input((None, 32))
    model = keras.Model(symbolic, block.attention_norm(symbolic + block.attention(symbolic)))
    assert len(model.weights) == 6
    half = array(model(x))
    assert_close(
        block.feed_forward_norm(half + array(block.feed_forward(half, training=False))), block(x)
    )
