"""Capturing a function once as a CUDA graph, which then runs in one launch."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from updatenet.runtime import clock

_CAPTURE_LOCK = threading.Lock()


@cache
def _get_capture_stream(device: int) -> torch.cuda.Stream:
    """Graphs can share a pool's memory only if they are captured on one stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Destroying an unreachable graph on the capturing thread would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@clock.pause()
def capture_graph[Result](
    function: Callable[[], Result], warm_up: Callable[[], Any], pool: Any = None
) -> Callable[[], Result]:
    """Return a function that replays `function`, and returns the tensors that it fills.

    Args:
        function: tensor code without host reads. Capturing it has no effect on any tensor.
        warm_up: runs once first, so that libraries select their kernels.
        pool: a memory pool, shared by graphs whose results are read before another one runs.
    """
    stream, graph = _get_capture_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
    with _CAPTURE_LOCK, _suspend_garbage_collection():
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            warm_up()
            # Other threads go on uploading frames.
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Result:
        graph.replay()
        return result

    return replay
