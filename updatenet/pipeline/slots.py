"""Concurrency limits for each GPU and for the CPU, as file locks, which a killed process frees."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from updatenet.devices import count_gpus
from updatenet.pipeline.params import Params
from updatenet.pipeline.scratch import SCRATCH_ROOT


@dataclass(frozen=True)
class Slot:
    """The right to run one command on `device`, with `environment` added to its own."""

    device: str
    lock_paths: list[Path]
    environment: dict[str, str] = field(default_factory=dict)

    def try_acquire(self) -> ExitStack | None:
        """Return a context that holds all the locks, or None if any is taken."""
        with ExitStack() as locks:
            try:
                for path in self.lock_paths:
                    locks.enter_context(FileLock(path, timeout=0))
            except Timeout:
                return None
            return locks.pop_all()


def list_cpu_slots(workspace: Path, limit: int) -> list[Slot]:
    """Return `limit` slots, which belong to `workspace`."""
    directory = workspace / SCRATCH_ROOT
    return [Slot("the CPU", [directory / f"cpu.{index}.lock"]) for index in range(limit)]


def list_gpu_slots(params: Params, limit: int) -> list[Slot]:
    """Return `limit` slots for each GPU that `params` allows; none if the stages run on the CPU.

    All of the user's workspaces on this machine share them. An idle GPU precedes a second slot.
    """
    device = params.hardware.device
    gpu_count = 0 if device == "cpu" else count_gpus()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
    gpus = [gpu.strip() for gpu in visible.split(",")][:gpu_count]
    ordinal = int(device.partition(":")[2] or 0)
    if ordinal >= len(gpus):  # the stage reports a device that does not exist
        return []
    groups: list[tuple[list[str], dict[str, str]]]
    if params.resources.cluster == "local":  # starts a worker on every GPU
        groups = [(gpus, {})]
    elif ":" in device:
        groups = [([gpus[ordinal]], {})]
    else:
        groups = [([gpu], {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus]
    directory = Path(tempfile.gettempdir(), f"updatenet-{os.getuid()}")
    return [
        Slot(
            f"GPU {', '.join(group)}",
            [directory / f"gpu-{gpu}.{index}.lock" for gpu in group],
            environment,
        )
        for index in range(limit)
        for group, environment in groups
    ]
