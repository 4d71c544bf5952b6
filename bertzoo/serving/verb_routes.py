"""A route for each other verb. The fields are its arguments, and the results `predict --json`'s."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from bertzoo.inference.labelling import as_records
from bertzoo.inference.word_weights import heaviest_words
from bertzoo.serving.service import Service, route
from bertzoo.text.inputs import (
    like_input,
    one_or_many,
    one_or_many_lists,
    repeat_singles,
    side_by_side,
    texts_or_pairs,
)

Texts = str | list[str]
TopK = Annotated[int, Field(ge=1, le=1000)]
Beams = Annotated[int, Field(ge=1, le=16)]

_TEXT, _QUESTION = "Ann flew to Seoul on Monday.", "Where did Ann go?"


class Text(BaseModel, extra="forbid"):
    text: Texts


class TextOrPair(Text):
    pair: Texts | None = None


class Classify(TextOrPair):
    top_k: TopK | None = None


class ZeroShot(Text):
    labels: Annotated[list[str], Field(max_length=1000)]
    template: Annotated[str, Field(max_length=1000)] | None = None
    top_k: TopK | None = None


class FillMask(Text):
    top_k: TopK = 5


class Translate(Text):
    num_beams: Beams = 1


class Answer(BaseModel, extra="forbid"):
    question: Texts
    context: Texts


class Choose(BaseModel, extra="forbid"):
    context: Texts
    options: list[str] | list[list[str]]


class NextSentence(BaseModel, extra="forbid"):
    first: Texts
    second: Texts


class Generate(BaseModel, extra="forbid"):
    prompt: Texts
    max_new_tokens: Annotated[int, Field(ge=1, le=1024)] = 50
    temperature: float | None = None
    top_k: TopK | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    num_beams: Beams = 1
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    seed: int | None = None


@route("/classify", text=_TEXT)
async def classify(service: Service, body: Classify) -> Any:
    """The likeliest label and its probability, or a list of them."""
    return await _each(service, texts_or_pairs(body.text, body.pair), top_k=body.top_k)


@route("/score", text=_QUESTION, pair=_TEXT)
async def score(service: Service, body: TextOrPair) -> Any:
    """The number for a text or a pair."""
    return await _each(service, texts_or_pairs(body.text, body.pair))


@route("/tag", text=_TEXT)
async def tag(service: Service, body: Text) -> Any:
    """The entities, with their offsets in characters."""
    return await _each(service, one_or_many(body.text))


@route("/answer", question=_QUESTION, context=_TEXT)
async def answer(service: Service, body: Answer) -> Any:
    """The span of the context that answers the question."""
    return await _each(service, side_by_side(question=body.question, context=body.context))


@route("/choose", context=_QUESTION, options=["Seoul", "Monday"])
async def choose(service: Service, body: Choose) -> Any:
    """The index of the likeliest option."""
    options = one_or_many_lists(body.options, "options")
    examples, single = repeat_singles({"context": one_or_many(body.context), "options": options})
    copies = max(1, *map(len, options[0]))
    return like_input(await service.run(_records, examples, {}, copies=copies), single)


@route("/translate", text="Un chien court.")
async def translate(service: Service, body: Translate) -> Any:
    """The translation."""
    return await _each(service, one_or_many(body.text), num_beams=body.num_beams)


@route("/word_weights", text=_TEXT)
async def word_weights(service: Service, body: TextOrPair) -> Any:
    """The ten words that the answer rests on most."""
    examples, single = texts_or_pairs(body.text, body.pair)
    # It runs the model once for each word, on a window at most.
    return like_input(await service.run(_words, examples, copies=256), single)


@route("/zero_shot", text=_TEXT, labels=["travel", "cooking"])
async def zero_shot(service: Service, body: ZeroShot) -> Any:
    """The label whose name fits best."""
    texts, single = one_or_many(body.text)
    options = body.labels, body.template, body.top_k
    copies, names = max(1, len(body.labels)), len("".join(body.labels) + (body.template or ""))
    size = {"copies": copies, "new_tokens": names // copies // 4}
    return like_input(await service.run(_zero_shot, texts, *options, **size), single)


@route("/fill_mask", text="Ann flew to [MASK].")
async def fill_mask(service: Service, body: FillMask) -> Any:
    """The likeliest tokens for each [MASK]."""
    texts, single = one_or_many(body.text)
    return like_input(await service.run(_fillings, texts, body.top_k), single)


@route("/next_sentence", first=_QUESTION, second=_TEXT)
async def next_sentence(service: Service, body: NextSentence) -> Any:
    """The probability that the second text follows the first."""
    pairs, single = side_by_side(first=body.first, second=body.second)
    return like_input(await service.run(_follows, pairs), single)


@route("/generate", prompt="Ann flew to", max_new_tokens=10)
async def generate(service: Service, body: Generate) -> Any:
    """The text that continues the prompt."""
    (prompts, single), settings = one_or_many(body.prompt), body.model_dump(exclude={"prompt"})
    work = {"copies": body.num_beams, "new_tokens": body.max_new_tokens}
    alone = body.seed is not None
    return like_input(await service.run(_texts, prompts, settings, alone=alone, **work), single)


async def _each(service: Service, given: tuple[list[Any], bool], **options: Any) -> Any:
    return like_input(await service.run(_records, given[0], options), given[1])


def _records(examples: list[Any], model: Any, options: dict[str, Any]) -> list[Any]:
    return model.records(examples, **options)


def _words(examples: list[Any], model: Any) -> list[Any]:
    return [{"words": heaviest_words(found)} for found in model.word_weights(examples)]


def _zero_shot(texts: list[str], model: Any, *options: Any) -> list[Any]:
    return as_records(model.zero_shot(texts, *options))


def _fillings(texts: list[str], model: Any, top_k: int) -> list[Any]:
    return [[it._asdict() for it in found] for found in model.fill_mask(texts, top_k)]


def _follows(pairs: list[Any], model: Any) -> list[Any]:
    return [{"probability": it} for it in model.next_sentence(*map(list, zip(*pairs, strict=True)))]


def _texts(prompts: list[str], model: Any, settings: dict[str, Any]) -> list[Any]:
    texts = model.generate(prompts, **settings)
    return [{"prompt": prompt, "text": text} for prompt, text in zip(prompts, texts, strict=True)]
