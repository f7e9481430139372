"""Timing work in a process of its own, so that its peak memory is its own too."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from updatenet.pipeline.environment import build_stage_environment

Row = dict[str, str]
# Does its loading, and returns the work to time, which returns how many items it did.
Setup = Callable[..., Callable[[], int]]
PASSES = 3  # the fastest counts; the first also compiles
# A child's peak memory starts from its parent's, so commands are started by a small process.
_LAUNCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Measurement(NamedTuple):
    value: float
    megabytes: float


def _measure_best_rate(setup: Setup, arguments: tuple[Any, ...]) -> Measurement:
    for stream in (1, 2):  # progress bars and the peers' warnings
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    work, rates = setup(*arguments), []
    for _ in range(PASSES):
        start_time = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start_time))
    status = Path("/proc/self/status").read_text()
    return Measurement(max(rates), int(status.partition("VmHWM:")[2].split()[0]) / 1024)


def measure_rate(setup: Setup, *arguments: Any) -> Measurement:
    """Return the best rate, in items per second."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_best_rate, setup, arguments).result()


def measure_command(directory: Path, *command: object) -> Measurement:
    """A whole command, start-up included, with the memory of its largest process."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        cwd=directory,
        env=build_stage_environment() | {"PREFECT_HOME": str(directory.parent / "prefect")},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(process.stderr)
    return Measurement(time.perf_counter() - start_time, int(process.stdout) / 1024)


def format_comparison(work: str, ours: Measurement, peer: Measurement) -> Row:
    return {
        "work": work,
        "ours, per second": f"{ours.value:,.1f}",
        "peer": f"{peer.value:,.1f}",
        "ratio": f"{ours.value / peer.value:.1f}x",
        "MB, ours / peer": f"{ours.megabytes:.0f} / {peer.megabytes:.0f}",
    }
