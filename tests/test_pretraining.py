import csv

import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.training.batches import Batching

import tiny

DOCUMENTS = tiny.documents(12)


def unpacked(inputs, targets, weights):
    """A packed batch as transformers takes it: one padded example a row."""
    import torch

    labels = np.full_like(inputs["token_ids"], -100)
    for row, slot in np.argwhere(weights["mlm"]):
        labels[row, inputs["masked_positions"][row, slot]] = targets["mlm"][row, slot]
    numbers = inputs["sequence_ids"]

    def rows(array, filler=0):
        own = [torch.tensor(array[numbers == at + 1]).long() for at in range(numbers.max())]
        return torch.nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=filler)

    examples = np.argwhere(inputs["position_ids"] == 0)
    examples = [(row, column) for row, column in examples if numbers[row, column]]
    slots = [(row, list(inputs["first_positions"][row]).index(at)) for row, at in examples]
    follows = [targets["nsp"][slot] if weights["nsp"][slot] else -100 for slot in slots]
    return {
        "input_ids": rows(inputs["token_ids"]),
        "token_type_ids": rows(inputs["segment_ids"]),
        "attention_mask": rows(np.ones_like(numbers)),
        "labels": rows(labels, -100),
        "next_sentence_label": torch.tensor(follows).long(),
    }


def test_loss_and_gradients_equal_transformers(checkpoint):
    import torch

    model = presets.load(checkpoint(), max_length=64)
    oracle = tiny.oracle(checkpoint(), "BertForPreTraining")
    batch = unpacked(
        *model.data.batches(model.data.documents(DOCUMENTS), Batching(6, seed=3)).share(0, 0)
    )
    assert len(batch["labels"]) > 6  # some rows hold several examples
    theirs = oracle(**batch)
    theirs.loss.backward()
    torch.optim.SGD(oracle.parameters(), lr=1.0).step()

    model.compile(keras.optimizers.SGD(1.0))
    history = model.fit(DOCUMENTS, batch_size=6, steps=1, seed=3, verbose=0).history
    logs = {name: value for name, (value,) in history.items()}
    tiny.assert_weights_equal_theirs(model, oracle, 3e-5)
    assert logs["loss"] == pytest.approx(theirs.loss.item(), rel=1e-5)
    assert logs["mlm_loss"] + logs["nsp_loss"] == pytest.approx(logs["loss"])
    for name, logits, labels in (
        ("mlm", theirs.prediction_logits, batch["labels"]),
        ("nsp", theirs.seq_relationship_logits, batch["next_sentence_label"]),
    ):
        right = (logits.argmax(-1) == labels)[labels >= 0]
        assert logs[f"{name}_accuracy"] == pytest.approx(right.float().mean().item())
    assert logs["tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("options", "settings", "architecture"),
    [
        ({"dtype": "mixed_bfloat16"}, {}, "BertForPreTraining"),
        (
            {"nsp": False, "whole_word": True, "mask_rate": 0.3},
            {"optimizer": "lamb", "accumulate": 2},
            "BertForMaskedLM",
        ),
    ],
)
def test_learns_saves_and_fine_tunes(fresh, tmp_path, options, settings, architecture):
    model = fresh("pretraining", max_length=32, **options)
    with pytest.warns(UserWarning, match="never trained"):
        before = model.evaluate(DOCUMENTS[-3:], return_dict=True)
    log = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    settings |= {"steps": 30, "steps_per_epoch": 30, "learning_rate": 0.02, "callbacks": [log]}
    history = model.fit(DOCUMENTS, batch_size=4, validation_split=0.25, verbose=0, **settings)
    after = model.evaluate(DOCUMENTS[-3:], return_dict=True)
    assert after["mlm_loss"] < before["mlm_loss"] - 0.5
    assert history.history["val_mlm_loss"][-1] == pytest.approx(after["mlm_loss"], abs=0.3)
    last_row = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))[-1]
    assert float(last_row["mlm_loss"]) == history.history["mlm_loss"][-1]
    assert ("nsp_accuracy" in last_row) == model.nsp

    presets.save(model, tmp_path / "saved")
    model.save(tmp_path / "saved.keras")
    again = presets.load(tmp_path / "saved")
    assert again.options == presets.load(tmp_path / "saved.keras").options == model.options
    padded = again.tokenizer.pad(["Ann [MASK] on the mat."])
    theirs = tiny.oracle(tmp_path / "saved", architecture)(**tiny.their_inputs(padded))
    tiny.assert_close(again(padded)["mlm_logits"], theirs[0])


@pytest.mark.once
def test_padded_arrays_are_documents_too(pretrained):
    texts = tiny.texts(5)
    padded = pretrained.data.documents(pretrained.tokenizer.pad(texts))
    assert padded.digest == pretrained.data.documents(texts).digest


@pytest.mark.once
def test_one_word_has_one_mask_and_a_finite_loss(checkpoint):
    model = presets.load(checkpoint(), nsp=False, max_length=16)
    assert {tuple(model.mask("cat", seed).targets.items()) for seed in range(100)} == {
        ((1, "cat"),)
    }
    assert np.isfinite(model.fit(["cat"], steps=2, verbose=0).history["loss"]).all()


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": DOCUMENTS[:1]}, "one document"),
        ({"x": ["", " "]}, "empty"),
        ({"x": "corpus.txt"}, "Corpus"),
        ({"x": [*DOCUMENTS, None]}, "position 12 is missing"),
        ({"y": [0] * 12}, "its own targets"),
        ({"validation_data": DOCUMENTS[:1]}, "validation text is one document"),
        ({"validation_split": 0.95}, "11 of 12"),
        ({"optimizer": "sgd"}, "lamb"),
    ],
)
def test_mistakes_are_named_before_training(pretrained, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pretrained.fit(**{"x": DOCUMENTS} | arguments)
