"""DVC's graph and locks, for runners other than `dvc repro`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.lock import make_lock
from dvc.repo import Repo, lock_repo
from dvc.rwlock import RWLOCK_FILE, RWLOCK_LOCK
from filelock import FileLock

from updatenet.pipeline.scratch import SCRATCH_ROOT
from updatenet.support.errors import UpdateNetError


@dataclass(frozen=True)
class StageNode:
    """A stage of DVC's graph, under the name that `dvc repro` accepts."""

    name: str
    upstream: tuple[str, ...]  # the stages whose outputs it reads
    uses_device: bool  # whether it runs on `hardware.device`
    has_changed: bool  # whether it differed from dvc.lock when the graph was read


def list_stages(workspace: Path) -> list[str]:
    """Return the stage names that `dvc repro` accepts, in topological order."""
    with open_repository(workspace) as repository:
        return [_get_name(stage) for stage in _sort_stages(repository)]


def read_stage_graph(workspace: Path) -> list[StageNode]:
    """Return the stages in topological order, with their edges and DVC's status."""
    with open_repository(workspace) as repository, lock_repo(repository):
        return [
            StageNode(
                _get_name(stage),
                tuple(map(_get_name, repository.index.graph[stage])),
                _uses_device(stage),
                _has_changed(stage),
            )
            for stage in _sort_stages(repository)
        ]


@contextmanager
def open_repository(workspace: Path) -> Iterator[Repo]:
    """Yield DVC's API, which waits for the repository lock. DVC's errors become bad input."""
    remove_emptied_lock(workspace)
    try:
        with Repo(str(workspace), _wait_for_lock=True) as repository:
            yield repository
    except DvcException as error:
        raise UpdateNetError(f"{workspace}: {' '.join(str(error).split())}") from error


def _sort_stages(repository: Repo) -> list[Any]:
    graph = repository.index.graph
    return list(TopologicalSorter({stage: list(graph[stage]) for stage in graph}).static_order())


def _get_name(stage: Any) -> str:
    name = getattr(stage, "name", None)  # a .dvc file has none
    return ":".join(filter(None, [stage.path_in_repo, name])).removeprefix("dvc.yaml:")


def _uses_device(stage: Any) -> bool:
    sections = {key.partition(".")[0] for file in stage.params for key in file.params}
    # The report tracks a few sequences, but does not rerun for another device.
    return "hardware" in sections or _get_name(stage) == "report"


def _has_changed(stage: Any) -> bool:
    try:
        return stage.changed()
    except DvcException:  # reproducing the stage reports the error, or retries a busy path
        return True


def remove_emptied_lock(workspace: Path) -> None:
    """Remove DVC's rwlock file if a kill truncated it, since DVC then refuses to run."""
    lock_path = workspace / ".dvc" / "tmp" / RWLOCK_FILE
    if lock_path.exists():
        with make_lock(str(lock_path.with_name(RWLOCK_LOCK)), wait=True):
            if lock_path.stat().st_size == 0:
                lock_path.unlink()


@contextmanager
def lock_workspace(workspace: Path) -> Iterator[None]:
    """Serialize flow runs, which may rewrite params.yaml, and studies, which share stages."""
    (workspace / SCRATCH_ROOT).mkdir(exist_ok=True)
    with FileLock(workspace / SCRATCH_ROOT / "flow-lock"):
        yield
