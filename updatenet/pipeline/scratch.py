"""Scratch directories, in which stages resume: DVC deletes a stage's outputs before it runs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from updatenet.support.files import remove_path

SCRATCH_ROOT = Path("scratch")
TRACK_CACHE_ROOT = SCRATCH_ROOT / "tracks"
ABANDONED_SECONDS = 7 * 24 * 3600
PUBLISHED_MARKER = "published"


def create_scratch_lock(name: str) -> FileLock:
    """Return the lock of the directories in `SCRATCH_ROOT / name`."""
    SCRATCH_ROOT.mkdir(exist_ok=True)
    return FileLock(f"{(SCRATCH_ROOT / name).resolve()}.lock")  # a study links its track cache


@contextmanager
def open_scratch_directory(stage: str, fingerprint: str) -> Iterator[Path]:
    """Lock `stage`, and yield its directory for inputs with `fingerprint`."""
    directory = SCRATCH_ROOT.absolute() / stage / fingerprint
    lock = create_scratch_lock(stage)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another run of {stage} to finish.", file=sys.stderr)
        lock.acquire()
    try:
        _remove_stale_directories(directory)
        directory.mkdir(parents=True, exist_ok=True)
        directory.touch()
        yield directory
        # Kept until the next stage starts: DVC may yet be killed before it records the outputs.
        (directory / PUBLISHED_MARKER).touch()
    finally:
        lock.release()


def _remove_stale_directories(current: Path) -> None:
    for parent in filter(Path.is_dir, list(current.parent.parent.iterdir())):
        if parent == current.parent:
            for directory in set(parent.iterdir()) - {current}:
                remove_path(directory)
        else:  # a stage that is running holds its lock
            with suppress(Timeout), create_scratch_lock(parent.name).acquire(timeout=0):
                for directory in filter(_is_expired, list(parent.iterdir())):
                    remove_path(directory)
    for partial in list(current.rglob(".partial-*")):
        remove_path(partial)


def _is_expired(directory: Path) -> bool:
    is_abandoned = time.time() - directory.stat().st_mtime > ABANDONED_SECONDS
    return is_abandoned or (directory / PUBLISHED_MARKER).exists()
