"""One contract for every family and task, against tiny random transformers models.

Each backend takes a sixth of the matrix, in which every family and task occurs at least once over
the three. `--large` runs all of it.
"""

import keras
import numpy as np
import pytest

import bertzoo
from bertzoo import presets

import tiny
from tiny import array, assert_close

FAMILIES = ["Bert", "Roberta", "XLMRoberta", "Albert", "Electra", "DistilBert"]
FAMILIES += ["ModernBert", "MPNet", "Camembert"]
TEXTS = ["the cat sat on the mat", "Ann left Oslo, who ran?", "a bad dog", "the bird flew in"]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))
# Task: the transformers class, its settings, and examples to learn by heart.
TASKS = {
    "pretraining": ("ForMaskedLM", {}, (tiny.documents(3, 3),)),
    "classification": ("ForSequenceClassification", {"num_labels": 3}, (PAIRS, [0, 1, 2, 1])),
    "regression": ("ForSequenceClassification", {"num_labels": 1}, (TEXTS, [0, 1, -1, 2])),
    "tagging": (
        "ForTokenClassification",
        {"num_labels": 3},
        ([["Ann", "left", "Oslo"], ["the", "zebra"]], [[1, 0, 2], [0, 1]]),
    ),
    "question-answering": (
        "ForQuestionAnswering",
        {},
        ([("who", TEXTS[1]), ("where", TEXTS[1])], [("Ann", 0), ("Oslo", 9)]),
    ),
    "multiple-choice": ("ForMultipleChoice", {}, ([("who", TEXTS), ("a", TEXTS[::-1])], [1, 2])),
    "embedding": ("Model", {}, (PAIRS[:2], [1.0, 0.0])),
}
WITH_BOTH_HEADS = ("Bert", "Albert")


def cases():
    turn = 2 * tiny.BACKENDS.index(keras.config.backend())
    for row, family in enumerate(FAMILIES):
        for column, task in enumerate(TASKS):
            marks = () if (row - column - turn) % 6 == 0 else pytest.mark.large
            yield pytest.param(family, task, marks=marks)


def inputs_for(model):
    padded = model.tokenizer.pad([*TEXTS[:2], *PAIRS[:2]])
    if model.task == "multiple-choice":
        return {name: each.reshape(2, 2, -1) for name, each in padded.items()}
    return padded


def our_outputs(model, padded):
    outputs = keras.tree.map_structure(array, model(padded))
    if model.task == "pretraining":
        tokens = outputs.pop("mlm_logits")[padded["padding_mask"]]
        return np.concatenate([each.ravel() for each in (tokens, *outputs.values())])
    return outputs[padded["padding_mask"]] if outputs.ndim == 3 else outputs


def their_outputs(oracle, task, padded):
    real, inputs = padded["padding_mask"], tiny.their_inputs(padded)
    if getattr(oracle.config, "type_vocab_size", 0) < 2:
        del inputs["token_type_ids"]
    first, *rest = map(array, oracle(**inputs).values())
    if task == "pretraining":
        return np.concatenate([each.ravel() for each in (first[real], *rest)])
    if task == "embedding":
        return (first * real[..., None]).sum(axis=1) / real.sum(axis=1, keepdims=True)
    if task == "question-answering":
        return np.stack([first, *rest], axis=-1)[real]
    return first[real] if task == "tagging" else first


@pytest.mark.filterwarnings("error::UserWarning:test_families")
@pytest.mark.parametrize(("family", "task"), list(cases()))
def test_the_contract(family, task, checkpoint, tmp_path):
    import transformers

    ending, settings, examples = TASKS[task]
    ending = "ForPreTraining" if task == "pretraining" and family in WITH_BOTH_HEADS else ending
    architecture = family + ending
    folder = checkpoint(architecture, **settings)
    options = {"labels": [0, 1, 2]} if task in ("classification", "tagging") else {}
    model = presets.load(folder, "embedding" if task == "embedding" else None, **options)
    assert model.task == task
    padded = inputs_for(model)
    expected = their_outputs(tiny.oracle(folder, architecture), task, padded)
    assert_close(our_outputs(model, padded), expected)

    # Packed together, each text gets what it gets in a padded row of its own.
    rows = model.tokenizer.pad([*TEXTS, *PAIRS])
    states = array(model.backbone(rows)["sequence_output"])[rows["padding_mask"]]
    assert_close(np.concatenate(model.features([*TEXTS, *PAIRS]), axis=1)[0], states)

    learner = bertzoo.Siamese(model, "sts") if task == "embedding" else model
    if task == "pretraining":
        model.max_length = 32
    losses = learner.fit(
        *examples,
        batch_size=4,
        steps=150,
        steps_per_epoch=10,
        learning_rate=1e-2,
        verbose=0,
        seed=0,
    ).history["loss"]
    assert losses[-1] < losses[0] * (0.6 if task == "pretraining" else 0.1)

    trained = our_outputs(model, padded)
    for path in (tmp_path / "model.keras", tmp_path / "folder"):
        presets.save(model, path)
        assert_close(our_outputs(presets.load(path), padded), trained, 1e-5)
    assert_close(their_outputs(tiny.oracle(path, architecture), task, padded), trained, 1e-3)
    for source in (folder, path):
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        assert theirs(*PAIRS[1]).input_ids == model.tokenizer(PAIRS[1]).token_ids
