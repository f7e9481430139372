"""Calling observers on background threads, so that writing results does not stall a GPU."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from updatenet.engine.runs import Observer

MAX_PENDING_CALLS = 128


class ObserverDispatcher:
    """Each observer's calls run in order, on one of `thread_count` threads; with 0, at once."""

    def __init__(self, thread_count: int) -> None:
        self._executors = deque(ThreadPoolExecutor(1, "observer") for _ in range(thread_count))
        self._assignments = WeakKeyDictionary[Observer, ThreadPoolExecutor]()
        self._pending: deque[Future[None]] = deque()

    def submit(self, observer: Observer, method: Callable[..., None], *arguments: Any) -> None:
        if not self._executors:
            method(*arguments)
            return
        if observer not in self._assignments:
            self._executors.rotate()
            self._assignments[observer] = self._executors[0]
        self._pending.append(self._assignments[observer].submit(method, *arguments))
        self.wait(MAX_PENDING_CALLS)

    def wait(self, max_pending: int = 0) -> None:
        """Block until at most `max_pending` calls are left. Raises the error of a failed call."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        for executor in self._executors:
            executor.shutdown(cancel_futures=True)
