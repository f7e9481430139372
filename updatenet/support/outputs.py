"""Output directories in which a command replaces only its own earlier files."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.files import (
    is_contained,
    list_relative_files,
    move_files,
    read_json,
    remove_empty_parents,
    remove_path,
    validate_output_directory,
    write_json,
)
from updatenet.support.fingerprints import hash_file

# Maps a path relative to the output directory to the content hashes that the command wrote there.
Manifest = dict[str, list[str]]


@contextmanager
def replace_output_directory(directory: Path, command: str) -> Iterator[Path]:
    """Yield an empty staging directory, whose files are moved into `directory` on success.

    A hidden manifest in `directory` records the files. On the next run of `command`, those that
    are unmodified are replaced, or removed if no longer produced. All other files stay.

    Args:
        directory: The output directory; created if missing.
        command: The name of the command that owns the files, such as "score".

    Raises:
        UpdateNetError: Any other file would be overwritten. Nothing has been changed.
    """
    validate_output_directory(directory)
    is_new = not directory.exists()
    try:
        with _create_staging_directory(directory, command) as staging:
            yield staging
            _publish_files(staging, directory, command)
    except BaseException:
        if is_new:
            with suppress(OSError):
                directory.rmdir()
        raise


@contextmanager
def _create_staging_directory(directory: Path, command: str) -> Iterator[Path]:
    """Yield a locked directory, after removing the unlocked ones that killed runs left."""
    prefix = f".partial-{_slugify(command)}-"
    for lock_path in directory.glob(f"{prefix}*/lock"):
        with suppress(Timeout), FileLock(lock_path, blocking=False):
            remove_path(lock_path.parent)
    root = directory / f"{prefix}{uuid.uuid4().hex[:8]}"
    try:
        (root / "files").mkdir(parents=True)
        with FileLock(root / "lock"):
            yield root / "files"
    finally:
        remove_path(root)


def _publish_files(staging: Path, directory: Path, command: str) -> None:
    manifest_path = directory / f".updatenet-{_slugify(command)}.json"
    owned = {
        name: [content_hash]
        for name, hashes in _read_manifest(manifest_path).items()
        if (content_hash := _hash_regular_file(directory / name)) in hashes
    }
    staged = {name: [hash_file(staging / name)] for name in list_relative_files(staging)}
    if conflicts := [name for name in staged if _has_conflict(directory, name, owned)]:
        raise UpdateNetError(
            f"{directory}: would overwrite {format_truncated_list(conflicts)}, which `updatenet "
            f"{command}` did not write or which changed since; move the files or choose another "
            "output directory"
        )
    # While files move, the manifest lists both versions, so the run after a kill owns either.
    write_json(manifest_path, owned | {name: owned.get(name, []) + staged[name] for name in staged})
    for name in owned.keys() - staged.keys():
        (directory / name).unlink()
        remove_empty_parents(directory, name)
    move_files(staged, staging, directory)
    write_json(manifest_path, staged)


def _slugify(command: str) -> str:
    return re.sub(r"\W+", "-", command)


def _read_manifest(path: Path) -> Manifest:
    """Return the entries that lie inside the manifest's directory; none if it is unreadable."""
    try:
        return {
            name: list(map(str, hashes))
            for name, hashes in read_json(path).items()
            if is_contained(name)
        }
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _hash_regular_file(path: Path) -> str:
    return hash_file(path) if path.is_file() and not path.is_symlink() else ""


def _has_conflict(directory: Path, name: str, owned: Manifest) -> bool:
    """Return whether a path that is not `owned` occupies `name` or one of its parents."""
    parents = [parent for parent in Path(name).parents if not (directory / parent).is_dir()]
    return any(
        os.path.lexists(directory / path) and path.as_posix() not in owned
        for path in (Path(name), *parents)
    )
