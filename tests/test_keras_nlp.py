"""Against the real package."""

import keras
import numpy as np
import pytest

import bertzoo
from bertzoo import presets
from bertzoo.text.vocabularies import train_bpe

import tiny
from tiny import array, assert_close

pytestmark = [] if keras.config.backend() == "torch" else pytest.mark.large
TEXTS = ["the cat sat on the mat.", "Ann left Oslo", "a bad zebra", "who ran?"]


@pytest.fixture(scope="module")
def nlp():
    import keras_nlp

    return keras_nlp


def randomised(model):
    rng = np.random.default_rng(0)
    model.set_weights([each + rng.normal(0, 0.2, each.shape) for each in model.get_weights()])
    return model


@pytest.fixture(scope="module")
def theirs(nlp):
    backbone = nlp.models.BertBackbone(len(tiny.VOCABULARY), 2, 4, 32, 48, max_sequence_length=64)
    tokenizer = nlp.models.BertTokenizer(tiny.VOCABULARY)
    preprocessor = nlp.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=24)
    return randomised(nlp.models.BertTextClassifier(backbone, 3, preprocessor))


def test_a_classifier_comes_in_as_an_object_or_a_folder(theirs, tmp_path):
    expected = keras.ops.softmax(theirs.predict(TEXTS, verbose=0))
    theirs.save_to_preset(tmp_path)
    for source in (theirs, tmp_path):
        model = presets.load(source)
        assert (model.task, model.labels, model.max_length) == ("classification", [0, 1, 2], 24)
        assert_close(model.predict(TEXTS), expected)
        assert presets.tokenizer(source).vocabulary == tiny.VOCABULARY
    presets.save(model, tmp_path / "ours")
    assert_close(presets.load(tmp_path / "ours").predict(TEXTS), expected)


def test_a_backbone_comes_in_and_asks_for_a_tokenizer(theirs, tmp_path):
    batch = theirs.preprocessor(x=(TEXTS, TEXTS[::-1]))
    real, expected = array(batch["padding_mask"]) > 0, theirs.backbone(batch)
    theirs.backbone.save_to_preset(tmp_path)
    for source in (theirs.backbone, tmp_path):
        model = presets.load(source)
        outputs = model.backbone(batch)
        assert_close(outputs["pooled_output"], expected["pooled_output"])
        assert_close(*(array(each["sequence_output"])[real] for each in (outputs, expected)))
        with pytest.raises(ValueError, match="tokenizer="):
            model.features("the cat")
    theirs.preprocessor.tokenizer.save_to_preset(tmp_path)
    for model in (presets.load(tmp_path), presets.load(source, tokenizer=theirs.preprocessor)):
        assert_close(
            model.predict([(TEXTS[0], TEXTS[-1])])["pooled_output"], outputs["pooled_output"][:1]
        )


def test_other_architectures_are_refused_by_name(nlp, tmp_path):
    other = nlp.models.GPT2Backbone(10, 1, 1, 8, 8)
    other.save_to_preset(tmp_path)
    with pytest.raises(TypeError, match="not a GPT2Backbone"):
        presets.load(other)
    with pytest.raises(ValueError, match="GPT2Backbone"):
        presets.load(tmp_path)


def test_our_weights_go_out(nlp, fresh):
    model = randomised(fresh("classification", labels=["x", "y"], activation="gelu_tanh"))
    native = bertzoo.to_keras_nlp(model)
    assert isinstance(native, nlp.models.BertTextClassifier)
    assert_close(keras.ops.softmax(native.predict(TEXTS, verbose=0)), model.predict(TEXTS))

    model = randomised(fresh("pretraining"))
    native, batch = bertzoo.to_keras_nlp(model), model.tokenizer.pad(TEXTS)
    assert isinstance(native, nlp.models.BertBackbone)
    assert_close(native(batch)["pooled_output"], model.backbone(batch)["pooled_output"], 5e-3)
    with pytest.raises(ValueError, match="activation relu"):
        bertzoo.to_keras_nlp(fresh("backbone", activation="relu"))


def test_a_classifier_goes_out_with_its_loss(fresh):
    texts = ["the [MASK] sat", "a dog"]
    model = randomised(fresh("regression", activation="gelu_tanh"))
    loss = bertzoo.to_keras_nlp(model).evaluate(texts, np.array([1.0, 2.0]), verbose=0)
    assert loss == pytest.approx(model.evaluate(texts, [1, 2]), rel=1e-3)
    model = fresh("classification", labels=["x", "y"], multi_label=True)
    assert presets.load(bertzoo.to_keras_nlp(model)).multi_label


def test_its_preprocessor_feeds_our_model(theirs, fresh):
    import tensorflow as tf

    model, labels = fresh("classification"), [0, 1, 1, 0]
    dataset = tf.data.Dataset.from_tensor_slices((TEXTS, labels)).batch(4).map(theirs.preprocessor)
    model.fit(dataset, epochs=30, learning_rate=1e-2, verbose=0)
    assert [each.label for each in model.classify(TEXTS)] == labels
    assert_close(model.predict(theirs.preprocessor(TEXTS)), model.predict(TEXTS))


def test_our_backbone_trains_in_its_classifier(nlp, theirs, fresh, tmp_path):
    ours, labels = fresh("backbone"), [0, 1, 1, 0]
    before = array(ours.backbone.blocks[0].attention.qkv.kernel).copy()
    native = nlp.models.BertTextClassifier(ours.backbone, 2, theirs.preprocessor)
    native.compile(keras.optimizers.Adam(1e-2))
    native.fit(TEXTS * 20, labels * 20, batch_size=4, verbose=0)
    logits = native.predict(TEXTS, verbose=0)
    assert logits.argmax(axis=1).tolist() == labels
    assert not np.allclose(array(ours.backbone.blocks[0].attention.qkv.kernel), before)
    native.save(tmp_path / "mixed.keras")
    assert_close(
        keras.saving.load_model(tmp_path / "mixed.keras").predict(TEXTS, verbose=0), logits
    )


def test_its_samplers_drive_our_decoder(nlp):
    tokenizer = train_bpe(tiny.documents(40), 90, lowercase=True)
    sizes = {"num_layers": 2, "hidden_size": 32, "num_heads": 4}
    model = randomised(presets.load("openai-gpt", weights=False, tokenizer=tokenizer, **sizes))

    def run(sampler, prompts):
        return array(sampler(**model.sampler_arguments(prompts, 5))).astype(int).tolist()

    prompts, samplers = ["the", "a dog ran in"], nlp.samplers
    greedy = run(samplers.GreedySampler(), prompts)
    for prompt, row in zip(prompts, greedy, strict=True):
        ids = tokenizer(prompt).token_ids
        assert row == ids + model.generate_ids(prompt, len(row) - len(ids))
    assert run(samplers.TopKSampler(k=1), prompts) == greedy
    assert run(samplers.ContrastiveSampler(k=2, alpha=0), prompts) == greedy
    assert run(samplers.BeamSampler(3), "the")[0][-5:] == model.generate_ids("the", 5, num_beams=3)
