import gzip
import json
import os
import unicodedata

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo import Corpus, presets
from bertzoo.data.token_cache import cached_documents
from bertzoo.text.sentences import split_sentences

import tiny

pytestmark = pytest.mark.once
DOCUMENTS = ["The cat sat.\nThe dog ran.", "Ann left Oslo.", "학교는 부산에 있다."]
BLOCKS = "\n\n".join(DOCUMENTS) + "\n"
RECORDS = "".join(json.dumps({"id": 1, "text": each}) + "\n" for each in DOCUMENTS)


@pytest.fixture
def tokenizer(tmp_path_factory):
    return presets.tokenizer(tiny.write_vocabulary(tmp_path_factory.mktemp("vocabulary")))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", BLOCKS.encode(), {}),
        ("a", ("\n \n" + BLOCKS.replace("\n\n", "\n\t\n\n")).encode("utf-8-sig"), {}),
        ("a.TXT", BLOCKS.replace("\n", "\r\n").encode("cp949"), {"encoding": "cp949"}),
        ("a.txt.gz", gzip.compress(BLOCKS.encode()), {}),
        (
            "a.txt",
            pd.DataFrame({"document": DOCUMENTS, "n": 1})
            .to_csv(sep="\t")
            .replace(".\nT", ". T")
            .encode(),
            {},
        ),
        ("a.jsonl", RECORDS.encode(), {}),
        ("a.JSONL.GZ", gzip.compress(RECORDS.encode()), {}),
        ("a.parquet", pd.DataFrame({"words": 3, "body": DOCUMENTS}).to_parquet(), {}),
        ("a.csv", pd.DataFrame({"a": "b c", "b": DOCUMENTS}).to_csv().encode(), {"text": "b"}),
    ],
)
def test_every_format_gives_the_same_documents(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)
    assert [each.split() for each in Corpus(tmp_path, **options)] == [*map(str.split, DOCUMENTS)]


def test_folders_globs_and_kinds_of_document(tmp_path):
    for name in ("b.txt", "deep/a [1].txt", ".git/x", "empty.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("" if "empty" in name else "= A =\n\none\ntwo\n= B =\nthree")
    counts = [
        len(list(Corpus(paths, **options)))
        for paths, options in [
            (tmp_path, {}),
            ([tmp_path, tmp_path / "b.txt"], {"document": "file"}),
            (tmp_path / "deep/a [1].txt", {"document": "line"}),
            (f"{tmp_path}/**/*.txt", {"title": "= .* ="}),
        ]
    ]
    assert counts == [4, 2, 5, 4]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n\n", "corpus is empty"),
        ("a.png", b"\x89PNG\r\n", "a.png is not UTF-8 text"),
        ("a.bin", b"abc\0def", "a.bin is binary"),
        ("a.txt", BLOCKS.encode("cp949"), "a.txt is not UTF-8.*cp949"),
        ("a.gz", gzip.compress(BLOCKS.encode())[:-9], "a.gz is not a complete gzip"),
        ("a.jsonl", RECORDS.encode() + b"{", "line 4"),
        ("a.json", RECORDS.encode() + rb'{"text": "\ud83d"}', "line 4 has an unpaired surrogate"),
        (".hidden", b"text", "no files"),
    ],
)
def test_bad_files_are_named(tmp_path, tokenizer, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        cached_documents(Corpus(tmp_path), tokenizer)


def test_the_cache_is_used_until_something_changes(tmp_path, tokenizer, monkeypatch):
    file, cache = tmp_path / "a.txt", tmp_path / "cache"
    file.write_text(BLOCKS)
    corpus = Corpus(file, cache_dir=cache)
    first = cached_documents(corpus, tokenizer)
    tokens = first.map().tokens.tolist()
    assert (len(first), tokens) == (3, tokenizer(BLOCKS).token_ids[1:-1])
    with monkeypatch.context() as patch:
        patch.delattr(Corpus, "documents")
        assert cached_documents(corpus, tokenizer.with_max_length(16)).digest == first.digest

    times = file.stat()
    file.write_text(BLOCKS.replace("cat", "mat"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    second = cached_documents(corpus, tokenizer)
    assert second.digest != first.digest
    assert first.map().tokens.tolist() == tokens  # a run that is under way keeps its own
    count = second.token_count
    [stored] = cache.glob("*/tokens")
    stored.write_bytes(b"cut")
    assert cached_documents(corpus, tokenizer).token_count == count
    assert cached_documents(corpus, corpus.train_tokenizer(200)).digest != second.digest


def test_sentences_in_english_and_korean():
    sentences = ["Dr. Kim paid $3.50 on Jan. 3.", "오늘은 날씨가\n좋다.", "정말요?", "Yes!"]
    assert list(split_sentences([" ".join(sentences)])) == sentences
    assert list(split_sentences(" ".join(sentences * 300))) == sentences * 300
    stray_quotes = f'A "stray. {" ".join(sentences * 300)} End".'
    assert max(map(len, split_sentences([stray_quotes, "x" * 100_000]))) <= 4000


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.text('ab 다.?"\n(', max_size=30), max_size=8), st.integers(1, 200))
def test_splitting_loses_no_text(parts, repeats):
    joined = "".join(split_sentences(parts * repeats))
    assert "".join(joined.split()) == "".join("".join(parts * repeats).split())


@pytest.mark.parametrize("lowercase", [False, True])
def test_a_learned_vocabulary_repeats_and_keeps_hangul_whole(tmp_path, lowercase):
    text = " ".join([*tiny.documents(30), *["학교에 갔다. 학교는 크다. Café"] * 5])
    (tmp_path / "a.txt").write_text(unicodedata.normalize("NFD", text))
    first, second = (Corpus(tmp_path).train_tokenizer(150, lowercase) for _ in range(2))
    assert first.vocabulary == second.vocabulary
    assert len(first.vocabulary) <= 150
    assert not any("\u1100" <= letter <= "\u11ff" for letter in "".join(first.vocabulary))
    encoding = first("학교 Ann 갔학")
    assert encoding.tokens[1:-1] == ["학교", "ann" if lowercase else "Ann", "갔", "##학"]
    assert first.is_special.sum() == 5
