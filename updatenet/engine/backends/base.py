"""What the scheduler needs from a back end."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats
from updatenet.data.frames import FrameSource
from updatenet.engine.runs import Recording
from updatenet.runtime.program import RULE_PREFIX, Program, State

if TYPE_CHECKING:
    from updatenet.rules.base import Rule

# A decoded frame. `pixels` owns the memory, and `address` locates it for the batched crop.
FRAME_DTYPE = np.dtype([("pixels", "O"), ("address", "i8"), ("width", "i8"), ("height", "i8")])
Frames = NDArray[np.void]


class StartRequest(NamedTuple):
    program: Program
    frame: np.void
    box: Floats


class StartResult(NamedTuple):
    state: Any  # in the back end's own format
    template: NDArray[Any]  # (C, h, w), before the rule's transforms
    seconds: float


class Chunk(NamedTuple):
    """Consecutive steps of one run. Only a run's last chunk is shorter than the others."""

    state: Any
    frames: Frames
    age: int  # the number of steps since the run's start


class ChunkResult(NamedTuple):
    state: Any
    results: NDArray[np.float32]  # (steps, 7): x, y, w, h, score, confidence and presence
    arrays: dict[str, NDArray[Any]]


class Backend(ABC):
    worker_count = 1  # the threads that call this back end, each with its own sequences
    thread_count = 1  # for torch and OpenCV, in each worker
    observer_thread_count = 0  # 0 calls observers on the worker's thread
    chunk_length: int

    @abstractmethod
    def get_program(self, rule: "Rule", search_size: int) -> Program: ...

    @abstractmethod
    def has_capacity(self, frame_sizes: list[tuple[int, int] | None], run_count: int) -> bool:
        """Return whether a worker should open another sequence.

        Args:
            frame_sizes: the width and height of each open sequence, where known.
            run_count: the number of runs of one rule that those sequences need at once.
        """

    @abstractmethod
    def read_frames(self, source: FrameSource, indices: list[int]) -> Generator[Frames]:
        """Yield the frames at `indices`, in blocks."""

    @abstractmethod
    def upload_frame(self, frame: NDArray[np.uint8]) -> Frames:
        """Return a block of one frame."""

    @abstractmethod
    def start(self, requests: list[StartRequest]) -> list[StartResult]: ...

    @abstractmethod
    def step(
        self, program: Program, chunks: list[Chunk], recordings: tuple[Recording, ...]
    ) -> list[ChunkResult]:
        """Advance at most `max_batch_size` runs by a chunk each."""


def build_frames(frames: list[Any], addresses: list[int] | None = None) -> Frames:
    """Return a block from (H, W, 3) arrays, views or tensors."""
    rows = zip(frames, addresses or [0] * len(frames), strict=True)
    block = np.empty(len(frames), FRAME_DTYPE)
    for index, (frame, address) in enumerate(rows):
        block["pixels"][index] = frame
        block[["address", "width", "height"]][index] = address, frame.shape[1], frame.shape[0]
    return block


def get_rule_state_key(name: str, state: State) -> str | None:
    """Return the key in `state` of a recording of the rule's state; None for any other."""
    if name in ("template", "accumulated"):
        return RULE_PREFIX + (name if RULE_PREFIX + name in state else "template")
    return name if name.startswith(RULE_PREFIX) else None
