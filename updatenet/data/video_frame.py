"""A decoded video frame that is converted to BGR on demand."""

import threading
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from updatenet.data.images import Frame

# For these formats, at even sizes, libswscale converts each 2x2 block independently.
_CROPPABLE_FORMATS = ("yuv420p", "yuvj420p")
# Region sizes are multiples of this, so that consecutive frames reuse the scaler context.
_REGION_SIZE_STEP = 32
_COLUMN_ALIGNMENT = 16
# The fixed cost of converting a region, as the number of pixels that convert in the same time.
_REGION_OVERHEAD_PIXELS = 100_000
_ROTATION_CODES = {
    90: cv2.ROTATE_90_COUNTERCLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_CLOCKWISE,
}


class Scalers(threading.local):
    """One video's scaler contexts. Each thread gets its own, since they are not thread-safe."""

    def __init__(self) -> None:
        self.whole, self.region = VideoReformatter(), VideoReformatter()


class LazyVideoFrame:
    """A `FrameView` with the same pixels as `cv2.VideoCapture`, rotation metadata included.

    The first request converts only its region, if that is cheaper. Requests within that region
    reuse it; any other converts the whole frame.
    """

    def __init__(self, frame: av.VideoFrame, scalers: Scalers) -> None:
        self._frame, self._scalers = frame, scalers
        self._rotation = _ROTATION_CODES.get(frame.rotation % 360)
        is_transposed = self._rotation not in (None, cv2.ROTATE_180)
        height, width = frame.height, frame.width
        self.shape = (width, height, 3) if is_transposed else (height, width, 3)
        self._converted: tuple[int, int, Frame] | None = None  # top, left, pixels

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Frame:
        return np.array(self[:, :], dtype, copy=True if copy else None, order="C")

    def __getitem__(self, region: tuple[slice, slice]) -> Frame:
        top, bottom, _ = region[0].indices(self.shape[0])
        left, right, _ = region[1].indices(self.shape[1])
        if top >= bottom or left >= right:
            return np.empty((max(bottom - top, 0), max(right - left, 0), 3), np.uint8)
        y, x, pixels = self._converted or self._convert_region(top, bottom, left, right)
        if top < y or left < x or bottom > y + pixels.shape[0] or right > x + pixels.shape[1]:
            y, x, pixels = self._convert_whole_frame()
        self._converted = y, x, pixels
        return pixels[top - y : bottom - y, left - x : right - x]

    def _convert_whole_frame(self) -> tuple[int, int, Frame]:
        pixels = _convert_to_bgr(self._frame, self._scalers.whole)
        if self._rotation is not None:
            pixels = np.asarray(cv2.rotate(pixels, self._rotation), np.uint8)
        return 0, 0, pixels

    def _convert_region(
        self, top: int, bottom: int, left: int, right: int
    ) -> tuple[int, int, Frame]:
        frame, (height, width, _) = self._frame, self.shape
        top, bottom = _align_interval(top, bottom, 2, height)
        left, right = _align_interval(left, right, _COLUMN_ALIGNMENT, width)
        if (
            (bottom - top) * (right - left) + _REGION_OVERHEAD_PIXELS > height * width
            or height % 2
            or width % 2
            or self._rotation is not None
            or frame.interlaced_frame
            or frame.format.name not in _CROPPABLE_FORMATS
        ):
            return self._convert_whole_frame()
        planes = tuple(
            np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[
                top // step : bottom // step, left // step : right // step
            ]
            for plane, step in zip(frame.planes, (1, 2, 2), strict=True)
        )
        cropped = av.VideoFrame.from_dlpack(planes, format="yuv420p")
        cropped.colorspace, cropped.color_range = frame.colorspace, frame.color_range
        return top, left, _convert_to_bgr(cropped, self._scalers.region)


def _align_interval(start: int, stop: int, alignment: int, limit: int) -> tuple[int, int]:
    """Extend [start, stop) to an aligned start and a quantized length, within [0, limit)."""
    length = -(-(stop - start + alignment - 1) // _REGION_SIZE_STEP) * _REGION_SIZE_STEP
    stop = min(start - start % alignment + length, limit)
    start = max(stop - length, 0)  # libswscale miscomputes regions under 16 pixels wide
    return start - start % alignment, stop


def _convert_to_bgr(frame: av.VideoFrame, scaler: VideoReformatter) -> Frame:
    converted = scaler.reformat(
        frame, format="bgr24", interpolation=Interpolation.BICUBIC, threads=1
    )
    return np.asarray(converted.to_ndarray(), np.uint8)
