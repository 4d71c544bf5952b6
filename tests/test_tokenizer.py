import json
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bertzoo

import tiny

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def uncased():
    return bertzoo.presets.tokenizer("bert-base-uncased")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return bertzoo.presets.tokenizer(tiny.write_vocabulary(tmp_path_factory.mktemp("vocabulary")))


@pytest.fixture(scope="module")
def theirs():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


@pytest.mark.hub
def test_known_ids_and_offsets(uncased):
    assert uncased("Owls hunt at [MASK].").token_ids == [101, 22388, 5690, 2012, 103, 1012, 102]
    assert uncased("embeddings").tokens[1:-1] == ["em", "##bed", "##ding", "##s"]
    assert uncased("İzmir  café β ok").offsets[-2] == (14, 16)
    emoji = uncased("nice🙂 day")
    assert (emoji.tokens[1:-1], emoji.offsets[1]) == (["[UNK]", "day"], (0, 5))
    assert uncased.decode(uncased("Embeddings, [MASK]!").token_ids) == "embeddings, [MASK]!"


@pytest.mark.hub
def test_korean_is_cased_and_may_be_decomposed():
    tokenizer = bertzoo.presets.tokenizer("bert-base-multilingual-cased")
    composed = tokenizer("서울은 맑다")
    assert composed.tokens[1:-1] == ["서울", "##은", "맑", "##다"]
    text = unicodedata.normalize("NFD", "서울은 맑다")
    decomposed = tokenizer(text)
    assert decomposed.token_ids == composed.token_ids
    pieces = [unicodedata.normalize("NFC", text[a:b]) for a, b in decomposed.offsets[1:-1]]
    assert pieces == ["서울", "은", "맑", "다"]


@pytest.mark.hub
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.text("ab cé한.\n🙂", min_size=1, max_size=40), min_size=1, max_size=2),
    st.integers(5, 24),
)
def test_agrees_with_transformers_on_texts_and_cut_pairs(uncased, theirs, parts, limit):
    with warnings.catch_warnings(action="ignore"):
        ours = uncased.with_max_length(limit)(parts[0] if len(parts) == 1 else tuple(parts))
    expected = theirs(*parts, truncation=True, max_length=limit, return_offsets_mapping=True)
    assert ours.token_ids == expected["input_ids"]
    assert ours.segment_ids == expected["token_type_ids"]
    assert ours.offsets == expected["offset_mapping"]


def test_compatibility_jamo_are_not_rewritten(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*tiny.VOCABULARY, "ㅋㅋ"]), encoding="utf-8")
    assert bertzoo.presets.tokenizer(tmp_path)("ㅋㅋ 학교는").tokens[1:-1] == [
        "ㅋㅋ",
        "학교",
        "##는",
    ]


def test_cutting_warns_once_with_the_count(small):
    with pytest.warns(UserWarning, match="Truncated 2 of 3 texts") as caught:
        encodings = small.with_max_length(12)(["cat " * 40, "cat", "dog " * 40])
    assert len(caught) == 1
    assert (len(encodings[0].token_ids), encodings[0].tokens[-1]) == (12, "[SEP]")


def test_padding(small):
    padded = small.pad(["", ("cat", "a dog")], length=7)
    assert padded["padding_mask"].sum(axis=1).tolist() == [2, 6]
    assert padded["segment_ids"][1].tolist() == [0, 0, 0, 1, 1, 1, 0]
    assert small.decode(padded["token_ids"]) == ["", "cat a dog"]
    assert small.pad(["  ", "cat"])["token_ids"].shape == (2, 3)


def test_containers_go_by_position(small):
    words = ["cat", "dog", "bird"]
    for many in (
        pd.Series(words, index=[7, 2, 0]),
        np.array(words),
        iter(words),
        pd.DataFrame(words),
    ):
        assert small(many) == small(words)
    pairs = [("cat", "dog"), ("a", "bird")]
    assert small(pd.DataFrame(pairs)) == small(np.array(pairs)) == [*map(small, pairs)]
    assert small([]) == []


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (["a", None], ValueError, "position 1 is missing"),
        (pd.Series(["a", "b", np.nan]), ValueError, "position 2 is missing"),
        ([("a", pd.NA)], ValueError, "position 0 is missing"),
        ({"text": "a"}, TypeError, "not dict"),
        (["a", 3], TypeError, "position 1 .* not int"),
        (("a", "b", "c"), ValueError, "3 parts"),
        ("\ud83d", ValueError, "surrogates"),
    ],
)
def test_what_is_not_text_is_named(small, texts, error, message):
    with pytest.raises(error, match=message):
        small(texts)


def test_mask_is_understood_in_any_spelling(tmp_path):
    (tmp_path / "vocab.txt").write_text(
        "\n".join(tiny.VOCABULARY).replace("[MASK]", "<mask>"), "utf-8"
    )
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"mask_token": "<mask>"}))
    tokenizer = bertzoo.presets.tokenizer(tmp_path)
    assert tokenizer("a [MASK] <mask>").tokens[2:4] == ["<mask>", "<mask>"]
    assert len(tokenizer.vocabulary) == len(tiny.VOCABULARY)


def test_tokenizer_config_wins_and_stored_padding_is_ignored(small, tmp_path):
    definition = json.loads(small.definition)
    definition["truncation"] = {"max_length": 3, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))
    assert bertzoo.presets.tokenizer(tmp_path)("CAT DOG").tokens[1:-1] == ["cat", "dog"]


@pytest.mark.parametrize(
    "text", ["the cat sat " * 10**5, " " * 300_000 + "a dog " * 10**5], ids=len
)
def test_a_huge_text_is_cut_as_if_all_of_it_were_read(pretrained, text):
    tokenizer = pretrained.tokenizer.with_max_length(12)
    with pytest.warns(UserWarning, match="Truncated 1 of 1"):
        assert tokenizer(text).tokens == ["[CLS]", *text.split()[:10], "[SEP]"]
