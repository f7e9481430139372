"""The start and the step of tracking, as pure functions of frames and state.

This is their only definition. A back end supplies the crop and the tensor functions, which are
torch code on a GPU and compiled models on a CPU. The state maps names to (B, ...) arrays:

    box, means            inputs of `initialize`: cx, cy, w, h; the frame's channel means
    bounds, due           inputs of `step`: the frame's size; whether the row's update is due
    target, windows, fill where the target is, and how the next search regions are cropped
    initial, current      the templates at the start box and at the last prediction
    state.KEY, kernel.N   the rule's state, and the tracker's kernels for its template
    refiner.KEY           the state of the rule's refiner, which starts from the patch `reference`
    search, response      the last step's search features and response map
    result                the last step's x, y, w, h, score, confidence and presence
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

State = dict[str, Any]
Function = Callable[[Mapping[str, Any]], State]
# From frames, (B, S, 3) windows, (B, 3) fill colors and a size to (B, S, size, size, 3) bytes.
Crop = Callable[[Any, Any, Any, int], Any]

RULE_PREFIX, KERNEL_PREFIX, REFINER_PREFIX = "state.", "kernel.", "refiner."
LOST_THRESHOLD = 0.5  # a target is lost while its presence is below this
_PERSISTENT_KEYS = ("target", "windows", "fill", "initial")


@dataclass(frozen=True)
class ProgramLayout:
    """The part of a program that is plain data, and can be saved as JSON."""

    exemplar_size: int
    search_size: int
    every: int  # the rule's update interval; 0 if it never updates
    iteration_counts: list[int]  # of each transform of the initial template
    operations: dict[str, list[str]]  # the keys of the functions that make up each operation

    @cached_property
    def initialization_key(self) -> tuple[str, ...]:
        """Equal for programs whose `initialize` computes the same."""
        names = [name for name in self.operations if name not in ("start", "locate", "update")]
        return tuple(key for name in names for key in self.operations[name])

    def is_due(self, ages: Any) -> Any:
        """Return whether the rule updates after `ages` steps, an integer or an array."""
        return (ages % max(self.every, 1) == 0) & (self.every > 0)


@dataclass(frozen=True, eq=False)
class Program:
    """A tracker and a rule, for one search size, on one back end."""

    layout: ProgramLayout
    functions: Mapping[str, Function]
    crop: Crop

    def initialize(self, frames: Any, state: State) -> State:
        """Return the target and the initial template. Rules with equal transforms share this."""
        state = self._extract(frames, self._apply("place", state))
        state = self._apply("transform_initial", state)
        for index, iteration_count in enumerate(self.layout.iteration_counts):
            state = self._apply(f"place_views_{index}", state)
            state = self._apply(f"embed_views_{index}", self._crop(frames, state, "view_windows"))
            for _ in range(iteration_count):
                state = self._apply(f"refine_{index}", state)
        outputs = select_persistent(state) | {"current": state["current"]}
        if "reference" in self.layout.operations:
            state = self._apply("reference", self._crop(frames, state, "windows"))
            outputs["reference"] = state["reference"]
        return outputs

    def start(self, state: State) -> State:
        """Add the rule's state to the result of `initialize`."""
        return self._apply("start", state)

    def step(self, frames: Any, state: State, *, updates: bool, extracts: bool = False) -> State:
        """Locate each target in its frame.

        Args:
            frames: a frame per row, in the back end's format.
            state: the previous state, with `bounds` and `due`.
            updates: whether any row's update can be due. If not, the rule is skipped.
            extracts: whether to compute what a store holds: `current`, and a refiner's `patch`.
        """
        state = self._apply("locate", self._crop(frames, state, "windows"))
        if extracts and "record" in self.layout.operations:
            state = self._apply("record", state)
        if updates or extracts:
            state = self._extract(frames, state)
        return self._apply("update", state) if updates else state

    def _extract(self, frames: Any, state: State) -> State:
        state = self._crop(frames, state, "exemplar_window", self.layout.exemplar_size)
        return self._apply("extract", state)

    def _crop(self, frames: Any, state: State, windows: str, size: int | None = None) -> State:
        crops = self.crop(frames, state[windows], state["fill"], size or self.layout.search_size)
        return state | {"crops": crops}

    def _apply(self, operation: str, state: State) -> State:
        for key in self.layout.operations[operation]:
            state = state | self.functions[key](state)
        return state


def select_persistent(state: State) -> State:
    """Return the part of `state` that one step passes to the next."""
    return {
        key: value
        for key, value in state.items()
        if key in _PERSISTENT_KEYS or key.startswith((RULE_PREFIX, KERNEL_PREFIX, REFINER_PREFIX))
    }


def center_boxes(boxes: NDArray[np.float64]) -> NDArray[np.float32]:
    """Convert (B, 4) boxes to `box`. In float32, the sum could move a window by a pixel."""
    return np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]).astype(np.float32)


def select_search_size(
    search_size: int, small_target_search: Any, box: NDArray[np.float64], frame_size: Any
) -> int:
    """Apply a tracker's `search_size` and `small_target_search` to a start box."""
    fraction, small_size = small_target_search or (0, search_size)
    return (
        small_size if box[2] * box[3] / (frame_size[0] * frame_size[1]) < fraction else search_size
    )
