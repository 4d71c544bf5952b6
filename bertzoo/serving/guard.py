"""What each request passes before a route sees it: the API key, and the limit on its body."""

import asyncio
import hmac
import time
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bertzoo.serving.errors import Refusal
from bertzoo.serving.metrics import Metrics

_PUBLIC = ("/health", "/metrics", "/docs", "/openapi.json")
_BODY_SECONDS = 30
_SMALL_BODY = 2048  # bytes. Answering it costs little more than watching whether its client left.


@dataclass
class Guard:
    app: ASGIApp
    metrics: Metrics
    body_bytes: int
    api_key: str | None
    hosts: Iterable[str] | None  # the names that it answers to, if not all

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["path"] in _PUBLIC and scope["method"] == "GET"):
            return await self.app(scope, receive, send)
        request, started = Request(scope, receive), time.perf_counter()
        self.metrics.requests.inc()
        try:
            self._check(request.headers)
            await self._answer(scope, await self._body(request), receive, send)
        except Refusal as refusal:
            self.metrics.failures.labels(refusal.error_type).inc()
            await refusal.response(scope["path"])(scope, receive, send)
        except ClientDisconnect:
            self.metrics.failures.labels("disconnected").inc()
        else:
            self.metrics.successes.inc()
            self.metrics.seconds.observe(time.perf_counter() - started)

    def _check(self, headers: Headers) -> None:
        if self.api_key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.encode("latin-1"), self.api_key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal(401, "Send the server's API key, as `Authorization: Bearer KEY`.")
        # Otherwise a web page could reach the server through a name of its own (DNS rebinding).
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if self.hosts and name.strip("[]") not in self.hosts:
            raise Refusal(
                403, "This server answers only to localhost. Start it with --api-key or --no-auth."
            )

    async def _body(self, request: Request) -> bytes:
        body, stated = bytearray(), int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if max(len(body), stated) > self.body_bytes:
                        raise Refusal(
                            413, f"The body is over the limit of {self.body_bytes:,} bytes."
                        )
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive in {_BODY_SECONDS} seconds.") from None
        return bytes(body)

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        async def whole_body() -> Message:
            return {"type": "http.request", "body": body}

        if len(body) <= _SMALL_BODY:
            return await self.app(scope, whole_body, send)
        answer = asyncio.ensure_future(self.app(scope, whole_body, send))
        leaving = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if answer.cancel():
            raise ClientDisconnect
        answer.result()
