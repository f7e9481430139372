"""The user's cache of compiled models. Any file in it may be missing or damaged."""

import contextlib
import os
import time
import zlib
from pathlib import Path

from platformdirs import user_cache_path

from updatenet.support.files import write_atomically

MAX_CACHE_BYTES = 4 << 30
_CHECKSUM_BYTES = 4


def get_cache_directory() -> Path:
    return user_cache_path("updatenet") / "compiled"


def read_entry(key: str) -> bytes | None:
    path = get_cache_directory() / key
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path, (time.time(),) * 2)  # for eviction
    return content if checksum == _compute_checksum(content) else None


def write_entry(key: str, content: bytes) -> None:
    """Save `content` if the cache is writable, and evict the least recently used entries."""
    with contextlib.suppress(OSError):
        with write_atomically(get_cache_directory() / key) as path:
            path.write_bytes(_compute_checksum(content) + content)
        entries = [(path.stat(), path) for path in get_cache_directory().iterdir()]
        total_bytes = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink()


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
