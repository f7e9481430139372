"""Cameras and stream URLs. A live source drops the frames that its consumer is too slow for."""

import errno
import re
import threading
from collections import deque
from collections.abc import Container, Generator, Iterator
from contextlib import closing

import av
import cv2
import numpy as np

from updatenet.data.frames import DEFAULT_FRAME_RATE
from updatenet.data.images import Frame, FrameView, validate_frame_size
from updatenet.data.video_frame import LazyVideoFrame, Scalers
from updatenet.data.video_reader import DECODER_OPTIONS
from updatenet.support.errors import UpdateNetError

TIMEOUT_SECONDS = 10.0  # of connecting, and of each read
_MAX_FRAME_RATE = 1000.0  # a stream that declares more reports its time base
_JOIN_TIMEOUT_SECONDS = 1.0
# The frames that arrive while FFmpeg probes are late. By default it probes for 5 seconds.
_PROBE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}


class Capture:
    """One pass over an open camera or URL.

    Attributes:
        name: for messages; it has no credentials.
        rate: frames per second.
        is_live: False for a URL of a whole recording, whose frames can wait.
        error: why a live source ended, if it failed.
    """

    def __init__(self, name: str, frames: Generator[FrameView], rate: float, is_live: bool) -> None:
        self.name, self.is_live, self._frames = name, is_live, frames
        self.rate = rate if 0 < rate <= _MAX_FRAME_RATE else DEFAULT_FRAME_RATE
        self.error: Exception | None = None
        self._queue: deque[tuple[int, FrameView]] = deque()
        self._changed, self._is_finished = threading.Condition(), False

    def read(self, required_numbers: Container[float] = (1,)) -> Generator[tuple[int, Frame]]:
        """Yield the newest frame and its 1-based number. A recording yields every frame.

        Args:
            required_numbers: the frames that are never dropped.
        """
        if not self.is_live:
            yield from enumerate(map(np.asarray, self._frames), start=1)
            return
        receiver = threading.Thread(target=self._receive, args=[required_numbers], daemon=True)
        receiver.start()
        try:
            for number, frame in iter(self._take_frame, None):
                yield number, np.asarray(frame)
        finally:
            self.stop()
            receiver.join(_JOIN_TIMEOUT_SECONDS)

    def stop(self) -> None:
        """End a live source's `read` after the frames that have arrived."""
        with self._changed:
            self._is_finished = True
            self._changed.notify()

    def _take_frame(self) -> tuple[int, FrameView] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_finished)
            return self._queue.popleft() if self._queue else None

    def _receive(self, required_numbers: Container[float]) -> None:
        try:
            with closing(self._frames):
                for item in enumerate(self._frames, start=1):
                    with self._changed:
                        if self._is_finished:
                            return
                        if self._queue and self._queue[-1][0] not in required_numbers:
                            self._queue.pop()
                        self._queue.append(item)
                        self._changed.notify()
        except Exception as error:  # for the consumer's thread to raise
            self.error = error
        finally:
            self.stop()


def open_capture(source: str) -> Capture:
    """Open a camera index or a URL."""
    return _open_camera(int(source)) if source.isdecimal() else _open_url(source)


def _open_camera(index: int) -> Capture:
    name, camera = f"camera {index}", cv2.VideoCapture(index)
    if not camera.isOpened():
        raise UpdateNetError(f"{name}: cannot be opened, and there is no file named {index}")

    def iter_frames() -> Generator[FrameView]:
        try:
            while (frame := camera.read()[1]) is not None:
                yield np.asarray(frame, np.uint8)
        finally:
            camera.release()
        raise UpdateNetError(f"{name}: stopped sending frames; check its connection")

    return Capture(name, iter_frames(), camera.get(cv2.CAP_PROP_FPS), is_live=True)


def _open_url(url: str) -> Capture:
    name = re.sub(r"(?<=://).*@", "", url).partition("?")[0]
    try:
        options = DECODER_OPTIONS | _PROBE_OPTIONS
        container = av.open(url, options=options, timeout=TIMEOUT_SECONDS)
    except av.FFmpegError as error:
        raise UpdateNetError(f"{name}: cannot be opened ({_describe_error(error)})") from error
    stream = container.streams.best("video")
    if not (isinstance(stream, av.VideoStream) and stream.codec_context):
        container.close()
        raise UpdateNetError(f"{name}: has no video stream")
    is_live = not (container.duration or (container.size or 0) > 0)

    def iter_frames() -> Generator[FrameView]:
        scalers, count = Scalers(), 0
        try:
            for frame in _decode_stream(container, stream, is_live):
                validate_frame_size(name, frame.width, frame.height)
                count += 1
                yield LazyVideoFrame(frame, scalers)
        except av.FFmpegError as error:
            message = f"{name}: failed after {count} frames ({_describe_error(error)})"
            raise UpdateNetError(message) from error
        finally:
            container.close()

    rate = stream.codec_context.framerate or stream.average_rate or stream.guessed_rate
    return Capture(name, iter_frames(), float(rate or 0), is_live)


def _decode_stream(
    container: av.container.InputContainer, stream: av.VideoStream, is_live: bool
) -> Iterator[av.VideoFrame]:
    decoder = stream.codec_context
    decoder.options = DECODER_OPTIONS
    try:
        for packet in container.demux(stream):
            try:
                yield from decoder.decode(packet)
            except av.InvalidDataError:
                if not is_live:  # a network loses packets, and the next keyframe repairs that
                    raise
    except av.FFmpegError as error:
        # An HTTP body without a length ends when the server closes, which FFmpeg reports as EIO.
        if not (is_live and error.errno == errno.EIO):
            raise
        yield from decoder.decode(None)


def _describe_error(error: av.FFmpegError) -> str:
    """Return the cause without the URL, which may hold a password."""
    is_timeout = isinstance(error, av.ExitError)
    return f"no data for {TIMEOUT_SECONDS:g} seconds" if is_timeout else str(error.strerror)
