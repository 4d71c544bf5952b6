"""The server, on real sockets of the loopback, with the clients that people use."""

import asyncio
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import keras
import numpy as np
import pytest
import uvicorn

from bertzoo import presets
from bertzoo.serving.app import make_app
from bertzoo.serving.batcher import Batcher, Limits, Work
from bertzoo.serving.errors import Refusal
from bertzoo.serving.metrics import Metrics

import tiny
from tiny import assert_close

ONCE = pytest.mark.once
TEXTS = tiny.texts(8, 12)
LIMITS = Limits(body_bytes=100_000, texts=64, requests=64, batch_tokens=200)


@pytest.fixture(scope="module")
def serve():
    servers = []

    def start(model, limits=LIMITS, **options):
        app = make_app(model, "tiny", limits, **options)
        server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", 0, log_level="warning"))
        servers.append((server, thread := threading.Thread(target=server.run)))
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        port = server.servers[0].sockets[0].getsockname()[1]
        return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    yield start
    for server, thread in servers:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def embedder(checkpoint, serve):
    model = presets.load(checkpoint(num_hidden_layers=1), "embedding", prompts={"query": "who "})
    return model, serve(model, hosts={"127.0.0.1"})


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_no_request_needs_a_new_shape_or_depends_on_its_neighbours(embedder, monkeypatch):
    model, client = embedder
    sizes = [(1, 3), (1, 40), (1, 120), (3, 20), (9, 9), (30, 3), (64, 100), (5, 120)] * 2
    requests = [tiny.texts(*size, seed=seed) for seed, size in enumerate(sizes)]
    if keras.config.backend() == "jax":  # it would trace the model again
        monkeypatch.setattr(type(model), "call", None)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda it: client.post("/embed", json={"inputs": it}), requests))
    for texts, answer in zip(requests, answers, strict=True):
        assert_close(answer.json(), model.encode(texts, normalize=True), 1e-5)


@ONCE
def test_openai_s_client(embedder):
    import openai

    model, client = embedder
    create = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="none").embeddings.create
    expected = model.encode(TEXTS, normalize=True)
    for options in ({}, {"encoding_format": "float"}):  # the first asks for base64
        answer = create(model="any", input=TEXTS, **options)
        assert_close([each.embedding for each in answer.data], expected)
    assert answer.usage.total_tokens == sum(len(each.tokens) for each in model.tokenizer(TEXTS))
    [short] = create(model="any", input=TEXTS[0], dimensions=8).data
    assert_close(short.embedding, expected[0, :8] / np.linalg.norm(expected[0, :8]))
    for tokens in ([1, 2], [[1, 2]]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            create(model="any", input=tokens)


@ONCE
def test_huggingface_s_client(embedder, classifier, serve):
    from huggingface_hub import InferenceClient

    model, client = embedder
    extract = InferenceClient(str(client.base_url), token="none").feature_extraction
    found = extract("a cat", normalize=False, prompt_name="query")
    assert_close(found, model.encode(["who a cat"]))
    with pytest.warns(UserWarning, match="Truncated"):
        assert_close(extract("cat " * 200, truncate=True), model.encode(["cat " * 200], True))
    client = serve(model := classifier())
    found = InferenceClient(str(client.base_url), token="none").text_classification("cat", top_k=2)
    expected = model.classify("cat", top_k=2)
    assert [it.label for it in found] == [str(it.label) for it in expected]
    pair, batch = (
        client.post("/predict", json={"inputs": it}) for it in (["a", "cat"], [["a"]] * 2)
    )
    assert pair.json()[0]["score"] == pytest.approx(model.classify(("a", "cat")).score, abs=1e-5)
    assert np.shape(batch.json()) == (2, 3)
    uneven = client.post("/classify", json={"text": ["a"] * 2, "pair": ["a"] * 3})
    assert (uneven.status_code, "differ in length" in uneven.text) == (422, True)


@ONCE
def test_reranking_for_cohere_s_client_and_by_tei_s_route(checkpoint, serve):
    import cohere

    model = presets.load(checkpoint("BertForSequenceClassification", num_labels=1))
    client, (order, logits) = serve(model), zip(*model.rank("cat", TEXTS), strict=True)
    rerank = cohere.ClientV2("none", base_url=str(client.base_url)).rerank
    results = rerank(model="any", query="cat", documents=TEXTS, top_n=3).results
    assert tuple(each.index for each in results) == order[:3]
    assert_close([it.relevance_score for it in results], 1 / (1 + np.exp(-np.array(logits[:3]))))
    cut = rerank(model="any", query="cat", documents=["a dog sat", "a dog"], max_tokens_per_doc=2)
    assert cut.results[0].relevance_score == cut.results[1].relevance_score
    body = {"query": "cat", "texts": TEXTS, "raw_scores": True, "return_text": True}
    best = {"index": order[0], "score": pytest.approx(logits[0], abs=1e-5), "text": TEXTS[order[0]]}
    assert client.post("/rerank", json=body).json()[0] == best
    assert "reranker" in client.get("/info").json()["model_type"]


VERBS = {  # a model, a body, and the command that does the same
    "classify": ("BertForSequenceClassification", {"text": "cat"}, "predict cat"),
    "score": ("BertForSequenceClassification", {"text": "a", "pair": "cat"}, "predict a cat"),
    "tag": ("BertForTokenClassification", {"text": "Ann"}, "predict Ann"),
    "answer": ("BertForQuestionAnswering", {"question": "a", "context": "cat"}, "predict a cat"),
    "choose": ("BertForMultipleChoice", {"context": "a", "options": ["b", "on"]}, "predict a b on"),
    "zero_shot": ("BertModel", {"text": "a", "labels": ["in", "on"]}, "predict a --labels in,on"),
    "fill_mask": ("BertForMaskedLM", {"text": "[MASK]", "top_k": 1}, "fill-mask [MASK] --top-k 1"),
    "next_sentence": ("BertForPreTraining", {"first": "a", "second": "on"}, "next-sentence a on"),
    "generate": ("GPT2LMHeadModel", {"prompt": "a"}, "generate a"),
}


@ONCE
@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_s_route_gives_what_the_command_prints(verb, checkpoint, serve, run, tmp_path):
    architecture, body, command = VERBS[verb]
    source = checkpoint(architecture, **{"num_labels": 1} if verb == "score" else {})
    presets.save(model := presets.load(source, "embedding" if verb == "zero_shot" else None), "m")
    client, first = serve(model), next(iter(body))

    def rounded(text):
        return json.loads(text, parse_float=lambda it: pytest.approx(float(it), abs=1e-5))

    expected = rounded(run(*command.split(), "--model", "m", "--json")[0])
    expected = [expected] if verb == "fill_mask" else expected
    assert client.post(f"/{verb}", json=body).json() == expected
    assert client.post(f"/{verb}", json=body | {first: [body[first]] * 2}).json() == [expected] * 2
    assert f"/{verb}" in client.get("/openapi.json").json()["paths"]


JSON = {"Content-Type": "application/json"}


@ONCE
@pytest.mark.parametrize(
    ("path", "sent", "status", "words"),
    [
        ("/embed", {"json": {"inputs": []}}, 400, "no texts"),
        ("/embed", {"json": {"inputs": ["a", ""]}}, 400, "position 1 is empty"),
        ("/embed", {"json": {"inputs": ["a"] * 65}}, 413, "limit is 64"),
        ("/embed", {"json": {"inputs": "cat " * 200}}, 413, "--auto-truncate"),
        ("/embed", {"json": {"inputs": "a" * 100_000}}, 413, "100,000 bytes"),
        ("/embed", {"content": iter([b" " * 60_000] * 2), "headers": JSON}, 413, "100,000 bytes"),
        ("/embed", {"json": {"inputs": "a", "dimensions": 33}}, 422, "have 32"),
        ("/embed", {"json": {"inputs": "a", "prompt_name": "x"}}, 422, "no prompt named"),
        ("/embed", {"json": {"inputs": ["a", None]}}, 422, "`inputs[1]`"),
        ("/embed", {"json": {"text": "a"}}, 422, "`inputs`: Field required"),
        ("/embed", {"content": '{"inputs": "\\ud800"}', "headers": JSON}, 422, "surrogate"),
        ("/embed", {"content": "{", "headers": JSON}, 422, "not valid JSON"),
        ("/embed", {"content": b"\xff\xfe{", "headers": JSON}, 422, "body"),
        ("/embed", {"data": {"inputs": "a"}}, 422, "Content-Type"),
        ("/embed", {"json": {"inputs": "a"}, "headers": {"Host": "a.example"}}, 403, "localhost"),
        ("/rerank", {"json": {}}, 424, "This model is for embedding"),
        ("/nothing", {"json": {}}, 404, "/v1/embeddings"),
    ],
)
def test_a_bad_request_is_told_why(embedder, path, sent, status, words):
    answer = embedder[1].post(path, **sent)
    assert (answer.status_code, [*answer.json()]) == (status, ["error", "error_type"])
    assert words in answer.json()["error"]


@ONCE
def test_the_api_key_and_the_metrics(classifier, serve):
    client = serve(classifier(), api_key="secret")
    for key, status in (("Bearer secret", 200), ("Bearer other", 401), ("", 401)):
        answer = client.post("/classify", json={"text": "a"}, headers={"Authorization": key})
        assert answer.status_code == status
    assert [client.get(path).status_code for path in ("/health", "/info")] == [200, 401]
    assert {"te_request_count 4.0", "te_request_success 1.0"} < {
        *client.get("/metrics").text.split("\n")
    }


@ONCE
def test_the_batcher_packs_takes_turns_and_fails_a_bad_request_alone():
    batches = []

    def shout(texts):
        batches.append(texts)
        if "bad" in texts:
            raise ValueError("no")
        return [text.upper() for text in texts]

    async def ask(*requests, **limits):
        batches.clear()
        batcher = Batcher(LIMITS._replace(**limits), Metrics())
        calls = (batcher.run(Work(shout), texts) for texts in requests)
        answers = await asyncio.gather(*calls, return_exceptions=True)
        return [each.status if isinstance(each, Refusal) else each for each in answers]

    assert asyncio.run(ask(["a"], ["b", "c"], ["d"], requests=2)) == [["A"], ["B", "C"], 429]
    assert batches == [["a", "b", "c"]]
    assert asyncio.run(ask(["a"], ["bad"], ["c"])) == [["A"], 422, ["C"]]
    assert asyncio.run(ask([*"abcd"], ["e"], batch_tokens=4)) == [[*"ABCD"], ["E"]]
    assert batches == [["a", "b"], ["e"], ["c", "d"]]

    async def one_a_turn():  # as new connections come
        batcher, calls = Batcher(LIMITS, Metrics()), []
        for text in "abcde":
            calls.append(asyncio.create_task(batcher.run(Work(shout), [text])))
            await asyncio.sleep(0)
        await asyncio.gather(*calls)

    asyncio.run(one_a_turn())
    assert batches[-1] == [*"abcde"]


@ONCE
def test_a_client_that_leaves_costs_no_more_work(classifier, serve, monkeypatch):
    client, calls = serve(model := classifier()), []
    monkeypatch.setattr(
        type(model), "records", lambda _, x, **__: calls.append(time.sleep(0.1)) or x
    )
    body = json.dumps({"text": ["cat " * 200] * 60})
    head = f"POST /classify HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        while not calls:
            time.sleep(0.01)
    while "disconnected" not in client.get("/metrics").text:
        assert len(calls) < 60
    assert client.post("/classify", json={"text": "a"}).json() == "a"


@ONCE
def test_the_command_is_safe_by_default_and_finishes_its_work_on_sigterm(checkpoint, run):
    source = checkpoint("BertForSequenceClassification")
    assert "--no-auth" in run("serve", "--model", source, "--host", "0.0.0.0", fails=True)
    flags = "serve", "--model", source, "--port", 0, "--max-batch-tokens", 9
    process = tiny.start_python("from bertzoo.cli import launch; launch()", *flags)
    try:
        found = next(filter(None, (re.search(r"http://127\S+\d", it) for it in process.stderr)))
        client = httpx.Client(base_url=found[0], trust_env=False, timeout=60)
        assert client.post("/classify?private", json={"text": "a", "private": 1}).is_client_error
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(client.post, "/classify", json={"text": ["private " * 99] * 500})
            while "te_request_count 2" not in client.get("/metrics").text:
                time.sleep(0.01)
            process.send_signal(signal.SIGTERM)
            assert len(answer.result().json()) == 500
    finally:
        process.terminate()
        ended = tiny.finish(process, check=False)
    assert (ended.stdout, ended.stderr) == ("", "")
