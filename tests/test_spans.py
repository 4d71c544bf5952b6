"""Tag schemes, and entities as character spans."""

import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo import presets
from bertzoo.text import units
from bertzoo.text.entities import TagScheme
from bertzoo.text.spans import Span, covered
from bertzoo.training import scores

FAST = {"epochs": 40, "learning_rate": 0.01, "verbose": 0, "seed": 0}
# Each scheme's marks for a single word, a first, a middle and a last one.
MARKS = {"BIO": "BBII", "IOE": "EIIE", "BIOES": "SBIE", "BILOU": "UBIL", "BMES": "SBME"}
SPELLINGS = [
    ("{m}-{k}", "O"),
    ("{m}_{k}", "O"),
    ("{k}-{m}", "O"),
    ("{k}_{m}", "-"),
    ("{m}-{k}", "o"),
]
KINDS = ["PER", "work-of-art"]


def written(pieces, marks, spelling="{m}-{k}", outside="O"):
    """The tags for runs of (type or None, length), and the entities among them."""
    tags, entities = [], []
    for kind, length in pieces:
        own = marks[0] if length == 1 else marks[1] + marks[2] * (length - 2) + marks[3]
        entities += [(kind, len(tags), len(tags) + length)] * bool(kind)
        tags += [spelling.format(m=mark, k=kind) if kind else outside for mark in own]
    return tags, entities


PIECES = st.lists(st.tuples(st.sampled_from([None, *KINDS]), st.integers(1, 4)), max_size=6)
EVERY = [(kind, length) for kind in [None, *KINDS] for length in (1, 3)]


@pytest.mark.once
@settings(max_examples=300, derandomize=True)
@given(PIECES, st.sampled_from(list(MARKS.values())), st.sampled_from(SPELLINGS))
def test_spans_to_tags_to_spans_is_the_identity(pieces, marks, spelling):
    scheme = TagScheme(written(EVERY, marks, *spelling)[0])
    tags, entities = written(pieces, marks, *spelling)
    places = [(3 * at, 3 * at + 2) for at in range(len(tags))]
    spans = [Span(places[first][0], places[end - 1][1], kind) for kind, first, end in entities]
    assert scheme.tags(covered(spans, places), len(tags)) == tags
    assert scheme.entities(tags) == scheme.entities(tags, places) == entities


@pytest.mark.once
@settings(max_examples=60, derandomize=True, deadline=None)
@given(PIECES, PIECES, st.sampled_from(list(MARKS)), st.sampled_from(SPELLINGS))
def test_every_scheme_scores_as_seqeval_does(first, second, name, spelling):
    from seqeval.metrics import f1_score

    def padded(*how):
        both = [written([*EVERY, *each], *how)[0] for each in (first, second)]
        outside = both[0][0]
        return [[each + [outside] * (max(map(len, both)) - len(each))] for each in both]

    with warnings.catch_warnings(action="ignore"):
        expected = f1_score(*padded(MARKS["BIOES"]))
    assert scores.entity_scores(*padded(MARKS[name], *spelling))["f1"] == pytest.approx(expected)


@pytest.mark.once
def test_a_scheme_is_told_from_all_its_tags():
    for tags, expected in [
        (["PER-B", "PER-I", "O"], [("PER", 0, 2)]),
        (["PER-B", "PER-I", "-"], [("PER", 0, 2)]),
        (["I-PER", "I-PER", "B-PER", "O"], [("PER", 0, 2), ("PER", 2, 3)]),  # IOB1
        (["E-MAIL", "E-MAIL", "PHONE", "O"], [("E-MAIL", 0, 2), ("PHONE", 2, 3)]),
        (["B_PS", "I", "O", "B_LC", "I"], [("PS", 0, 2), ("LC", 3, 5)]),
        (["PER-B", "PER-I", "O", "X"], [("PER", 0, 2), ("X", 3, 4)]),
        (["B-PER", "M-PER", "E-PER", "O", "X"], [("PER", 0, 3), ("X", 4, 5)]),
        (["B", "I", "O", "B"], [("", 0, 2), ("", 3, 4)]),
    ]:
        assert TagScheme(tags).entities(tags) == expected
    assert not TagScheme(["NOUN", "-", "-LRB-", "X"]).marks_entities


@pytest.mark.once
@pytest.mark.parametrize("tag", ["S-SUM", "B-SUM", "SUM-B"])
def test_a_number_with_separators_is_one_entity(fresh, tag):
    model = fresh("tagging")
    model.fit([["a,b.c", "cat", ",", "dog"], ["cat", "a,b.c"]], [[tag, *"OOO"], ["O", tag]], **FAST)
    assert [each[:4] for each in model.tag("a,b.c cat, dog")] == [("SUM", "a,b.c", 0, 5)]


def test_spans_are_learnt_as_marked_and_saved(fresh, tmp_path):
    # In the test vocabulary, 철수가 is 철 and ##수가, so the first span ends inside a token.
    x = ["철수가 부산에 왔다", "Ann left Oslo.", "the cat sat"]
    y = [[(0, 2, "PS"), (4, 6, "LC")], [{"start": 0, "end": 4, "label": "PS"}, [9, 13, "LC"]], []]
    model = fresh("tagging")
    model.fit(x, y, **FAST)
    assert model.labels == ["B-LC", "B-PS", "I-LC", "I-PS", "O"]
    presets.save(model, tmp_path)
    model.save(tmp_path / "a.keras")
    assert "수가" not in (tmp_path / "config.json").read_text(encoding="utf-8")
    for each in (model, presets.load(tmp_path), presets.load(tmp_path / "a.keras")):
        assert [[it.text for it in found] for found in each.tag(x)] == [
            *(["철수", "부산"], ["Ann", "Oslo"], [])
        ]
    assert model.evaluate(x, model.tag(x), return_dict=True)["f1"] == 1
    y[0][0] = (0, 3, "PS")
    assert model.evaluate(x, y, return_dict=True)["f1"] == 3 / 4
    with pytest.raises(ValueError, match="position 1 has spans that overlap"):
        model.fit(x, [[], [(0, 3, "PS"), (2, 5, "LC")], []])


@pytest.mark.once
def test_one_span_inside_a_word_splits_only_that_word(fresh):
    model = fresh("tagging")
    model.fit(["Ann left"] * 30 + ["Oslos cat"], [[(0, 3, "X")]] * 30 + [[(0, 4, "Y")]], **FAST)
    assert (model.subwords, model.tag("Oslos cat")[0][:2]) == (False, ("Y", "Oslo"))


@pytest.mark.once
@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta"])
def test_subwords_cover_a_text_once(checkpoint, family):
    tokenizer, text = presets.tokenizer(checkpoint(f"{family}Model")), "Ann  철수가, Oslos 😀"
    [(places, token_ids)] = units.split_subwords(tokenizer, [text])
    assert "".join(text[start:end] for start, end in places) == text.replace(" ", "")
    assert all(token_ids)


@pytest.mark.once
def test_numbers_stand_for_labels_only_in_an_order_that_the_user_gave(fresh, tmp_path):
    x, numbers = [["Ann", "Oslo", "left"]], [[1, 2, 0]]
    model = fresh("tagging", labels=["O", "B-PER", "I-PER"])
    model.fit(x, numbers, **FAST)
    presets.save(model, tmp_path)
    assert presets.load(tmp_path).evaluate(x, numbers, return_dict=True)["f1"] == 1
    assert model.tag("Ann Oslo left")[0][:2] == ("PER", "Ann Oslo")
    model = fresh("tagging")
    model.fit(x, [["B-PER", "I-PER", "O"]], epochs=1, verbose=0)
    with pytest.raises(ValueError, match="labels="):
        model.evaluate(x, numbers)
    with pytest.raises(ValueError, match="two tags or more"):
        fresh("tagging").fit(x, [["O"] * 3])


@pytest.mark.once
def test_the_commands_take_spans(run, checkpoint, tmp_path):
    records = [{"text": "Ann left Oslo", "label": [[0, 3, "PER"]]}, {"text": "a cat", "label": []}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    settings = ("--model", checkpoint(num_hidden_layers=1), "--epochs", 15, "--learning-rate", 0.01)
    _, err = run("train", "tagging", "a.jsonl", *settings, "--output", "run")
    assert "PER (1)" in err
    assert json.loads(run("evaluate", "a.jsonl", "--model", "run", "--json")[0])["f1"] == 1
    assert run("predict", "--file", "a.jsonl", "--model", "run")[0].startswith("PER Ann 0 3")

    (tmp_path / "b.jsonl").write_text('{"tokens": ["Ann", "left"], "ner_tags": [1, 0]}')
    assert "--labels" in run("train", "tagging", "b.jsonl", "--output", "other", fails=True)
    assert "--labels" in run("evaluate", "b.jsonl", "--model", "run", fails=True)
    assert "f1" in run("evaluate", "b.jsonl", "--model", "run", "--labels", "O,B-PER")[0]


@pytest.mark.once
def test_a_tagger_that_learned_from_sentences_reads_a_page_by_sentences(fresh, tmp_path):
    x = ["Ann left the dog.", "The cat left Ann.", "The dog sat."]
    model = fresh("tagging")
    model.fit(x, [[(0, 3, "PER")], [(13, 16, "PER")], []], **FAST)
    presets.save(model, tmp_path / "saved")
    page = " ".join(x * 5)
    expected = [each.score for found in model.tag(x * 5) for each in found]
    for each in (model, presets.load(tmp_path / "saved")):
        found = each.tag(page)
        assert [page[it.start : it.end] for it in found] == ["Ann"] * 10
        assert [it.score for it in found] == pytest.approx(expected, abs=1e-5)
    spans = [(it.start, it.end, it.label) for it in found]
    assert model.evaluate([page], [spans], return_dict=True)["f1"] == 1


@pytest.mark.once
@settings(max_examples=100, derandomize=True)
@given(st.text("Aa .!\n", max_size=80), st.integers(0, 20))
def test_runs_of_sentences_hold_every_unit_once(text, size):
    split = units.split_characters(text)
    assert [unit for run in units.in_sentences(text, split, size) for unit in run] == split.units
