"""Splitting delimited text with more columns than a box file has."""

import re
from collections.abc import Iterator

from updatenet.data.export_fields import read_export
from updatenet.data.location import Location, decode_text


def iter_fields(file: Location) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the fields of each line of `file` that is not blank.

    Fields are separated by semicolons, in which case a comma is a decimal separator, or else by
    tabs, commas or spaces.
    """
    lines = decode_text(read_export(file), file).splitlines()
    for line_number, line in enumerate(lines, start=1):
        text = line.replace('"', "").strip().rstrip(",; \t")
        if ";" in text:
            fields = text.replace(",", ".").split(";")
        else:
            fields = re.split("\t" if "\t" in text else "," if "," in text else " +", text)
        if text:
            yield line_number, [field.strip() for field in fields]
