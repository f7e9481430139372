"""A session that runs from the model cache, and imports torch only for what the cache lacks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from updatenet.runtime.manifests import CachedFunctions, ManifestEntry
from updatenet.runtime.session import Session, restore_session


def open_cached_session(
    weights: Path | str | None,
    family: str,
    update: str,
    precision: str,
    worker_count: int,
    thread_count: int,
    open_engine_session: Callable[[], Any],
) -> Session:
    """Return a session on cached models if these arguments were used before.

    Args:
        weights: the tracker's checkpoint.
        family: the tracker's family.
        update: the rule's name or checkpoint.
        precision: "fp32" or "bf16".
        worker_count: the number of targets that advance concurrently.
        thread_count: the number of cores that each of them uses.
        open_engine_session: returns the `EngineSession` for these arguments.
    """
    entry = ManifestEntry(weights, family, update, precision)
    if manifest := entry.read():
        functions = CachedFunctions(
            thread_count, lambda: next(iter(open_engine_session().programs.values())).functions
        )
        restored = restore_session(manifest, functions, worker_count)
        default_program = next(iter(restored.programs.values()))
        functions.preload(default_program.layout, worker_count * thread_count)
        return restored
    session = open_engine_session()
    if session.manifest:
        entry.write(session.tracker.weight_files, session.manifest)
    return session
