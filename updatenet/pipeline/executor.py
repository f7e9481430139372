"""Running stages from several threads, within the concurrency limits."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event

from updatenet.pipeline.graph import StageNode
from updatenet.pipeline.params import Params, load_params
from updatenet.pipeline.processes import POLL_SECONDS, REPRODUCE, Log, run_module
from updatenet.pipeline.slots import Slot, list_cpu_slots, list_gpu_slots
from updatenet.support.errors import UpdateNetError


class Executor:
    """Assigns work in `workspace` to devices. Closing it cancels the running and waiting work.

    Args:
        gpu_limit: The number of stages that run at once on each GPU.
        cpu_limit: The number of other stages that run at once.
        params: Select the device. By default the workspace's, which are read on first use.
    """

    def __init__(
        self, workspace: Path, gpu_limit: int, cpu_limit: int, params: Params | None = None
    ) -> None:
        if min(gpu_limit, cpu_limit) < 1:
            raise UpdateNetError(
                f"gpu_limit and cpu_limit must be at least 1, not {gpu_limit} and {cpu_limit}"
            )
        self._workspace, self._gpu_limit, self._params = workspace, gpu_limit, params
        self._cpu_slots = list_cpu_slots(workspace, cpu_limit)
        self._modified_stages: set[str] = set()  # whose outputs may differ since the graph was read
        self.canceled = Event()

    def close(self) -> None:
        self.canceled.set()

    def run_stage(self, stage: StageNode, log: Log) -> bool:
        """Bring `stage` up to date, and return whether it ran. See `run_module` for the errors."""
        if not stage.has_changed and self._modified_stages.isdisjoint(stage.upstream):
            return False
        is_retry = stage.name in self._modified_stages
        self._modified_stages.add(stage.name)
        with self.acquire_slot(log, stage.uses_device) as slot:
            arguments = REPRODUCE, "--single-item", stage.name
            has_run = run_module(self._workspace, arguments, log, slot.environment, self.canceled)
        if not (has_run or is_retry or stage.has_changed):
            self._modified_stages.remove(stage.name)
        return has_run

    @contextmanager
    def acquire_slot(self, log: Log, uses_device: bool = True) -> Iterator[Slot]:
        """Wait for a free slot: on a GPU if `uses_device` and the settings select one."""
        slots = (self._gpu_slots if uses_device else []) or self._cpu_slots
        has_waited = False
        while not self.canceled.wait(POLL_SECONDS if has_waited else 0):
            for slot in slots:
                if locks := slot.try_acquire():
                    with locks:
                        log(f"Starting on {slot.device}")
                        yield slot
                    return
            if not has_waited:
                log("Waiting: the concurrency limit is reached")
            has_waited = True
        raise CancelledError

    @cached_property
    def _gpu_slots(self) -> list[Slot]:
        """Listed on first use, since counting GPUs imports torch."""
        params = self._params or load_params(self._workspace / "params.yaml")
        return list_gpu_slots(params, self._gpu_limit)
