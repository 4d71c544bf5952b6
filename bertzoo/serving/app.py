"""The FastAPI application for one model."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any, NoReturn

from fastapi import Body, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from bertzoo import __version__
from bertzoo.serving import standard_routes, verb_routes  # noqa: F401  (they fill ROUTES)
from bertzoo.serving.batcher import Batcher, Limits
from bertzoo.serving.errors import Refusal, json_response
from bertzoo.serving.guard import Guard
from bertzoo.serving.metrics import Metrics
from bertzoo.serving.service import ROUTES, Route, Service

_AT_THE_ROOT = {"embedding": "/embed", "reranker": "/rerank", "classifier": "/predict"}


def make_app(
    model: Any,
    name: str,
    limits: Limits,
    api_key: str | None = None,
    hosts: Iterable[str] | None = None,
    auto_truncate: bool = False,
) -> FastAPI:
    """It starts only once the model is warm. See `Guard` for `hosts`."""
    metrics = Metrics()
    service = Service(model, name, Batcher(limits, metrics), auto_truncate)
    routes = [each for each in ROUTES if any(hasattr(model, verb) for verb in each.verbs)]
    if not routes or not all(head.trained for head in model.heads.values()):
        raise ValueError(f"{name} has no trained head to serve. Make one with `bertzoo train`.")
    paths = ", ".join(each.path for each in routes)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await _warm_up(service, routes)
        yield

    async def refuse_route(request: Request, error: Any) -> NoReturn:
        if any(request.url.path == each.path for each in ROUTES if each not in routes):
            raise Refusal(424, f"This model is for {model.task}. Its routes are {paths}.")
        status = 422 if error.status_code == 400 else error.status_code  # an unreadable body
        raise Refusal(status, f"{error.detail}. POST JSON, in UTF-8, to {paths}, or see /docs.")

    app = FastAPI(
        title=f"bertzoo: {name}",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        exception_handlers={HTTPException: refuse_route, RequestValidationError: _refuse_body},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if api_key else [],  # for /docs
    )
    app.add_middleware(Guard, metrics, limits.body_bytes, api_key, hosts)
    info = _info(service)
    for each in routes:
        _add(app, service, each, each.path)
        if each.path == _AT_THE_ROOT.get(next(iter(info["model_type"]))):
            _add(app, service, each, "/")  # where InferenceClient posts

    @app.get("/health")
    async def health() -> Response:
        """200 once the model is ready."""
        return Response()

    @app.get("/info")
    async def model_info() -> Any:
        """The model and the limits."""
        return info

    @app.get("/metrics")
    async def prometheus() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _add(app: FastAPI, service: Service, route: Route, path: str) -> None:
    async def endpoint(body: Any) -> Response:
        try:
            return json_response(await route.handler(service, body))
        except ValueError as error:  # such as lists that differ in length
            raise Refusal(422, str(error)) from None

    kind = route.handler.__annotations__["body"]
    endpoint.__annotations__["body"] = Annotated[kind, Body(examples=[route.example])]
    endpoint.__name__, endpoint.__doc__ = route.handler.__name__, route.handler.__doc__
    app.post(path, include_in_schema=path != "/")(endpoint)


async def _refuse_body(request: Request, error: Any) -> NoReturn:
    if isinstance(error.body, bytes):
        raise Refusal(422, "Send JSON, with the header `Content-Type: application/json`.")
    # Of a union's errors, the one that got furthest into the value says most.
    first = max(error.errors(), key=lambda each: len(each["loc"]))
    if first["type"] == "json_invalid":
        raise Refusal(422, f"The body is not valid JSON: {first['ctx']['error']}.")
    steps = [it for it in first["loc"][1:] if it != "str" and "[" not in str(it)] or ["body"]
    place = "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in steps).lstrip(".")
    raise Refusal(422, f"`{place}`: {first['msg'].removeprefix('Value error, ')}.")


async def _warm_up(service: Service, routes: list[Route]) -> None:
    """Each route's example shows the runner a method, which it then compiles for every shape."""
    service.model.runner.keep_to_few_shapes()
    for each in routes:
        with contextlib.suppress(Refusal):  # such as zero-shot, for a classifier of sentiment
            await each.handler(service, each.handler.__annotations__["body"](**each.example))
    service.model.runner.warm_up()


def _info(service: Service) -> dict[str, Any]:
    """In text-embeddings-inference's form."""
    model, limits = service.model, service.batcher.limits
    labels = list(map(str, model.labels or ["LABEL_0"]))
    is_reranker = model.task == "regression" and model.takes_pairs is not False
    kinds = {"classification": "classifier", "regression": "classifier"}
    kind = "reranker" if is_reranker else kinds.get(model.task, model.task)
    details = {
        "id2label": dict(enumerate(labels)),
        "label2id": {b: a for a, b in enumerate(labels)},
    }
    return {
        "model_id": service.name,
        "model_sha": None,
        "model_dtype": model.compute_dtype,
        "model_type": {kind: {"pooling": model.pooling} if kind == "embedding" else details},
        "max_concurrent_requests": limits.requests,
        "max_input_length": model.max_length,
        "max_batch_tokens": limits.batch_tokens,
        "max_batch_requests": None,
        "max_client_batch_size": limits.texts,
        "auto_truncate": service.auto_truncate,
        "tokenization_workers": 1,
        "version": __version__,
        "sha": None,
        "docker_label": None,
    }
