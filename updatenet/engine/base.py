"""Distributing jobs over worker threads. This module imports no torch."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any, NamedTuple

from updatenet.devices import DeviceConfig, count_cores
from updatenet.engine.backends.base import Backend
from updatenet.engine.runs import Job
from updatenet.engine.threads import limit_opencv_threads, retain_freed_memory
from updatenet.engine.worker import Worker
from updatenet.support.progress import Advance, show_progress


class RuleHashes(NamedTuple):
    fingerprint: str  # the result of `hash_rule`, which result files record
    identity: str  # also covers the transforms and the source; equal rules give equal tracks


class CachedTracker(NamedTuple):
    """The attributes of a `SiameseTracker` that scheduling and evaluation read."""

    family: str
    fingerprint: str
    search_size: int
    small_target_search: tuple[float, int] | None


class BaseEngine(ABC):
    """A GPU steps the runs of many sequences as one batch. A CPU gives each core a sequence.

    Args:
        device_config: the device, the precision and the largest batch.
        sequence_count: how many sequences there will be. With few, a CPU gives each several cores.
    """

    tracker: Any  # a `SiameseTracker`, or a `CachedTracker` with the attributes that are read

    def __init__(self, device_config: DeviceConfig, sequence_count: int | None) -> None:
        self.device_config = device_config
        self._worker_count = min(
            count_cores(), sequence_count or count_cores(), device_config.max_batch_size
        )

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Everything here that a track depends on."""

    @property
    @abstractmethod
    def backend(self) -> Backend: ...

    @abstractmethod
    def get_rule_hashes(self, rule: Any) -> RuleHashes:
        """Identify `rule`, which has the type that this engine's runs take."""

    def run(self, jobs: Iterable[Job], label: str | None = None) -> None:
        """Track `jobs`, with a progress bar if there is a `label`."""
        queue = sorted(jobs, key=len, reverse=True)  # so that no long job is left to run alone
        if queue := [job for job in queue if job.runs]:
            with show_progress(label, sum(map(len, queue))) as advance:
                self.distribute_jobs(queue, advance)

    def distribute_jobs(self, jobs: list[Job], advance: Advance) -> None:
        """Run a worker on each thread, until the jobs are done or one of them fails."""
        queue, stop, backend = deque(jobs), threading.Event(), self.backend

        def take_job() -> Job | None:
            with suppress(IndexError):
                return queue.popleft()
            return None

        retain_freed_memory()
        with (
            limit_opencv_threads(backend.thread_count),
            ThreadPoolExecutor(backend.worker_count, "engine") as pool,
        ):
            try:
                for future in as_completed(
                    pool.submit(self.run_worker, take_job, advance, stop)
                    for _ in range(backend.worker_count)
                ):
                    future.result()
            finally:
                stop.set()

    def run_worker(
        self, take_job: Callable[[], Job | None], advance: Advance, stop: threading.Event
    ) -> None:
        """Track jobs on this thread, until `take_job` returns None or `stop` is set."""
        max_batch_size = self.device_config.max_batch_size
        Worker(self.tracker, self.backend, max_batch_size, take_job, advance).run(stop)
