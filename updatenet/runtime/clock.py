"""A per-thread clock that stops while a back end compiles, so that frame rates exclude that."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


def get_time() -> float:
    return time.perf_counter() - getattr(_thread, "paused_seconds", 0.0)


@contextmanager
def pause() -> Iterator[None]:
    start_time = get_time()
    try:
        yield
    finally:
        _thread.paused_seconds = time.perf_counter() - start_time
