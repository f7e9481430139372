"""Writing, moving and removing files. Writes are atomic."""

import csv
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from updatenet.support.errors import UpdateNetError

_MAX_SYMLINK_DEPTH = 40


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_empty_parents(root: Path, name: str) -> None:
    """Remove the directories between `root` and the relative path `name` that are empty."""
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (root / parent).rmdir()


def list_relative_files(root: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `root`, of the files below it."""
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def move_files(names: Iterable[str], source: Path, destination: Path) -> None:
    """Move the relative paths `names` from `source` to `destination`, replacing any there."""
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(destination / name)


def is_contained(name: str) -> bool:
    """Return whether the path `name` stays inside the directory that it is joined to."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def validate_output_directory(directory: Path) -> None:
    """Raise `UpdateNetError` if a file or a broken symlink occupies `directory` or a parent."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise UpdateNetError(f"{existing}: not a directory; choose another output directory")


def is_stream(path: Path) -> bool:
    """Return whether `path` is a FIFO or a character device, possibly through symlinks."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which is renamed to `path` on success.

    Only regular files are replaced. For a symlink, its target is. A FIFO or device is yielded
    itself. An open descriptor such as `/dev/stdout` receives the content at its current offset.
    """
    if is_stream(path):
        yield path
    elif (descriptor := _find_descriptor(path)) is not None:
        # Reopening would truncate a file that the shell opened with `>>`.
        with tempfile.TemporaryDirectory() as directory:
            yield (partial := Path(directory, path.name))
            with partial.open("rb") as source, open(descriptor, "wb", closefd=False) as output:
                shutil.copyfileobj(source, output)
    else:
        target = path.resolve() if path.is_symlink() else path
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
        try:
            yield partial
            partial.replace(target)
        finally:
            remove_path(partial)


def _find_descriptor(path: Path) -> int | None:
    """Return N if `path` is `/dev/fd/N` or a chain of symlinks to it."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def write_text(path: Path, text: str) -> None:
    """Write UTF-8. The surrogates of a non-UTF-8 file name become escapes, which JSON restores."""
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a column for each key of any row. Without rows the file is empty."""
    text, columns = io.StringIO(), dict.fromkeys(key for row in rows for key in row)
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    if rows:
        writer.writeheader()
    writer.writerows({key: _escape_formula(value) for key, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def _escape_formula(value: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
