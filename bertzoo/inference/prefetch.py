"""Tokenising the next texts while an accelerator works on the last."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

from bertzoo.backends.distribution import distribution


def one_ahead[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, which computes each result in a thread while the caller uses the one before.

    A CPU has no idle core for that. `items` is read in the caller's thread.
    """
    items = iter(items)
    first = list(islice(items, 2 if distribution.accelerators() else 0))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(function, first[0])
        for item in chain(first[1:], items):
            ready, pending = pending, thread.submit(function, item)
            yield ready.result()
        yield pending.result()
