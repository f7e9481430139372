"""Process-wide settings of torch, OpenCV and the allocator."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def limit_opencv_threads(thread_count: int) -> Iterator[None]:
    """Limit OpenCV's pool, whose idle threads spin and take cores from other work."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit both torch's pool and OpenCV's."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with limit_opencv_threads(thread_count):
            yield
    finally:
        torch.set_num_threads(previous_count)


def retain_freed_memory() -> None:
    """Stop glibc from returning each batch's buffers to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
