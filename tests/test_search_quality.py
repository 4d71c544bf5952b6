"""Reranking, measuring search, and training for it."""

import json
import random

import numpy as np
import pytest

import bertzoo
from bertzoo import presets
from bertzoo.inference.retrieval import ranking_scores

import tiny
from tiny import assert_close

ONCE = pytest.mark.once
DOCUMENTS = list(dict.fromkeys(tiny.texts(150, 12, seed=3)))
QUERIES = [
    " ".join(each.split()[:3]) + f" {word}"
    for each, word in zip(DOCUMENTS, tiny.WORDS[:12], strict=False)
]


@pytest.fixture(scope="module")
def reranker(checkpoint):
    return checkpoint("BertForSequenceClassification", num_labels=1)


@pytest.fixture
def beir(tmp_path):
    (folder := tmp_path / "set" / "qrels").mkdir(parents=True)
    for name, texts in (("corpus", DOCUMENTS), ("queries", QUERIES)):
        records = (
            {"_id": f"{name[0]}{at}", "title": "", "text": it} for at, it in enumerate(texts)
        )
        (folder.parent / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    for name, numbers in (("train", range(8)), ("dev", range(8, 12))):
        rows = "".join(f"q{at}\tc{at}\t2\nq{at}\tc{at + 20}\t1\nq{at}\tc99\t0\n" for at in numbers)
        (folder / f"{name}.tsv").write_text(f"query-id\tcorpus-id\tscore\n{rows}")
    return folder.parent


@ONCE
@pytest.mark.parametrize("seed", range(20))
def test_the_figures_are_trec_eval_s(seed):
    from pytrec_eval import RelevanceEvaluator

    rng = random.Random(seed)
    ranking = rng.sample(range(130), rng.choice([3, 30, 100]))
    grades = {at: rng.randint(-1, seed % 4) for at in rng.sample(range(130), rng.randint(1, 60))}
    judged = {"q": {str(at): grade for at, grade in grades.items()} | {"unranked": 0}}
    judge = RelevanceEvaluator(judged, {"ndcg_cut.10", "recall.10,100", "recip_rank"})
    whole, top = (
        judge.evaluate({"q": {str(at): -rank for rank, at in enumerate(ranking[:depth])}})["q"]
        for depth in (100, 10)
    )
    expected = whole["ndcg_cut_10"], top["recip_rank"], whole["recall_10"], whole["recall_100"]
    assert [*ranking_scores(ranking, grades).values()] == pytest.approx(expected)


def test_rank_is_score_in_order(reranker):
    model, texts = presets.load(reranker), DOCUMENTS[:6]
    scores = model.score("cat", texts)
    assert_close(scores, model.score([("cat", text) for text in texts]))
    hits = model.rank("cat", texts, top_k=4)
    assert [hit.index for hit in hits] == np.argsort(-scores)[:4].tolist()
    assert_close([hit.score for hit in hits], np.sort(scores)[::-1][:4])
    assert [hit.index for hit in model.rank(["dog", "cat"], texts, 4)[1]] == [it[0] for it in hits]
    assert model.rank("cat", []) == []
    with pytest.raises(TypeError, match="`texts` must be a list"):
        model.rank("cat", "one text")


@pytest.mark.parametrize("optimizer", [None, pytest.param("sgd", marks=ONCE)])
def test_a_reranker_learns_0_and_1_by_cross_entropy(reranker, optimizer, tmp_path):
    model, pairs, y = presets.load(reranker), [("cat", it) for it in DOCUMENTS[:4]], [0, 1, 1, 0]
    model.classifier.bias.assign([6.0])
    logits = model.score(pairs)
    model.compile(optimizer)
    [loss] = model.fit(pairs, y, epochs=1, verbose=0).history["loss"]
    assert loss == pytest.approx(np.logaddexp(0, logits * [1, -1, -1, 1]).mean(), rel=0.1)
    presets.save(model, tmp_path)
    assert 0 < presets.load(tmp_path).score(pairs[0]) < 1


@ONCE
def test_evaluate_search_and_its_command(checkpoint, reranker, beir, run):
    model = presets.load(checkpoint(), "embedding")
    queries, corpus, relevant = bertzoo.read_search(beir)
    assert (queries, corpus, relevant[0]) == (QUERIES[8:], DOCUMENTS, {8: 2, 28: 1, 99: 0})
    second = [{hits[1].index} for hits in model.search(queries, corpus)]
    expected = {"ndcg@10": 1 / np.log2(3), "mrr@10": 0.5, "recall@10": 1, "recall@100": 1}
    assert model.evaluate_search([*queries, "a"], corpus, [*second, set()]) == pytest.approx(
        expected
    )
    for flags, extra in (((), ()), (("--rerank", reranker), (presets.load(reranker),))):
        out, _ = run("evaluate", beir, "--model", checkpoint(), "--json", *flags)
        assert json.loads(out) == model.evaluate_search(queries, corpus, relevant, *extra)
    for wrong, message in (([{999}] * 4, "no position"), ([{1}], "4 queries"), ([1] * 4, "a set")):
        with pytest.raises((ValueError, TypeError), match=message):
            model.evaluate_search(queries, corpus, wrong)
    assert "Pass it as --rerank" in run("evaluate", beir, "--model", reranker, fails=True)


@ONCE
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("qrels/dev.tsv", "q1\tnone\t1\n", "line 14 names the document 'none'"),
        ("qrels/dev.tsv", "q1\tc1\tyes\n", "not a whole number"),
        ("corpus.jsonl", '\n{"_id": "c1", "text": "a"}', "repeats the id 'c1'"),
    ],
)
def test_a_faulty_folder_is_named(beir, name, text, message):
    (beir / name).write_text((beir / name).read_text() + text)
    with pytest.raises(ValueError, match=message):
        bertzoo.read_search(beir)


@ONCE
@pytest.mark.parametrize("form", ["{}\t{}\t{}\r\n", "{} Q0 {} {}\n"])
def test_judgements_without_a_header(beir, form):
    expected, rows = bertzoo.read_search(beir), (beir / "qrels/dev.tsv").read_text().splitlines()
    (beir / "qrels/test.txt").write_text("".join(form.format(*it.split()) for it in rows[1:]))
    assert bertzoo.read_search(beir) == expected


@ONCE
def test_the_training_judgements_are_never_scored_by_default(beir):
    (beir / "qrels/dev.tsv").rename(other := beir / "qrels/validation.tsv")
    assert bertzoo.read_search(beir).queries == QUERIES[8:]
    other.unlink()
    with pytest.raises(ValueError, match="Choose from train with --split"):
        bertzoo.read_search(beir)


@ONCE
def test_a_table_of_queries_and_a_folder_of_documents(checkpoint, run, tmp_path):
    (tmp_path / "texts/more").mkdir(parents=True)
    for name, text in (("a.txt", "a cat"), ("b.txt", "the dog"), ("more/c.txt", "a bird")):
        (tmp_path / "texts" / name).write_text(text)
    (tmp_path / "a.csv").write_text("Query;File\nthe dog;b.txt\na cat;a.txt\na cat;more\\c.txt\n")
    expected = ["the dog", "a cat"], ["a cat", "the dog", "a bird"], [{1: 1}, {0: 1, 2: 1}]
    assert bertzoo.read_search("a.csv", corpus="texts") == expected
    command = "evaluate", "a.csv", "--corpus", "texts", "--model", checkpoint(), "--json"
    assert json.loads(run(*command)[0])["mrr@10"] == 1
    (tmp_path / "a.csv").write_text("query,file\nthe dog,d.txt\n")
    assert "line 2 names 'd.txt', not in texts" in run(*command, fails=True)


@ONCE
def test_bge_s_files(read):
    records = [{"query": "q", "pos": ["a", "b"], "neg": ["c"]}, {"query": "r", "pos": ["d"]}]
    text = "\n".join(map(json.dumps, records))
    assert read(text, "a.jsonl") == ([("q", "a", "c"), ("q", "b", "c"), ("r", "d")], None)
    pairs = [("q", "a"), ("q", "b"), ("q", "c"), ("r", "d")]
    assert read(text, "a.jsonl", task="regression") == (pairs, [1, 1, 0, 1])


@ONCE
def test_mining_leaves_out_likely_positives(checkpoint, monkeypatch):
    model = presets.load(checkpoint(), "embedding")
    places = {
        "query": (1, 0, 0),
        "positive": (0.7, 0.71, 0),
        "other positive": (0.3, 0, -0.95),
        "nearer": (0.9, -0.4, 0),
        "duplicate": (0.6, 0.8, 0),
        "hard": (0.6, -0.8, 0),
        "easy": (0, 0, 1),
    }
    vectors = {name: np.pad(it, (0, 29)).astype("f") for name, it in places.items()}
    object.__setattr__(model, "encode", lambda texts, *_: np.array([vectors[it] for it in texts]))
    mined = model.mine_negatives([("query", "positive"), ("query", "other positive")], [*places], 2)
    assert mined == [("query", "positive", "hard", "easy"), ("query", "other positive", "easy")]


def test_a_query_s_other_positives_are_no_negatives_in_any_batch(checkpoint):
    pairs = [("cat", "a"), ("dog", "the"), ("cat", "the"), ("dog", "a")]
    model = bertzoo.Siamese(presets.load(checkpoint(), "embedding"), "contrastive")
    history = model.fit(pairs, batch_size=2, epochs=1, shuffle=False, verbose=0)
    assert history.history["loss"] == pytest.approx([0], abs=1e-6)


@ONCE
def test_training_reports_before_and_after_and_owns_up_to_harm(checkpoint, beir, run, monkeypatch):
    flags = "train", "embedding", beir, "--model", checkpoint(), "--epochs", 1, "--json"
    out, err = run(*flags, "--output", "run", "--hard-negatives", 1)
    after = presets.load("run").evaluate_search(*bertzoo.read_search(beir))["ndcg@10"]
    assert json.loads(out)["ndcg@10"] == pytest.approx(after, abs=0.05)
    assert "hard negatives" in err
    assert "before training" in err
    scores = iter([0.9, 0.1])
    monkeypatch.setattr(
        bertzoo.tasks.Embedding, "evaluate_search", lambda *_: {"ndcg@10": next(scores)}
    )
    _, err = run(*flags, "--output", "worse")
    assert "ndcg@10 was 0.9000 before training, and is 0.1000 now" in err
    assert "The saved model is worse than" in err


@ONCE
def test_search_with_a_reranker(checkpoint, reranker, run, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(texts := DOCUMENTS[:30]))
    flags = "search", "cat", "--corpus", "a.txt", "--model", checkpoint(), "--json", "--rerank"
    records = list(map(json.loads, run(*flags, reranker)[0].splitlines()))
    hits = presets.load(reranker).rank("cat", texts, 5)
    assert [each["text"] for each in records] == [texts[hit.index] for hit in hits]
    assert "takes a reranker" in run(*flags, checkpoint(), fails=True)
