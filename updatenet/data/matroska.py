"""Validating a Matroska or WebM file's structure.

The format declares no frame count, and FFmpeg skips damaged or missing data without an error.
"""

import os
from pathlib import Path

_SEGMENT_ID, _CLUSTER_ID = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MAX_HEADER_BYTES = 12


def is_matroska_intact(path: Path) -> bool:
    """Return whether the EBML elements, down to blocks, fill their parents exactly."""
    with path.open("rb") as file:
        ends, offset = [file.seek(0, os.SEEK_END)], 0  # of the file and each open element
        while offset < ends[-1]:
            file.seek(offset)
            header = file.read(_MAX_HEADER_BYTES).ljust(_MAX_HEADER_BYTES, b"\0")
            # Both fields are variable-length integers: leading zero bits count the extra bytes.
            id_length = 9 - header[0].bit_length()
            size_length = 9 - header[id_length].bit_length()
            if id_length > 4 or size_length > 8:
                return False
            unknown_size = (1 << 7 * size_length) - 1  # written by live recorders
            size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
            offset += id_length + size_length
            is_parent = header[:id_length] in (_SEGMENT_ID, _CLUSTER_ID)
            if is_parent and size == unknown_size:
                continue
            if offset + size > ends[-1]:
                return False
            if is_parent:
                ends.append(offset + size)
            else:
                offset += size
            while offset == ends[-1] and len(ends) > 1:
                ends.pop()
            if header[:id_length] == _SEGMENT_ID:
                ends = ends[-1:]  # bytes after the segment are never read
    return True
