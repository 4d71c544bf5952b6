"""GPT-1's four forms, against the paper's equations written out over transformers' model."""

import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.checkpoints.checkpoint import Checkpoint

import tiny
from tiny import array, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.* has no trained", "ignore:.* never trained")
A, B = tiny.texts(5, 8, seed=1), tiny.texts(5, 8, seed=2)
PAIRS = list(zip(A, B, strict=True))
FORMS = {
    "classification": ("classification", {"labels": [0, 1]}, A, [[[a]] for a in A]),
    "entailment": (
        "classification",
        {"labels": [0, 1], "lm_weight": 0},
        PAIRS,
        [[pair] for pair in PAIRS],
    ),
    "similarity": (
        "regression",
        {},
        [*PAIRS[:4], A[4]],
        [*([(a, b), (b, a)] for a, b in PAIRS[:4]), [[A[4]]]],
    ),
    "choice": (
        "multiple-choice",
        {},
        [(a, B[:2]) for a in A],
        [[(a, b) for b in B[:2]] for a in A],
    ),
}
Y = [0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(form, marks=[pytest.mark.once] * (form in ("entailment", "choice")))
        for form in FORMS
    ],
)
def test_loss_and_gradients_are_the_papers(gpt, tmp_path, form):
    import torch
    from torch.nn.functional import cross_entropy

    task, options, x, inputs = FORMS[form]
    model = presets.load(gpt, task, **options)
    model.classifier.set_weights(
        [5 * model.classifier.kernel.numpy(), model.classifier.bias.numpy() + 0.3]
    )
    presets.save(model, tmp_path)
    oracle = tiny.oracle(tmp_path, "OpenAIGPTModel")
    kernel, bias = (
        torch.tensor(array(each), requires_grad=True) for each in model.classifier.weights
    )
    start, delimiter, extract = range(oracle.config.vocab_size - 3, oracle.config.vocab_size)
    plain, task_losses, lm_losses = presets.tokenizer(gpt), [], []
    for sequences, target in zip(inputs, Y, strict=True):
        vectors, own_lm = [], []
        for first, *second in sequences:
            ids = [start, *plain(first).token_ids]
            ids = torch.tensor(
                [*ids, *([delimiter, *plain(*second).token_ids] if second else []), extract]
            )
            hidden = oracle(ids[None]).last_hidden_state[0]
            vectors.append(hidden[-1])
            own_lm.append(cross_entropy(hidden[:-1] @ oracle.tokens_embed.weight.T, ids[1:]))
        logits = (torch.stack(vectors) if form == "choice" else sum(vectors)) @ kernel + bias
        task_losses.append(
            ((logits - target) ** 2).sum()
            if form == "similarity"
            else cross_entropy(logits.ravel(), torch.tensor(target))
        )
        lm_losses.append(sum(own_lm) / len(own_lm))
    loss = (sum(task_losses) + options.get("lm_weight", 0.5) * sum(lm_losses)) / 5
    loss.backward()
    torch.optim.SGD([*oracle.parameters(), kernel, bias], lr=0.1).step()

    model.compile(keras.optimizers.SGD(0.1))
    assert model.evaluate(x, Y, return_dict=True)["loss"] == pytest.approx(
        sum(task_losses).item() / 5, rel=1e-4
    )
    assert model.fit(x, Y, epochs=1, verbose=0).history["loss"] == [
        pytest.approx(loss.item(), rel=1e-4)
    ]
    theirs = oracle.state_dict() | {"classifier.weight": kernel.T, "classifier.bias": bias}
    for name, read in Checkpoint.from_model(model, "ours").tensors().items():
        assert_close(read(), theirs[name])

    presets.save(model, tmp_path)
    model.save(tmp_path / "file.keras")
    for again in (presets.load(tmp_path), presets.load(tmp_path / "file.keras")):
        assert (again.task, again.options) == (task, model.options)
        assert again.tokenizer(PAIRS) == model.tokenizer(PAIRS)
        tiny.assert_same_weights(again, model, 0)


@pytest.mark.once
def test_padded_arrays_pool_the_last_real_token(gpt):
    model = presets.load(gpt, "regression")
    both = model.tokenizer.pad([each for pair in PAIRS for each in (pair, pair[::-1])])
    both = {name: rows.reshape(5, 2, -1) for name, rows in both.items()}
    assert_close(model(both)[:, 0], model.predict(PAIRS))
    assert_close(model.predict(both), model.predict([pair[::-1] for pair in PAIRS]))


@pytest.mark.once
def test_the_first_layers_of_any_family_load_alone(gpt, checkpoint):
    for source in (gpt, checkpoint()):
        whole, part = presets.load(source), presets.load(source, num_layers=1)
        assert len(part.backbone.blocks) == 1
        assert_close(part.features("the cat"), whole.features("the cat", layers=[1]))
        with pytest.raises(ValueError, match="weights=False"):
            presets.load(source, num_layers=3)
    with pytest.raises(ValueError, match="no trained"):
        part.fill_mask("the [MASK]")


@pytest.mark.once
def test_the_other_tasks_run_and_an_encoder_is_no_decoder(gpt, checkpoint):
    tagger = presets.load(gpt, "tagging")
    tagger.fit([["ann", "left"]], [["B-PER", "O"]], epochs=20, learning_rate=1e-2, verbose=0)
    assert [each.text for each in tagger.tag("Ann left")] == ["Ann"]
    assert np.isfinite(presets.load(gpt, "embedding", pooling="last").encode(["", "cat"])).all()
    with pytest.raises(ValueError, match="needs a decoder"):
        presets.load(checkpoint(), "generation")
    with pytest.raises(ValueError, match="needs a decoder"):
        presets.load(checkpoint(), "regression", lm_weight=0.5)


def test_changing_the_preset_is_all_it_takes(gpt):
    model = presets.load(gpt, "classification", dtype="mixed_bfloat16", num_layers=1)
    model.fit(["cat", "a dog"], ["x", "y"], epochs=30, learning_rate=1e-2, verbose=0)
    assert [each.label for each in model.classify(["cat", "a dog"])] == ["x", "y"]
