"""Parsing text files of boxes and polygons."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import MAX_COORDINATE, Floats, boxes_to_polygons, polygons_to_boxes
from updatenet.data.headers import is_supported_header
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError

CODE, BOX, POLYGON = 1, 4, 8  # values per row
# Coordinates that are fractions of the frame size exceed 1 where a box crosses the frame's edge.
_MAX_NORMALIZED_COORDINATE = 1.5
_MAX_EXACT_DECIMALS = 9  # MAX_COORDINATE * 10**9 < 2**53
_ROW_DESCRIPTIONS = {CODE: "a code", BOX: "x,y,w,h", POLYGON: "four corners"}
_NUMBER = re.compile(r"[-+.]?\d")
_DECIMAL_COMMA = re.compile(r"\d,\d")
_WHITESPACE_SEPARATOR = re.compile(r"\d[ \t]+-?\d")
_WHITESPACE_TO_COMMA = bytes.maketrans(b" \t", b",,")


class Rows(NamedTuple):
    """The numbers of a box file.

    `values` is (N, 4) or (N, 8), padded with NaN, and column-major so that arithmetic on one
    coordinate is contiguous. `widths` is (N,), the number of values in each row.
    """

    values: Floats
    widths: NDArray[np.int64]

    def to_regions(self) -> tuple[Floats, Floats | None]:
        """Return (N, 4) boxes, and (N, 8) polygons if any row is a polygon."""
        if self.values.shape[1] == BOX:
            return self.values, None
        is_polygon, boxes = (self.widths == POLYGON)[:, None], self.values[:, :BOX]
        return (
            np.where(is_polygon, polygons_to_boxes(self.values), boxes),
            np.where(is_polygon, self.values, boxes_to_polygons(boxes)),
        )


def read_rows(file: Location, widths: Collection[int], *, saturate: bool = False) -> Rows:
    """Parse a box file.

    Args:
        file: UTF-8 text with one row per line.
        widths: the accepted numbers of values per row, among `CODE`, `BOX` and `POLYGON`.
        saturate: clip values to `MAX_COORDINATE` instead of rejecting them, for the output of a
            tracker that diverged.
    """
    table = _parse_table(file.read_bytes())
    if table is not None and _get_magnitude(table) <= MAX_COORDINATE:
        rows = Rows(table, np.full(len(table), table.shape[1]))
    else:
        rows = _parse_lines(file, widths, saturate)
    _validate_units(file, rows)
    return rows


def _get_magnitude(values: Floats) -> float:
    """Return the largest absolute value, ignoring NaNs."""
    return float(np.fmax.reduce(np.abs(values.ravel("K")), initial=0))


def _parse_table(data: bytes) -> Floats | None:
    """Parse the common case, a bare rectangular table, with NumPy; None for other text."""
    data = data.rstrip()
    if b"\r" in data:  # searching for one byte is much faster than for two
        data = data.replace(b"\r\n", b"\n")
    if b"," not in data:
        data = data.translate(_WHITESPACE_TO_COMMA)
    try:
        table = _parse_fixed_point(data)
        if table is None:
            lines = data.decode().splitlines()
            table = np.asfortranarray(np.loadtxt(lines, delimiter=",", ndmin=2, comments=None))
    except ValueError:
        return None
    return table if table.shape[1] in (BOX, POLYGON) else None


def _parse_fixed_point(data: bytes) -> Floats | None:
    """Parse a table whose numbers all have the same count of decimals; None for other text.

    NumPy parses integers four times as fast as floats. An integer below 2**53 divided by a power
    of ten is correctly rounded, so the values equal those of `float`.
    """
    punctuation = data.translate(None, b"0123456789-") + b"\n"
    first_row = punctuation[: punctuation.index(b"\n") + 1]
    width, row_count = first_row.count(b",") + 1, len(punctuation) // len(first_row)
    point = b"." if first_row.startswith(b".") else b""
    if punctuation != (b",".join([point] * width) + b"\n") * row_count:
        return None
    fields, decimal_count = data.replace(b"\n", b",") + b",", 0
    if point:
        characters = np.frombuffer(fields, np.uint8)
        shift = fields.index(b",") - fields.index(point)
        is_point, is_comma = characters == ord(point), characters == ord(",")
        decimal_count = shift - 1
        if (
            decimal_count > _MAX_EXACT_DECIMALS
            or is_point[:-shift].tobytes() != is_comma[shift:].tobytes()  # unequal decimals
            or (b"-" in fields and b".-" in fields)
        ):
            return None
        fields = fields.translate(None, point)
    if b"-" in fields and b"-," in fields:  # NumPy reads a lone "-" as 0
        return None
    integers = np.fromstring(fields, np.int64, sep=",").reshape(row_count, width)
    table = integers.astype(np.float64, order="F")
    return table / 10.0**decimal_count if decimal_count else table


def _parse_lines(file: Location, widths: Collection[int], saturate: bool) -> Rows:
    lines = file.read_text().splitlines()
    has_decimal_commas = any(";" in line and "," in line for line in lines)
    rows: list[list[float]] = []
    headers: dict[int, str] = {}
    for number, line in enumerate(lines, start=1):
        try:
            fields = _split_fields(line, has_decimal_commas, is_first_row=not rows)
            if fields is None and not rows:
                headers[number] = line.strip()
            elif fields:
                rows.append(_parse_row(fields, widths, saturate))
        except UpdateNetError as error:
            raise UpdateNetError(f"{file}, line {number}: {error}, found {line[:60]!r}") from None
    row_widths = np.array([len(row) for row in rows], np.int64)
    width = int(row_widths.max(initial=BOX))
    for number, header in headers.items():
        if rows and not is_supported_header(header, width):
            raise UpdateNetError(
                f"{file}, line {number}: the header {header[:80]!r} does not name x,y,w,h (the "
                "top-left corner and the size) or four corners x1,y1,...,x4,y4; convert the "
                "columns, or delete the header if they are in one of these formats"
            )
    values = np.array([row + [np.nan] * (width - len(row)) for row in rows], order="F")
    return Rows(values.reshape(-1, width).clip(-MAX_COORDINATE, MAX_COORDINATE), row_widths)


def _split_fields(line: str, has_decimal_commas: bool, is_first_row: bool) -> list[str] | None:
    """Return the fields of `line`; None for a comment or a header."""
    fields = line.replace(",", " ").replace(";", " ").replace('"', " ").split()
    if not fields or fields[0] == "#":
        return None if fields else []
    if is_first_row:
        number_count = sum(bool(_NUMBER.match(field)) or field.lower() == "nan" for field in fields)
        if 2 * number_count <= len(fields):
            return None
    if ";" in line:  # spreadsheets that write decimal commas separate fields with semicolons
        if has_decimal_commas and "." in line:
            raise UpdateNetError("a point among decimal commas; expected plain numbers")
        return line.replace(",", ".").replace(";", " ").replace('"', " ").split()
    if _WHITESPACE_SEPARATOR.search(line) and _DECIMAL_COMMA.search(line):
        raise UpdateNetError("possibly decimal commas; expected decimal points and one separator")
    return fields


def _parse_row(fields: list[str], widths: Collection[int], saturate: bool) -> list[float]:
    try:
        row = [float(field) for field in fields]
    except ValueError:
        row = []
    if len(row) not in widths:
        raise UpdateNetError(f"expected {' or '.join(map(_ROW_DESCRIPTIONS.__getitem__, widths))}")
    if not saturate and any(abs(value) > MAX_COORDINATE for value in row):
        raise UpdateNetError(f"expected pixel coordinates up to {MAX_COORDINATE:,}")
    return row


def _validate_units(file: Location, rows: Rows) -> None:
    """Reject tables that parse but do not contain pixel coordinates."""
    values = rows.values
    # The first row of a result is often a copy of the initial box, in pixels.
    if len(values) and not values[-1, 2] > _MAX_NORMALIZED_COORDINATE:
        regions = values[(rows.widths != CODE) & (np.arange(len(values)) >= (len(values) > 1))]
        if _get_magnitude(regions) <= _MAX_NORMALIZED_COORDINATE and (regions % 1 > 0).any():
            raise UpdateNetError(
                f"{file}: the boxes are normalized to 0..1, not in pixels; multiply them by the "
                "frame's width and height"
            )
    if values.shape[1] == POLYGON and len(values) > 2 and (np.diff(values[:, 0]) == 1).all():
        skew = values[:, 0:2] - values[:, 2:4] + values[:, 4:6] - values[:, 6:8]
        if np.median(np.abs(skew).max(axis=1)) > 2:  # 0 for a rectangle
            raise UpdateNetError(
                f"{file}: the first of 8 columns is a frame number, so the rows are not four "
                "corners; keep only the columns x,y,w,h"
            )
