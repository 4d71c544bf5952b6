import itertools

import keras
import numpy as np
import pytest

from bertzoo import presets
from bertzoo.inference.decoding import Decoding, decode
from bertzoo.text.spacing import spaced

import tiny
from tiny import array, assert_close

PROMPTS = ["the", "ann sat on the good mat . " * 7, "a dog ran in"]


@pytest.fixture(scope="module")
def model(gpt):
    return presets.load(gpt)


@pytest.fixture
def oracle(gpt):
    return tiny.oracle(gpt, "OpenAIGPTLMHeadModel")


def token_ids(model, text):
    import torch

    return torch.tensor([model.tokenizer(text).token_ids])


def test_logits_equal_transformers_and_no_position_sees_a_later_one(model, oracle, tmp_path):
    logits, vectors = array(model(model.tokenizer.pad(PROMPTS))), model.features(PROMPTS)
    for row, text in enumerate(PROMPTS):
        theirs = oracle(token_ids(model, text), output_hidden_states=True)
        assert_close(logits[row, : theirs.logits.shape[1]], theirs.logits[0])
        assert_close(vectors[row], theirs.hidden_states[-1])  # packed with the others
    maps = model.attention(PROMPTS[2])
    assert not np.triu(maps, 1).any()

    presets.save(model, tmp_path)
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(PROMPTS[1], return_tensors="pt")
    assert_close(tiny.oracle(tmp_path, "AutoModelForCausalLM")(**inputs).logits[0], logits[1])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repetition_penalty": 1.7},
        {"num_beams": 3},
        {"num_beams": 3, "repetition_penalty": 1.7},
    ],
)
def test_a_batch_goes_on_as_each_prompt_does_alone_without_a_cache(model, oracle, settings):
    expected = [
        oracle.generate(token_ids(model, text), max_new_tokens=12, **settings)[0, -12:].tolist()
        for text in PROMPTS
    ]
    assert model.generate_ids(PROMPTS, 12, **settings) == expected


def test_cached_logits_equal_a_full_pass_and_nearly_so_in_half_precision(gpt, model):
    from bertzoo.inference.kv_cache import KvCacheDecoder

    results = []
    for each in (model, presets.load(gpt, dtype="mixed_bfloat16")):
        assert len(each.generate(PROMPTS, 2)) == 3
        reader = KvCacheDecoder(
            each.runner.decoder(each._step), each.backbone, [[5, 6, 7]], Decoding()
        )
        reader.advance(np.array([[8]], np.int32), np.array([[0]]))
        results.append(reader.logits[0, 0])
    assert_close(results[0], model({"token_ids": np.array([[5, 6, 7, 8]])})[0, -1])
    assert_close(*results, 0.1)


@pytest.mark.once
def test_the_length_of_a_prompt_is_no_new_compilation(gpt, monkeypatch):
    model, shapes = presets.load(gpt), set()
    decoder = model.runner.decoder(model._step)

    def watched(cache):
        step = decoder(cache)
        return lambda inputs: shapes.add(inputs["visible"].shape) or step(inputs)

    monkeypatch.setattr(model.runner, "decoder", lambda _: watched)
    for length in (1, 9, 33, 70):
        model.generate("the " * length, length // 3 + 2)
    assert len(shapes) == 2


@pytest.mark.once
def test_seeds_stops_and_streams(model):
    options = {"max_new_tokens": 30, "temperature": 2.0, "seed": 1}
    text = model.generate("the", **options)
    assert (
        text == model.generate("the", **options) != model.generate("the", **options | {"seed": 2})
    )
    assert len(set(model.generate(["the"] * 3, **options))) == 3
    assert "</w>" not in text
    parts = list(model.stream("the", **options))
    assert ("".join(parts), len(parts) > 5) == (text, True)
    stop = text[20:26]
    cut = model.generate("the", stop=["zzz", stop.upper()], **options)
    assert cut == text[: text.index(stop)] == "".join(model.stream("the", stop=stop, **options))
    assert len(model.generate_ids("the", stop=stop, **options)) < 30
    best = model.generate("the", 12, num_beams=3)
    assert best[3:5] not in model.generate("the", 12, num_beams=3, stop=best[3:5])
    assert (model.generate("the", 0), model.generate([])) == ("", [])


@pytest.mark.once
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 1}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, np.array([1, 16, 4, 9]) / 30),
        ({"temperature": 1, "top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1, "top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
    ],
)
def test_sampling_follows_the_probabilities(settings, expected):
    class Fixed:
        logits = np.log([[[0.1, 0.4, 0.2, 0.3]]])

        def advance(self, tokens, parents):
            pass

    decoding = Decoding(max_new_tokens=4000, **settings)
    *_, (drawn,) = decode(Fixed(), [[0]], decoding, [np.random.SeedSequence(0)], lambda *_: False)
    assert np.bincount(drawn) / 4000 == pytest.approx(expected, abs=0.025)


@pytest.mark.once
@pytest.mark.parametrize(
    ("before", "words", "text"),
    [
        (
            "She",
            "said , \" i do n't know . \" ( it 's $ 5 ! )",
            " said, \"i don't know.\" (it's $5!)",
        ),
        ('"Go', 'on , " he said . \n " don \' t . "', ' on," he said.\n"don\'t."'),
        ("so", 'it is . " \n', ' it is."\n'),
        ("the ", "boys ' room is ' big ' .", "boys' room is 'big'."),
    ],
)
def test_words_are_spaced_as_prose(before, words, text):
    assert "".join(spaced(before, words.split(" "))) == text


def test_perplexity_and_gradients_equal_transformers(gpt, oracle):
    import torch

    model, documents = presets.load(gpt), tiny.texts(4)
    rows = [token_ids(model, text) for text in documents]
    counts = [row.shape[1] - 1 for row in rows]
    assert sum(counts) < 120  # one row holds them all
    losses = [
        oracle(row, labels=row).loss * count
        for row, count in zip(rows, counts, strict=True)
        if count
    ]
    loss = sum(losses) / sum(counts)
    assert model.evaluate(documents, return_dict=True)["perplexity"] == pytest.approx(
        loss.exp().item(), rel=1e-4
    )
    loss.backward()
    torch.optim.SGD(oracle.parameters(), lr=1.0).step()
    before = model.generate_ids("the", 3)
    model.compile(keras.optimizers.SGD(1.0))
    history = model.fit(documents, batch_size=2, epochs=1, verbose=0).history
    assert history["loss"] == [pytest.approx(loss.item(), rel=1e-5)]
    tiny.assert_weights_equal_theirs(model, oracle, 3e-5)
    after = oracle.generate(token_ids(model, "the"), max_new_tokens=3)[0, 1:].tolist()
    assert model.generate_ids("the", 3) == after != before


@pytest.mark.once
def test_each_epoch_has_every_target_once(gpt):
    from bertzoo.training.batches import Batching

    model, texts = presets.load(gpt, max_length=16), tiny.documents(9)
    batches = model.data.batches(model.data.documents(texts), Batching(3, seed=1))
    expected = sorted(
        pair
        for each in model.tokenizer.with_max_length(999)(texts)
        for pair in itertools.pairwise(each.token_ids)
    )
    for first in (0, batches.per_epoch):
        shares = [batches.share(first + step, 0) for step in range(batches.per_epoch)]
        pairs = [
            pair
            for x, y, used in shares
            for pair in zip(x["token_ids"][used > 0], y[used > 0], strict=True)
        ]
        assert sorted(pairs) == expected


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": ["the", " "]}, "position 1 is empty"),
        ({"max_new_tokens": 128}, "more than the model's 128"),
        ({"temperature": -1}, "0 or more"),
        ({"temperature": 1, "num_beams": 2}, "does not sample"),
        ({"top_p": 0}, "over 0"),
        ({"beams": 2}, "beams"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.generate(**{"prompt": "the"} | arguments)
