"""Reading an image's size and orientation without decoding its pixels."""

import io
import struct
import warnings
from typing import NamedTuple

JPEG_SIGNATURE = b"\xff\xd8"

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_START_OF_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_APP1_MARKER, _START_OF_SCAN_MARKER = 0xE1, 0xDA
_PILLOW_FORMATS = ("BMP", "PPM", "WEBP", "GIF", "JPEG2000", "AVIF", "SUN")

# The caller applies a stricter limit, and reports it as an error.
warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")


class OversizedImageError(Exception):
    """The image is so large that Pillow refuses to report its size."""


class ImageHeader(NamedTuple):
    width: int
    height: int
    orientation: int = 1  # the EXIF value, read only from a JPEG


def read_image_header(data: bytes) -> ImageHeader:
    """Parse the header of an encoded image; raise ValueError if it is damaged or unknown.

    JPEG and PNG are parsed here because Pillow holds the GIL for too long per frame, and TIFF
    because Pillow rejects sample types that OpenCV decodes, such as float64.
    """
    try:
        if data.startswith(JPEG_SIGNATURE):
            return _read_jpeg_header(data)
        if data.startswith(b"\x89PNG"):
            return ImageHeader(*struct.unpack_from(">II", data, 16))
        if data.startswith(_TIFF_SIGNATURES):
            tags = _read_tiff_tags(data)
            return ImageHeader(tags[_WIDTH_TAG], tags[_HEIGHT_TAG])
        return _read_other_header(data)
    except (struct.error, LookupError, OverflowError, OSError) as error:
        raise ValueError("the header is damaged") from error


def _read_jpeg_header(data: bytes) -> ImageHeader:
    offset, size, orientation = len(JPEG_SIGNATURE), None, 0
    while True:
        offset = data.index(0xFF, offset) + 1
        marker = data[offset]
        if marker == _START_OF_SCAN_MARKER and size:
            return ImageHeader(size[1], size[0], orientation or 1)
        if marker in _START_OF_FRAME_MARKERS:
            size = size or struct.unpack_from(">HH", data, offset + 4)
        elif marker < 0xC0 or marker == 0xFF or 0xD0 <= marker <= 0xD9:
            continue  # padding, or a marker without a length
        end = offset + 1 + (data[offset + 1] << 8 | data[offset + 2])
        if marker == _APP1_MARKER and data.startswith(b"Exif\0", offset + 3):
            orientation = orientation or _read_orientation(data[offset + 9 : end])
        offset = end


def _read_orientation(exif: bytes) -> int:
    try:
        return _read_tiff_tags(exif).get(_ORIENTATION_TAG, 1)
    except (struct.error, OverflowError):  # viewers ignore damaged metadata
        return 1


def _read_tiff_tags(data: bytes) -> dict[int, int]:
    """Return the size and orientation tags in the first directory of a TIFF or EXIF block."""
    byte_order = "<" if data.startswith(b"II") else ">"
    is_big_tiff = b"+" in data[2:4]
    count_format, word_format, word_size = ("Q", "Q", 8) if is_big_tiff else ("H", "I", 4)
    (offset,) = struct.unpack_from(byte_order + word_format, data, word_size)
    (count,) = struct.unpack_from(byte_order + count_format, data, offset)
    offset += struct.calcsize(count_format)
    entry = struct.Struct(f"{byte_order}HH{word_format}{word_size}s")
    tags: dict[int, int] = {}
    for tag, kind, _, value in entry.iter_unpack(data[offset : offset + count * entry.size]):
        if tag in (_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG) and kind in _TIFF_INTEGER_FORMATS:
            tags.setdefault(
                tag, *struct.unpack_from(byte_order + _TIFF_INTEGER_FORMATS[kind], value)
            )
    return tags


def _read_other_header(data: bytes) -> ImageHeader:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
            return ImageHeader(*image.size)
    except Image.DecompressionBombError as error:
        raise OversizedImageError from error
