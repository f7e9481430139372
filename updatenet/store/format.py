"""The store format's constants. docs/formats.md describes the arrays."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FORMAT, VERSION = "updatenet-store", 1
TEMPLATES = {"truth": ("truth",), "tracked": ("accumulated", "current")}
TEMPLATE_DIMENSIONS = ("row", "channel", "y", "x")
OUTPUT_DIMENSIONS = {
    "search": ("region", "scale", "channel", "search_y", "search_x"),
    "response": ("region", "scale", "response_y", "response_x"),
}
STATE_PREFIX, TRANSFORMED_INITIAL = "state_", "transformed_initial"
# What a rule's refiner saw, with the dimensions of each array.
PATCH_ARRAYS = {
    "patch": ("patch", "patch_y", "patch_x", "color"),
    "cues": ("patch", "cue"),
    "proposal": ("patch", "xywh"),
}
PATCH_MASK, SEARCHED_BOX = "has_patch", "searched_box"
CHUNK_BYTES = 1 << 20
CHUNKS_PER_SHARD = 32


class RowType(NamedTuple):
    """The shape and data type of one row of an array."""

    shape: tuple[int, ...]
    dtype: Any = np.float16

    @property
    def byte_count(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)

    def count_rows(self, byte_count: int) -> int:
        """Return the number of rows that fit in `byte_count`; at least 1."""
        return max(1, byte_count // self.byte_count)


class ArraySelection(NamedTuple):
    """What a tracked store holds besides its templates. A step's age is 0 after a start.

    Attributes:
        outputs: any of "search" and "response", for the steps where `age % every == 0`.
        every: the number of steps between stored outputs, and between stored states.
        state_offset: the rule's state is stored where `age % every == state_offset`.
        rollout_frames: the number of frames to track in rollouts; 0 for one run per sequence.
        state_lead: the number of frames from a stored state to the output that it is matched with.
    """

    outputs: tuple[str, ...] = ()
    every: int = 1
    state_offset: int = 0
    rollout_frames: int = 0
    state_lead: int = 0


def get_mask_column(array_name: str) -> str | None:
    """Return the column that marks the table's rows that an array has; None if it has all."""
    if array_name.startswith(STATE_PREFIX):
        return "has_state"
    if array_name == TRANSFORMED_INITIAL:
        return "has_initial"
    if array_name in PATCH_ARRAYS:
        return PATCH_MASK
    return "searched" if array_name in (*OUTPUT_DIMENSIONS, SEARCHED_BOX) else None


def list_data_files(root: Path) -> dict[str, int]:
    """Return the size of each file under `root`, except the group's metadata, which lists them."""
    files = (path for path in sorted(root.rglob("*")) if path.is_file() and path.parent != root)
    return {path.relative_to(root).as_posix(): path.stat().st_size for path in files}
