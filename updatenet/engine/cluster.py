"""Distributing jobs over Dask workers. Observers write their results to shared storage."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from distributed import Client, KilledWorker, Nanny, Scheduler, SpecCluster, as_completed

from updatenet.devices import DeviceConfig, count_cores, resolve_device_config
from updatenet.engine.engine import Engine
from updatenet.engine.runs import Job
from updatenet.support.errors import UpdateNetError
from updatenet.support.progress import Advance
from updatenet.trackers import load_tracker

CONNECT_TIMEOUT_SECONDS = 60
JOBS_PER_GPU_TASK = 16  # a GPU needs many runs at once; a core takes one job
_LOAD_LOCK, _GPU_LOCK = threading.Lock(), threading.Lock()


class ClusterEngine(Engine):
    """Workers track with this engine's weights, kind of device and precision."""

    address = "local"  # a scheduler's, or "local" for a process on each GPU or core here

    def distribute_jobs(self, jobs: list[Job], advance: Advance) -> None:
        config = self.device_config
        setup = self.tracker.origin, config, self.fingerprint
        groups = batched(jobs, 1 if config.is_cpu else JOBS_PER_GPU_TASK)
        with _connect_client(self.address, config) as client:
            futures = [
                client.submit(_run_jobs, setup, _OpaquePayload(group), pure=False, priority=-index)
                for index, group in enumerate(groups)
            ]
            try:
                for future in as_completed(futures, loop=client.loop):
                    advance(future.result())
                    future.release()  # or Dask would repeat it if its worker is lost
            except KilledWorker as error:
                raise OSError("one sequence ended several Dask workers; see their logs") from error


class _OpaquePayload:
    """Keeps Dask from searching the jobs for tasks of its own."""

    def __init__(self, jobs: tuple[Job, ...]) -> None:
        self.jobs = jobs


@contextmanager
def _connect_client(address: str, config: DeviceConfig) -> Iterator[Client]:
    timeout = CONNECT_TIMEOUT_SECONDS
    with ExitStack() as stack:
        is_local = address == "local"
        scheduler = stack.enter_context(_create_local_cluster(config)) if is_local else address
        client = stack.enter_context(Client(scheduler, timeout=timeout, set_as_default=False))
        try:
            client.wait_for_workers(1, timeout)
        except TimeoutError as error:
            raise OSError(f"{address}: no Dask worker joined in {timeout} s") from error
        yield client


def _create_local_cluster(config: DeviceConfig) -> SpecCluster:
    environments: list[dict[str, str]] = [{}] * count_cores()
    if not config.is_cpu:
        all_gpus = ",".join(map(str, range(torch.cuda.device_count())))
        visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES", all_gpus).split(",")
        environments = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible_gpus]
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = loopback | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    workers = {
        str(index): {"cls": Nanny, "options": options | {"env": environment}}
        for index, environment in enumerate(environments)
    }
    scheduler = {"cls": Scheduler, "options": loopback | {"port": 0}}
    return SpecCluster(workers, scheduler, silence_logs=logging.ERROR)


@lru_cache(maxsize=1)
def _load_engine(origin: tuple[Path, str], config: DeviceConfig, fingerprint: str) -> Engine:
    device = config.describe()["device"]
    local_config = resolve_device_config(
        device, config.precision, config.max_batch_size, config.compiled
    )
    engine = Engine(load_tracker(*origin), local_config)
    if engine.fingerprint != fingerprint:
        raise UpdateNetError("a Dask worker has other weights or another updatenet; reinstall it")
    return engine


def _run_jobs(setup: tuple[Any, ...], payload: _OpaquePayload) -> int:
    """Return the number of frames tracked."""
    with _LOAD_LOCK:
        engine = _load_engine(*setup)
        config, _ = engine.device_config, engine.backend  # creates the back end under the lock
    jobs, frame_counts = iter(payload.jobs), list[int]()
    with nullcontext() if config.is_cpu else _GPU_LOCK:
        engine.run_worker(lambda: next(jobs, None), frame_counts.append, threading.Event())
    return sum(frame_counts)
