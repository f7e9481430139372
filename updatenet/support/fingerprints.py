"""Short content hashes, which identify a result's inputs."""

import hashlib
import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

LENGTH = 16


def hash_bytes(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()[:LENGTH]


def hash_json(*values: Any) -> str:
    return hash_bytes([json.dumps(values, sort_keys=True).encode()])


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def hash_path(path: Path, pattern: str = "*") -> str:
    """Hash a file, or the files under a directory that match `pattern`."""
    if path.is_file():
        return hash_file(path)
    files = (file for file in path.rglob(pattern) if file.is_file() and file.suffix != ".pyc")
    return hash_json({file.relative_to(path).as_posix(): hash_file(file) for file in files})


def hash_source(instance: object) -> str:
    """Hash the file that defines the class of `instance`."""
    return hash_file(Path(inspect.getfile(type(instance))))
