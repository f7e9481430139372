"""Decoding frames on a bounded pool into pinned buffers, and uploading them on side streams."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import batched, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from updatenet.data.frames import FrameSource, ImageDirectory
from updatenet.devices import count_cores
from updatenet.engine.backends.base import Frames, build_frames

BLOCK_LENGTH = 8
MAX_DECODER_COUNT = 32
MIN_BLOCKS_AHEAD = 3
VIDEO_THREAD_COUNT = 2
_STAGING_BYTES = 16 << 20

# Decodes a frame, into the given buffer if it can.
Decode = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]


class FrameTransfer:
    def __init__(self, device: torch.device) -> None:
        self._device, self._thread_count = device, min(count_cores(), MAX_DECODER_COUNT)
        self._pool = ThreadPoolExecutor(self._thread_count, "decode")
        self._local = threading.local()
        self._reader_count = 0

    def read_frames(self, source: FrameSource, indices: list[int]) -> Generator[Frames]:
        """Start decoding at once, and return the frames at `indices` in blocks."""
        blocks = self._iter_blocks(source, indices)
        next(blocks)
        return blocks

    def _iter_blocks(self, source: FrameSource, indices: list[int]) -> Generator[Any]:
        is_video = not isinstance(source, ImageDirectory)
        if isinstance(source, ImageDirectory):
            decoders: Iterable[Decode] = (partial(source.read_frame, index) for index in indices)
        else:
            frames = source.read(indices, VIDEO_THREAD_COUNT)
            decoders = [lambda _: next(frames)] * len(indices)
        blocks = batched(decoders, BLOCK_LENGTH)
        pending = deque[Future[Frames]]()
        # A video decodes in order, on a thread of its own.
        pool = ThreadPoolExecutor(1, "video") if is_video else self._pool

        def submit(depth: int) -> None:
            for block in islice(blocks, max(depth - len(pending), 0)):
                pending.append(pool.submit(self._upload, block))

        self._reader_count += 1
        try:
            submit(MIN_BLOCKS_AHEAD)
            yield None
            while pending:
                future = pending.popleft()
                submit(max(MIN_BLOCKS_AHEAD, self._thread_count // self._reader_count))
                yield future.result()
        finally:
            self._reader_count -= 1
            wait([future for future in pending if not future.cancel()])
            if is_video:
                pool.shutdown()

    def upload_frame(self, frame: NDArray[np.uint8]) -> Frames:
        pixels = torch.from_numpy(np.require(frame, requirements=["C", "W"])).to(self._device)
        return build_frames([pixels], [pixels.data_ptr()])

    def _upload(self, decoders: Iterable[Decode]) -> Frames:
        """Decode a block into this thread's staging buffer, and upload it in few copies."""
        if not hasattr(self._local, "staging"):
            is_gpu = self._device.type == "cuda"
            self._local.staging = torch.empty(_STAGING_BYTES, dtype=torch.uint8, pin_memory=is_gpu)
            # torch reuses a few streams per priority; a graph is never captured on one of these.
            self._local.stream = torch.cuda.Stream(self._device, priority=-1) if is_gpu else None
        staging, uploaded = self._local.staging, list[torch.Tensor]()
        buffer, shapes, offset = staging.numpy(), list[tuple[int, ...]](), 0

        def flush(source: torch.Tensor) -> None:
            with torch.cuda.stream(self._local.stream):
                pixels = source.to(self._device, copy=True)  # waits, so `staging` is free again
            parts = pixels.split([height * width * 3 for height, width, _ in shapes])
            uploaded.extend(part.view(shape) for part, shape in zip(parts, shapes, strict=True))
            shapes.clear()

        for decode in decoders:
            frame = decode(buffer[offset:])
            if offset + frame.size > len(buffer) and shapes:
                flush(staging[:offset])
                offset = 0
            shapes.append(frame.shape)
            if frame.size > len(buffer):
                flush(torch.from_numpy(frame.ravel()))
                continue
            if not np.may_share_memory(frame, buffer):
                buffer[offset : offset + frame.size].reshape(frame.shape)[:] = frame
            offset += frame.size
        if shapes:
            flush(staging[:offset])
        return build_frames(uploaded, [pixels.data_ptr() for pixels in uploaded])
