"""Change detection for datasets that are too large for DVC to hash."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from updatenet.pipeline.merging import merge_file
from updatenet.pipeline.params import read_yaml
from updatenet.pipeline.template import ASSETS
from updatenet.support.files import write_text
from updatenet.support.fingerprints import hash_bytes

# Patterns for .dvcignore. DVC would otherwise hash millions of a public benchmark's frames.
FRAME_PATTERNS = ("img/", "frames/", "zips/", "/data/*/**/*.zip")


def ignore_frames(workspace: Path) -> None:
    """Add the datasets' frames to .dvcignore, and add the `list-frames` stage to detect changes."""
    lines = (workspace / ".dvcignore").read_text("utf-8").splitlines()
    lines += [pattern for pattern in FRAME_PATTERNS if pattern not in lines]
    write_text(workspace / ".dvcignore", "\n".join(lines) + "\n")
    if "list-frames" not in read_yaml(workspace / "dvc.yaml")["stages"]:
        extend_graph(workspace, "list-frames.yaml")


def extend_graph(workspace: Path, asset_name: str) -> None:
    """Merge the stages and dependencies of the asset `asset_name` into the workspace's dvc.yaml."""
    path, additions = workspace / "dvc.yaml", (ASSETS / asset_name).read_text("utf-8")
    write_text(path, merge_file(path.name, "", additions, path.read_text("utf-8"))[0])


def has_ignored_frames(workspace: Path) -> bool:
    path = workspace / ".dvcignore"
    return path.exists() and not set(path.read_text("utf-8").split()).isdisjoint(FRAME_PATTERNS)


def hash_listing(dataset: Path) -> str:
    """Hash the name, size and timestamps of every file under `dataset`, without reading any."""
    return hash_bytes(_iter_entries(str(dataset), "", set()))


def _iter_entries(path: str, name: str, visited: set[tuple[int, int]]) -> Iterator[bytes]:
    # `os` and not `pathlib`, which is several times slower on millions of files.
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:  # the stage that reads the dataset reports it
        return
    if not stat.S_ISDIR(status.st_mode):
        # Unlike mtime, ctime also changes when a copy preserves the timestamps.
        yield os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n")
    elif (status.st_dev, status.st_ino) not in visited:  # symbolic links can form a cycle
        visited.add((status.st_dev, status.st_ino))
        for child in sorted(os.listdir(path)):  # noqa: PTH208
            if not child.startswith("."):
                yield from _iter_entries(f"{path}/{child}", f"{name}/{child}", visited)
