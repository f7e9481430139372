"""Parsing the files beside a box file: per-frame flags, and properties."""

import re
from codecs import BOM_UTF8

import numpy as np

from updatenet.data.boxes import Mask
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError

_PROPERTY = re.compile(r"\s*([\w.]+)\s*[=:](.*)")


def read_flags(file: Location, length: int, *, pad: bool = False) -> Mask:
    """Return the (length,) mask of nonzero digits; with `pad`, missing flags are 0."""
    digits = file.read_bytes().removeprefix(BOM_UTF8).translate(None, b",; \t\r\n")
    if digits and not digits.isdigit():
        raise UpdateNetError(f"{file}: expected one digit per frame")
    if pad:
        digits = digits[:length].ljust(length, b"0")
    if len(digits) != length:
        raise UpdateNetError(f"{file}: {len(digits)} flags for {length} boxes")
    return np.frombuffer(digits, np.uint8) != ord("0")


def read_properties(file: Location) -> dict[str, str]:
    """Return the `key=value` or `key: value` lines of `file`, if it exists, by lowercase key."""
    lines = file.read_text().splitlines() if file.is_file() else []
    matches = filter(None, map(_PROPERTY.fullmatch, lines))
    return {match[1].lower(): match[2].strip().strip("\"'") for match in matches}
