"""What a route is given, and how it is listed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from bertzoo.serving.batcher import Batcher, Work


@dataclass
class Service:
    model: Any
    name: str
    batcher: Batcher
    auto_truncate: bool

    async def run(
        self, function: Callable[..., Any], examples: list[Any], *arguments: Any, **work: Any
    ) -> list[Any]:
        """`function(examples, model, *arguments)`, in a batch with other requests."""
        if work.get("truncate") is None:  # a model that was loaded to truncate may do so
            work["truncate"] = self.auto_truncate or self.model.options.get("truncate", False)
        return await self.batcher.run(Work(function, (self.model, *arguments), **work), examples)


class Route(NamedTuple):
    path: str
    verbs: tuple[str, ...]  # a model needs one of them
    example: dict[str, Any]  # a body, for the OpenAPI page and for the warm-up
    handler: Callable[..., Awaitable[Any]]  # takes a `Service` and its `body`


ROUTES: list[Route] = []


def route[Handler: Callable[..., Awaitable[Any]]](
    path: str, *verbs: str, **example: Any
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(path, verbs or (path[1:],), example, handler))
        return handler

    return register
