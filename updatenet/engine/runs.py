"""The engine's inputs and outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats, Mask
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory

if TYPE_CHECKING:
    from updatenet.rules.base import Rule


@dataclass(frozen=True)
class Restart:
    """Start again from the ground truth, `delay` frames after a failure.

    `find_failures(sequence, frames, boxes)` returns a mask, given a slice and its (N, 4) boxes.
    """

    find_failures: Callable[[VideoSequence, slice, Floats], Mask]
    delay: int


@dataclass(frozen=True, eq=False)
class Run:
    """A rule on the frames `first` to `last`, inclusive. It starts once the target is present."""

    rule: "Rule"
    first: int
    last: int
    restart: Restart | None = None

    def __len__(self) -> int:
        return self.last - self.first + 1


@dataclass(frozen=True, eq=False)
class Track(Trajectory):
    """A run's result, with a row for each frame from its first to its last."""

    scores: Floats
    confidence: Floats
    seconds: Floats  # each frame's share of the elapsed time

    @classmethod
    def allocate(cls, run: Run) -> "Track":
        row_count = len(run)
        scores, confidence, presence = np.full((3, row_count), np.nan)
        boxes, status = np.full((row_count, 4), np.nan), np.zeros(row_count, np.int8)
        seconds = np.zeros(row_count)
        return cls(run.first, boxes, status, scores, confidence, seconds, presence=presence)


@dataclass(frozen=True)
class Recording:
    """An array that an observer receives, on the steps where `age % every == offset`.

    A step's age is 0 on the frame after a start.

    Attributes:
        name: an output of the step on the frame, such as "current", "search" or "response"; or
            "template", "accumulated" or "state.KEY", the rule's state as it was matched against it.
        is_half: whether to convert it to float16, which a GPU does before the transfer.
    """

    name: str
    every: int = 1
    offset: int = 0
    is_half: bool = False

    def is_due(self, ages: Any) -> Any:
        return ages % self.every == self.offset


class Observer:
    """Receives one job's events in order, never concurrently, but on any thread."""

    recordings: tuple[Recording, ...] = ()

    def record_start(self, run_index: int, frame_index: int, template: NDArray[Any]) -> None:
        """A run started or restarted. `template` is (C, h, w), before the rule's transforms."""

    def record_steps(self, run_index: int, frames: slice, arrays: dict[str, NDArray[Any]]) -> None:
        """A run tracked `frames`. `arrays` has a row per due step, for recordings that have any."""

    def finish(self, tracks: list[Track]) -> None:
        """The job is complete, with a track for each of its runs."""


@dataclass(frozen=True, eq=False)
class Job:
    """Runs on one sequence. Its frames are decoded once for all of them."""

    sequence: VideoSequence
    runs: list[Run]
    observer: Observer

    def __len__(self) -> int:
        return sum(map(len, self.runs))
