"""The routes that clients already speak: OpenAI's, text-embeddings-inference's and Cohere's."""

import base64
import uuid
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, PositiveInt, field_validator

from bertzoo.inference.labelling import best_labels
from bertzoo.serving.errors import Refusal
from bertzoo.serving.service import Service, route
from bertzoo.text.inputs import one_or_many, prefixed
from bertzoo.text.nearest import ranked, unit_rows
from bertzoo.training.objectives import BinaryCrossEntropy

_QUERY, _TEXTS = "Where is Seoul?", ["Seoul is in Korea.", "Stocks fell on Monday."]


class OpenAiEmbeddings(BaseModel):
    input: str | list[str]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: PositiveInt | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _is_text(cls, given: Any) -> Any:
        first = given[0] if isinstance(given, list) and given else None
        if isinstance(first[0] if isinstance(first, list) and first else first, int):
            raise ValueError(
                "token ids are another tokenizer's, so send text. In LangChain, pass "
                "check_embedding_ctx_length=False to OpenAIEmbeddings"
            )
        return given


class _Truncating(BaseModel):
    truncate: bool | None = None
    truncation_direction: Annotated[
        Literal["left", "right"] | None, BeforeValidator(lambda it: it and str(it).lower())
    ] = None

    def checked_truncate(self, model: Any) -> bool | None:
        side = model.tokenizer.truncation_side
        if self.truncate and self.truncation_direction not in (None, side):
            raise Refusal(422, f"This model truncates only on the {side}.")
        return self.truncate


class Embed(_Truncating):
    inputs: str | list[str]
    normalize: bool = True
    prompt_name: str | None = None
    dimensions: PositiveInt | None = None


class Rerank(_Truncating):
    query: str
    texts: list[str]
    raw_scores: bool = False
    return_text: bool = False


class _Parameters(BaseModel, extra="forbid"):
    top_k: PositiveInt | None = None


class Predict(_Truncating):
    inputs: str | list[str] | list[list[str]]
    raw_scores: bool = False
    parameters: _Parameters | None = None  # InferenceClient's, which expects a batch in return


class CohereRerank(BaseModel):
    query: str
    documents: list[str]
    model: str | None = None
    top_n: PositiveInt | None = None
    max_tokens_per_doc: PositiveInt | None = None


@route("/v1/embeddings", "encode", input=_TEXTS)
async def embeddings(service: Service, body: OpenAiEmbeddings) -> Any:
    """OpenAI's embeddings."""
    unit = service.model.trained_for == "cosine"
    vectors, tokens = await _embed(service, body.input, body.dimensions, unit)
    if body.encoding_format == "base64":
        rows = [base64.b64encode(each.astype("<f4").tobytes()).decode() for each in vectors]
    else:
        rows = vectors.tolist()
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": at, "embedding": it} for at, it in enumerate(rows)
        ],
        "model": service.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


@route("/embed", "encode", inputs=_TEXTS)
async def embed(service: Service, body: Embed) -> Any:
    """text-embeddings-inference's: a vector for each text."""
    options = body.prompt_name, body.checked_truncate(service.model)
    vectors, _ = await _embed(service, body.inputs, body.dimensions, body.normalize, *options)
    return vectors.tolist()


@route("/rerank", "rank", query=_QUERY, texts=_TEXTS)
async def rerank(service: Service, body: Rerank) -> Any:
    """text-embeddings-inference's: the texts, best first, with scores from 0 to 1."""
    pairs, truncate = [(body.query, it) for it in body.texts], body.checked_truncate(service.model)
    logits = await service.run(_logits, pairs, truncate=truncate)
    return [
        {"index": at, "score": logit if body.raw_scores else _probability(logit)}
        | ({"text": body.texts[at]} if body.return_text else {})
        for at, logit in ranked(np.ravel(logits))
    ]


@route("/v2/rerank", "rank", query=_QUERY, documents=_TEXTS)
async def cohere_rerank(service: Service, body: CohereRerank) -> Any:
    """Cohere's rerank."""
    pairs = [(body.query, text) for text in body.documents]
    logits = await service.run(_logits, pairs, body.max_tokens_per_doc)
    results = [
        {"index": at, "relevance_score": _probability(logit)}
        for at, logit in ranked(np.ravel(logits))[: body.top_n]
    ]
    return {"id": str(uuid.uuid4()), "results": results, "meta": {"api_version": {"version": "2"}}}


@route("/predict", "classify", "score", inputs=_TEXTS[0])
async def predict(service: Service, body: Predict) -> Any:
    """text-embeddings-inference's: every label's score. A flat list of two texts is one pair."""
    model, given = service.model, [body.inputs] if isinstance(body.inputs, str) else body.inputs
    is_batch = all(isinstance(each, list) for each in given)
    rows: Any = given if is_batch else [given]
    if any(len(row) not in (1, 2) for row in rows):
        raise Refusal(422, 'An input is a text or a pair. Send a batch as [["one"], ["two"]].')
    examples = [row[0] if len(row) == 1 else tuple(row) for row in rows]
    _refuse_empty(examples)
    logits = np.array(await service.run(_logits, examples, truncate=body.checked_truncate(model)))
    scores = logits if body.raw_scores else model.objective.predictions(logits)
    labels: list[Any] = list(map(str, model.labels or ["LABEL_0"]))
    top_k = (body.parameters and body.parameters.top_k) or len(labels)
    results = [[it._asdict() for it in each] for each in best_labels(scores, labels, top_k)]
    return results if is_batch or body.parameters else results[0]


async def _embed(
    service: Service,
    inputs: Any,
    dimensions: int | None,
    normalize: bool,
    prompt_name: str | None = None,
    truncate: bool | None = None,
) -> tuple[np.ndarray, int]:
    if (dimensions or 0) > (width := service.model.width):
        raise Refusal(422, f"`dimensions` is {dimensions}, but this model's vectors have {width}.")
    _refuse_empty(texts := one_or_many(inputs)[0])
    rows, tokens = zip(
        *await service.run(_vectors, texts, prompt_name, truncate=truncate), strict=True
    )
    vectors = np.array(rows)[:, :dimensions]
    return unit_rows(vectors) if normalize else vectors, sum(tokens)


def _vectors(texts: list[Any], model: Any, prompt_name: str | None) -> list[Any]:
    """`encode`'s vector for each text, and the number of its tokens."""
    prompt = model.prompt_text(name=prompt_name)
    sequences = model.sequences(prefixed(prompt, texts))
    vectors = model.vectors(sequences, model.skipped_tokens(prompt))
    return list(zip(vectors, sequences.lengths.tolist(), strict=True))


def _logits(examples: list[Any], model: Any, second_tokens: int | None = None) -> np.ndarray:
    if second_tokens:
        pieces = model.tokenizer.pieces([second for _, second in examples], offsets=True)
        ends = (each[:second_tokens, 1].max(initial=0) for each in pieces.split(pieces.offsets))
        examples = [(a, b[:end]) for (a, b), end in zip(examples, ends, strict=True)]
    return model.reader.read(examples)


def _probability(logit: float) -> float:
    return float(BinaryCrossEntropy().predictions(np.array(logit)))


def _refuse_empty(examples: list[Any]) -> None:
    if "" in examples:
        raise Refusal(400, f"The text at position {examples.index('')} is empty.")
