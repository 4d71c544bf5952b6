"""Dynamic batching: whatever has arrived while the model was busy goes into its next call."""

import asyncio
import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bertzoo.notices import TruncationWarning
from bertzoo.serving.errors import Refusal
from bertzoo.serving.metrics import Metrics
from bertzoo.text.inputs import strings_in
from bertzoo.text.long_texts import in_chunks

_MOST_TOKENS = 4_000_000  # in a request, where a query counts once for each of its documents
_QUICK_SECONDS = 0.05


class Limits(NamedTuple):
    body_bytes: int
    texts: int  # in a request
    requests: int  # that are accepted and not yet answered
    batch_tokens: int


class Work(NamedTuple):
    """`function(examples, *arguments)` gives a result an example. Equal works share a batch."""

    function: Callable[..., Sequence[Any]]
    arguments: tuple[Any, ...] = ()
    truncate: bool = False  # whether it may cut a text
    copies: int = 1  # how often the model reads each example
    new_tokens: int = 0  # that it writes for each
    alone: bool = False  # whether neighbours would change the result, as they do seeded sampling

    def tokens(self, example: Any) -> int:
        """An estimate, so that no text is tokenised twice."""
        size = sum(len(text.encode(errors="replace")) for text in strings_in(example))
        return self.copies * (size // 4 + 2 + self.new_tokens)

    def run(self, examples: list[Any]) -> Sequence[Any]:
        with warnings.catch_warnings(action="ignore"):  # a warning may quote a text
            if not self.truncate:
                warnings.simplefilter("error", TruncationWarning)
            return self.function(examples, *self.arguments)


@dataclass(eq=False)
class _Job:
    work: Work
    examples: list[Any]
    tokens: int
    result: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Batcher:
    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self.limits, self.metrics = limits, metrics
        self._waiting: deque[_Job] = deque()
        self._accepted = 0
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1)
        self._seconds_a_token: dict[Any, float] = {}
        metrics.queue_size.set_function(lambda: len(self._waiting))

    async def run(self, work: Work, examples: list[Any]) -> list[Any]:
        """The result for each example. A large request takes turns with the others."""
        sized = self._admit(work, examples)
        results: list[Any] = []
        self._accepted += 1
        try:
            for part in in_chunks(sized, lambda each: each[1], self.limits.batch_tokens):
                job = _Job(work, [each for each, _ in part], sum(size for _, size in part))
                self._waiting.append(job)
                if not self._worker or self._worker.done():
                    self._worker = asyncio.create_task(self._drain())
                results.extend(await job.result)
        finally:
            self._accepted -= 1
        return results

    def _admit(self, work: Work, examples: list[Any]) -> list[tuple[Any, int]]:
        if not examples:
            raise Refusal(400, "The request has no texts.")
        if (count := len(examples)) > self.limits.texts:
            raise Refusal(413, f"The request has {count} texts. The limit is {self.limits.texts}.")
        if self._accepted >= self.limits.requests:
            raise Refusal(429, f"The server is busy with {self._accepted} requests. Try again.")
        sized, total = [], 0
        for example in examples:
            sized.append((example, tokens := work.tokens(example)))
            if (total := total + tokens) > _MOST_TOKENS:
                raise Refusal(413, f"The request is over the limit of {_MOST_TOKENS:,} tokens.")
        return sized

    async def _drain(self) -> None:
        while self._waiting:
            # Let answers go out, and requests come in: the loop may accept only one a turn.
            seen = 0
            while seen < (seen := len(self._waiting)):
                await asyncio.sleep(0)
            if jobs := self._next_batch():
                await self._answer(jobs)

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and the later ones of the same work that fit beside it."""
        jobs: list[_Job] = []
        room = self.limits.batch_tokens
        for job in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            if job.result.cancelled():
                continue
            if not jobs or (job.work == jobs[0].work and job.tokens <= room and not job.work.alone):
                jobs.append(job)
                room -= job.tokens
            else:
                self._waiting.append(job)
        return jobs

    async def _answer(self, jobs: list[_Job]) -> None:
        try:
            results = await self._call(jobs)
        except Exception as error:
            if len(jobs) > 1:  # halve the batch until the bad request is alone
                await self._answer(jobs[: len(jobs) // 2])
                await self._answer(jobs[len(jobs) // 2 :])
            elif not jobs[0].result.cancelled():
                jobs[0].result.set_exception(_as_refusal(error))
            return
        first = 0
        for job in jobs:
            if not job.result.cancelled():
                job.result.set_result(results[first : first + len(job.examples)])
            first += len(job.examples)

    async def _call(self, jobs: list[_Job]) -> Sequence[Any]:
        work, examples = jobs[0].work, [each for job in jobs for each in job.examples]
        tokens, started = sum(job.tokens for job in jobs), time.perf_counter()
        self.metrics.batch_size.observe(len(examples))
        self.metrics.batch_tokens.observe(tokens)
        # In a thread, the model would wait for the GIL after each operation. So only a slow call
        # goes to one, to keep the server responsive.
        if tokens * self._seconds_a_token.get(work.function, 1) < _QUICK_SECONDS:
            results = work.run(examples)
        else:
            results = await asyncio.wrap_future(self._thread.submit(work.run, examples))
        # A short call is mostly fixed cost, so the fastest rate so far is the best guide.
        rate = (time.perf_counter() - started) / tokens
        self._seconds_a_token[work.function] = min(
            rate, self._seconds_a_token.get(work.function, 1)
        )
        return results


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, TruncationWarning):
        return Refusal(
            413,
            f"{str(error).replace('Truncated', 'The model would truncate')} Split them, or start "
            'the server with --auto-truncate. /embed also takes "truncate": true.',
        )
    if isinstance(error, ValueError | TypeError):
        return Refusal(422, str(error))
    logging.getLogger("uvicorn.error").error("The model raised %s.", type(error).__name__)
    return Refusal(424, f"The model failed: {error}")
