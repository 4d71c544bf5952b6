"""The attention forms, and the translation task."""

import math
import random

import keras
import numpy as np
import pytest

import bertzoo
from bertzoo import layers, presets
from bertzoo.training.batches import Batching
from bertzoo.training.rows import read_rows

from tiny import array, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.* has no published weights")

NUMBERS = {"un": "One", "deux": "Two", "trois": "Three", "quatre": "Four", "cinq": "Five"}


def pairs(count, seed):
    rng = random.Random(seed)
    sources = [rng.choices(list(NUMBERS), k=rng.randint(1, 4)) for _ in range(count)]
    return list(map(" ".join, sources)), [
        ", ".join(map(NUMBERS.get, each)) + "." for each in sources
    ]


def translator(**options):
    keras.utils.set_random_seed(0)
    return presets.load("seq2seq-luong", hidden_size=32, vocab_size=70, dropout=0, **options)


@pytest.fixture(scope="module")
def trained():
    model = translator()
    model.fit(*pairs(640, seed=0), epochs=10, learning_rate=0.02, verbose=0, seed=0)
    return model


# The query is (1, 2), and the source's vectors are (1, 0), (0, 1) and one that is padding.
ADDITIVE = {"query_kernel": [[1, 0], [0, -1]], "key_kernel": [[0, 2], [1, 0]], "vector": [[1, 3]]}
# q gives (1, -2), and the keys (0, 2) and (1, 0). So the sums are (1, 0) and (2, -2).
ADDITIVE_SCORES = [math.tanh(1), math.tanh(2) + 3 * math.tanh(-2)]


@pytest.mark.parametrize(
    ("form", "weights", "scores"),
    [
        ("dot", {}, [1, 2]),
        ("general", {"key_kernel": [[0, 2], [1, -1]]}, [4, -1]),
        ("concat", ADDITIVE, ADDITIVE_SCORES),
        ("bahdanau", ADDITIVE, ADDITIVE_SCORES),
    ],
)
def test_attention_follows_a_worked_example(form, weights, scores):
    layer = layers.BahdanauAttention(2) if form == "bahdanau" else layers.LuongAttention(2, form)
    query, memory = np.float32([[[1, 2]]]), np.float32([[[1, 0], [0, 1], [9, 9]]])
    layer.build(query.shape, memory.shape)
    for name, value in weights.items():
        getattr(layer, name).assign(np.float32(value))
    context, shares = layer(query, memory, np.array([[[True, True, False]]]))
    first = 1 / (1 + math.exp(scores[1] - scores[0]))
    assert_close(shares[0, 0], np.float32([first, 1 - first, 0]), 1e-6)
    assert_close(context[0, 0], np.float32([first, 1 - first]), 1e-6)


@pytest.mark.once
@pytest.mark.parametrize(("form", "sees_the_token"), [("general", True), ("bahdanau", False)])
def test_bahdanau_asks_before_reading_a_token_and_luong_after(form, sees_the_token):
    from bertzoo.baselines.decoder import Source

    decoder, rng = layers.AttentionDecoder(4, form), np.random.default_rng(0)
    decoder.build((None, None, 4))
    memory, tokens = (rng.normal(size=shape).astype("f") for shape in [(1, 3, 4), (2, 1, 4)])
    source = Source(memory, decoder.keys(memory), np.ones((1, 1, 3), bool), memory[:, 0])
    state = decoder.first_state(keras.ops.convert_to_tensor(source.summary))
    a, b = (array(decoder.step(token, state, source)[1]) for token in tokens)
    assert np.array_equal(a, b) != sees_the_token


@pytest.mark.parametrize(
    "form",
    ["bahdanau", *(pytest.param(it, marks=pytest.mark.once) for it in ("dot", "concat", None))],
)
def test_a_packed_pair_gets_the_logits_that_it_gets_alone(form):
    model, (x, y) = translator(attention=form), pairs(6, seed=1)
    y[0], x[1] = "One.", "un un un un un un un un un un un un"
    model.learn_vocabulary(x + y)
    batches = model.data.batches(model.examples(read_rows(x, y)), Batching(6, shuffle=False))
    batches.plan(1)
    inputs, targets, weights = batches.share(0, 0)
    logits, width = array(model(inputs)), max(map(len, model.tokenizer.pad(y)["token_ids"]))
    padded = model.tokenizer.pad(x, 30) | {"target_ids": model.tokenizer.pad(y, width)["token_ids"]}
    for number, alone in enumerate(array(model(padded))):
        own = (inputs["sequence_ids"] == number + 1) & (weights > 0)
        assert targets[own].tolist() == model.tokenizer(y[number]).token_ids[1:]
        assert_close(logits[own], alone[: own.sum()], 1e-5)


def test_it_learns_to_translate_unseen_sentences(trained):
    import sacrebleu

    x, y = pairs(40, seed=2)
    found = trained.translate(x)
    assert np.mean([a == b for a, b in zip(found, y, strict=True)]) > 0.8
    y[0] = "Five, Five, Five."
    scores = trained.evaluate(x, y, return_dict=True)
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(found, [y]).score)
    assert 50 < scores["bleu"] < 100


def test_a_text_is_translated_as_it_is_alone_and_as_training_reads_it(trained):
    x = ["deux un", "", "trois cinq quatre un"]
    for beams in (1, 3):
        assert trained.translate(x, num_beams=beams)[:2] == ["Two, One.", ""]
    alone, among = trained.translate(x[0], alignments=True), trained.translate(x, alignments=True)
    assert alone.source_tokens == ["[CLS]", "▁deux", "▁un", "[SEP]"]
    assert alone.target_tokens == ["▁Two", ",", "▁One", ".", "[SEP]"]
    assert_close(alone.weights, among[0].weights, 1e-5)
    assert_close(alone.weights.sum(axis=1), np.ones(5), 1e-5)
    assert_close(trained.attention(x[0])[0, 0], alone.weights, 1e-6)
    target = trained.tokenizer.pad([alone.text])["token_ids"]
    logits = trained(trained.tokenizer.pad(x[:1]) | {"target_ids": target[:, :-1]})
    assert array(logits).argmax(-1).tolist() == target[:, 1:].tolist()


def test_a_translation_that_is_cut_short_is_counted(trained):
    with pytest.warns(UserWarning, match="1 of 2 translations were stopped"):
        assert trained.translate(["un", "un deux trois"], 3) == ["One.", "One, Two"]


@pytest.mark.parametrize("name", ["folder", "file.keras"])
def test_it_is_saved_whole(trained, tmp_path, name):
    presets.save(trained, tmp_path / name)
    assert presets.load(tmp_path / name).translate("deux un") == "Two, One."
    with pytest.warns(UserWarning, match="no trained decoder"):
        other = presets.load(tmp_path / name, attention=None)
    with pytest.raises(ValueError, match="no trained decoder"):
        other.translate("un")


@pytest.mark.once
def test_pairs_are_read_from_two_files_or_from_a_table(tmp_path):
    files = {
        "a.fr": 'Oui, un.\n\n"Deux", non\n007\n',
        "a.en": "Yes, one.\r\n\r\nNA\r\n7\r\n\r\n",
        "short.en": "Yes, one.\n",
        "gap.en": "Yes, one.\n\n\n7\n",
        "both.csv": 'source,target\n"Oui, un.","Yes, one."\n"""Deux"", non",NA\n007,7\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, newline="")
    expected = ["Oui, un.", '"Deux", non', "007"], ["Yes, one.", "NA", "7"]
    assert bertzoo.read(tmp_path / "a.fr", targets=tmp_path / "a.en") == expected
    assert bertzoo.read(tmp_path / "both.csv", "source", task="translation") == expected
    for targets, message in (("short.en", "ends before line 3"), ("gap.en", "line 3 has no")):
        with pytest.raises(ValueError, match=message):
            bertzoo.read(tmp_path / "a.fr", targets=tmp_path / targets)
    with pytest.raises(ValueError, match="--targets"):
        bertzoo.read(tmp_path / "a.fr", task="translation")
