"""Prefetching on background threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import Any


def map_ahead[Item](
    function: Callable[..., Item], calls: Iterable[tuple[Any, ...]], threads: int, depth: int
) -> Generator[Item, None, None]:
    """Yield `function(*arguments)` for each of `calls`, in order, computed up to `depth` ahead.

    A call's exception is raised when its result would be yielded.
    """
    pool = ThreadPoolExecutor(threads, "prefetch")
    pending: deque[Future[Item]] = deque()
    try:
        for arguments in calls:
            pending.append(pool.submit(function, *arguments))
            if len(pending) > depth:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch[Item](items: Iterator[Item], depth: int = 4) -> Generator[Item, None, None]:
    """Yield `items`, read up to `depth` ahead on one thread. No item may be None."""
    for item in map_ahead(next, repeat((items, None)), 1, depth):
        if item is None:
            return
        yield item
