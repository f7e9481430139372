"""Targets that share one tracker and rule, and advance a frame at a time."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from updatenet.runtime.cpu import initialize_target, step_target
from updatenet.runtime.crops import crop_windows
from updatenet.runtime.program import Function, Program, ProgramLayout, select_search_size


@dataclass(eq=False)
class Target:
    program: Program
    state: Any  # in the back end's format
    age: int = 0  # the number of steps since the start


class Session:
    """Runs programs on frames in host memory. A subclass may run them on another device.

    Args:
        programs: the tracker's default program, and then any for small targets.
        small_target_search: the tracker's attribute of that name.
        worker_count: the number of targets that advance concurrently.
    """

    def __init__(
        self, programs: Sequence[Program], small_target_search: Any, worker_count: int = 1
    ) -> None:
        self.programs = {program.layout.search_size: program for program in programs}
        self._search_size = programs[0].layout.search_size
        self._small_target_search = small_target_search
        self._pool = ThreadPoolExecutor(worker_count, "target") if worker_count > 1 else None

    def describe(self) -> dict[str, Any]:
        """Return the JSON values that `restore_session` needs."""
        return {
            "layouts": [asdict(program.layout) for program in self.programs.values()],
            "small_target_search": self._small_target_search,
        }

    def start(self, frame: NDArray[np.uint8], box: NDArray[np.float64]) -> Target:
        """Return a new target at `box` (x, y, w, h) in the (H, W, 3) BGR `frame`."""
        size = select_search_size(self._search_size, self._small_target_search, box, frame.shape)
        return Target(self.programs[size], self._create_state(self.programs[size], frame, box))

    def step(self, frame: NDArray[np.uint8], targets: Sequence[Target]) -> list[NDArray[Any]]:
        """Advance `targets` in place, and return each one's row of the step's `result`."""
        outputs = self._step_targets(frame, targets)
        for target, (state, _) in zip(targets, outputs, strict=True):
            target.state, target.age = state, target.age + 1
        return [result for _, result in outputs]

    def _create_state(
        self, program: Program, frame: NDArray[np.uint8], box: NDArray[np.float64]
    ) -> Any:
        return program.start(initialize_target(program, frame, box))

    def _step_targets(
        self, frame: NDArray[np.uint8], targets: Sequence[Target]
    ) -> list[tuple[Any, NDArray[Any]]]:
        """Return each target's next state and its row of `result`."""

        def compute_step(target: Target) -> tuple[Any, NDArray[Any]]:
            state = step_target(target.program, frame, target.state, target.age)
            return state, state["result"][0]

        if self._pool and len(targets) > 1:
            return list(self._pool.map(compute_step, targets))
        return list(map(compute_step, targets))


def restore_session(
    description: Mapping[str, Any], functions: Mapping[str, Function], worker_count: int
) -> Session:
    """Return a session from the result of `Session.describe` and the functions that it names."""
    layouts = (ProgramLayout(**layout) for layout in description["layouts"])
    programs = [Program(layout, functions, crop_windows) for layout in layouts]
    return Session(programs, description["small_target_search"], worker_count)
