"""Reading the VOT toolkit's masks, polygons and binary trajectories as rows of a box file."""

import re
import struct
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from updatenet.data.boxes import MAX_COORDINATE
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError

_BINARY_SIGNATURE = b"\x01\x00"  # the format's version, 1
_CODE, _RECTANGLE, _POLYGON, _MASK = range(4)
_MASK_LINE = re.compile(rb"^[ \t\"]*m-?\d.*", re.MULTILINE)
_NO_BOX = (float("nan"),) * 4


class RegionFile(Location):
    """A box file in any of the toolkit's formats, whose content reads as boxes in text."""

    __slots__ = ()

    def __init__(self, file: Location) -> None:
        super().__init__(file._path, file.zip)

    def read_bytes(self) -> bytes:
        data = super().read_bytes()
        if data.startswith(_BINARY_SIGNATURE):
            return b"\n".join(map(_format_row, self._unpack_rows(data)))
        if b"m" not in data:
            return data
        text = b"\n".join(data.removeprefix(BOM_UTF8).splitlines())
        return _MASK_LINE.sub(self._convert_mask_line, text)

    def _convert_mask_line(self, match: re.Match[bytes]) -> bytes:
        try:
            fields = re.split(rb'[,;\s"]+', match[0].strip(b' \t",;')[1:])
            return _format_row(_compute_mask_box(list(map(int, fields))))
        except (ValueError, OverflowError):
            line_number = match.string.count(b"\n", 0, match.start()) + 1
            raise UpdateNetError(
                f"{self}, line {line_number}: expected a mask, mX,Y,W,H and run lengths that sum "
                f"to at most W*H, found {match[0][:60].decode(errors='replace')!r}"
            ) from None

    def _unpack_rows(self, data: bytes) -> list[Sequence[float]]:
        offset = len(_BINARY_SIGNATURE)

        def unpack_values(layout: str) -> tuple[Any, ...]:
            nonlocal offset
            values = struct.unpack_from(f"<{layout}", data, offset)
            offset += struct.calcsize(f"<{layout}")
            return values

        rows: list[Sequence[float]] = []
        try:
            for _ in range(*unpack_values("I")):
                rows.append(_unpack_region(unpack_values))
        except (struct.error, ValueError):
            raise UpdateNetError(
                f"{self}, frame {len(rows) + 1}: damaged, or not a code, box, polygon or mask; "
                "track this sequence again"
            ) from None
        return rows


def _unpack_region(unpack_values: Callable[[str], tuple[Any, ...]]) -> Sequence[float]:
    (region_type,) = unpack_values("B")
    if region_type in (_CODE, _RECTANGLE):
        return unpack_values("I" if region_type == _CODE else "4f")
    if region_type == _POLYGON:
        values = unpack_values(f"{2 * unpack_values('H')[0]}f")
        points = np.reshape(values, (-1, 2))
        return values if len(points) == 4 else (*points.min(axis=0), *np.ptp(points, axis=0))
    if region_type == _MASK:
        *header, run_count = unpack_values("hhHHH")
        return _compute_mask_box([*header, *unpack_values(f"{run_count}H")])
    raise ValueError(region_type)


def _format_row(values: Sequence[float]) -> bytes:
    return ",".join(map(str, values)).encode()


def _compute_mask_box(values: list[int]) -> Sequence[float]:
    """Return the bounding box of a mask's object pixels, without decoding it; NaN if it is empty.

    Args:
        values: x, y, width and height of a window, then its row-major run lengths, which
            alternate between background and object.
    """
    x, y, width, height, *lengths = values
    if min(width, height, *lengths) < 0 or max(width, height) > MAX_COORDINATE:
        raise ValueError(values)
    if sum(lengths) > width * height:
        raise ValueError(values)
    runs = np.array(lengths, np.int64)
    ends, object_runs = runs.cumsum()[1::2], runs[1::2]
    if not object_runs.any():
        return _NO_BOX
    first_rows, first_columns = np.divmod((ends - object_runs)[object_runs > 0], width)
    last_rows, last_columns = np.divmod(ends[object_runs > 0] - 1, width)
    has_wrapped_run = (last_rows > first_rows).any()
    left, right = (0, width - 1) if has_wrapped_run else (first_columns.min(), last_columns.max())
    return x + left, y + first_rows[0], right - left + 1, last_rows[-1] - first_rows[0] + 1
