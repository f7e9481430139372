"""Frame types, and image decoding that reports damage instead of concealing it."""

import re
from collections.abc import Buffer, Callable
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from updatenet.data.image_headers import (
    JPEG_SIGNATURE,
    ImageHeader,
    OversizedImageError,
    read_image_header,
)
from updatenet.data.intensity import IntensityRange, map_intensities, measure_intensity_range
from updatenet.support.errors import UpdateNetError
from updatenet.support.limits import MAX_FRAME_SIDE

try:
    import simplejpeg
except ImportError:  # tracking also runs where only torch, NumPy and OpenCV are installed
    simplejpeg = None

Frame = NDArray[np.uint8]  # (H, W, 3), BGR

_JPEG_DAMAGE = re.compile(
    r"premature end|bad huffman|bad arithmetic|instead of RST|\d\d+ extran", re.IGNORECASE
)
_SIZE_LIMIT_MESSAGE = f"over the limit of {MAX_FRAME_SIDE} a side; downscale the frames"
# EXIF orientation: the `cv2.flip` code. From 5 up, a transposition precedes the flip.
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}

# OpenCV's warnings name no file; a failure is reported here with its path.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class FrameView(Protocol):
    """A BGR frame whose pixels may be computed on demand. A `Frame` is one.

    Returned arrays may share memory with each other: do not write to them.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """(H, W, 3)."""

    def __getitem__(self, region: tuple[slice, slice], /) -> Frame:
        """Return `[top:bottom, left:right]`, clipped to the frame. Rows may be strided."""

    def __array__(self) -> Frame:
        """Return the whole frame, for `np.asarray`."""


def validate_frame_size(source: object, width: int, height: int) -> None:
    if width > MAX_FRAME_SIDE or height > MAX_FRAME_SIDE:
        raise UpdateNetError(f"{source}: {width}x{height} pixels is {_SIZE_LIMIT_MESSAGE}")


def get_frame_size(frame: FrameView) -> tuple[int, int]:
    """Return (width, height)."""
    return frame.shape[1], frame.shape[0]


def decode_image(data: bytes, source: object) -> Frame:
    """Decode one image to 8-bit BGR. See `decode_pixels` for the arguments."""
    pixels = decode_pixels(data, source)
    return convert_to_frame(pixels, lambda: measure_intensity_range([pixels]))


def decode_pixels(data: bytes, source: object, buffer: Buffer | None = None) -> NDArray[Any]:
    """Decode to (H, W) or BGR (H, W, 3) at the file's bit depth, with EXIF orientation applied.

    Args:
        data: The content of an image file.
        source: The file's name, for error messages.
        buffer: Writable, contiguous memory. A JPEG that fits is decoded into it.
    """
    try:
        header = read_image_header(data)
        validate_frame_size(source, header.width, header.height)
        pixels = None
        if simplejpeg and data.startswith(JPEG_SIGNATURE):
            pixels = _decode_jpeg(data, header, source, buffer)
        if pixels is None:
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except OversizedImageError as error:
        raise UpdateNetError(f"{source}: the image is {_SIZE_LIMIT_MESSAGE}") from error
    except (ValueError, cv2.error):
        pixels = None
    if pixels is None:
        raise UpdateNetError(f"{source}: the image is empty, truncated or damaged; replace it")
    return pixels


def convert_to_frame(
    pixels: NDArray[Any], get_intensity_range: Callable[[], IntensityRange | None]
) -> Frame:
    """Convert (H, W) or (H, W, 3) `pixels`. The callback runs only if they are not 8-bit."""
    if pixels.dtype != np.uint8:
        pixels = map_intensities(pixels, get_intensity_range())
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    return pixels


def _decode_jpeg(
    data: bytes, header: ImageHeader, source: object, buffer: Buffer | None
) -> NDArray[Any] | None:
    """Raise on damage, which OpenCV conceals. Return None for an unsupported JPEG variant."""
    if buffer is not None and memoryview(buffer).nbytes < 3 * header.width * header.height:
        buffer = None
    try:
        pixels = simplejpeg.decode_jpeg(data, "BGR", buffer=buffer, strict=True)
    except (ValueError, KeyError) as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise UpdateNetError(f"{source}: the JPEG is truncated or damaged ({error})") from error
        return None
    if header.orientation == 1:
        return pixels
    oriented = cv2.transpose(pixels) if 5 <= header.orientation <= 8 else pixels
    if header.orientation in _FLIP_CODES:
        oriented = cv2.flip(oriented, _FLIP_CODES[header.orientation])
    if buffer is None:
        return oriented
    pixels = pixels.reshape(oriented.shape)
    pixels[:] = oriented
    return pixels
