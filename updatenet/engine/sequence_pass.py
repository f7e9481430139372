"""One pass over a sequence's frames, and the progress of each run on it."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import DECIMALS, intersects_frame, validate_start_box
from updatenet.data.trajectory import Status
from updatenet.engine.backends.base import FRAME_DTYPE, Backend, ChunkResult, Frames
from updatenet.engine.runs import Job, Run, Track
from updatenet.runtime.program import Program
from updatenet.support.errors import UpdateNetError


@dataclass(eq=False)
class RunState:
    """A run in progress. Between a failure and the restart, `state` is None."""

    sequence_pass: "SequencePass"
    index: int
    run: Run
    track: Track
    next_frame: int
    program: Program | None = None
    state: Any = None
    age: int = 0

    @property
    def is_finished(self) -> bool:
        return self.next_frame > self.run.last

    def record_start(self, state: Any, seconds: float) -> None:
        """Record a start on `next_frame`. Its time counts with that of the next frame."""
        row = self.next_frame - self.run.first
        self.track.boxes[row] = self.sequence_pass.job.sequence.boxes[self.next_frame]
        assert self.track.presence is not None
        self.track.status[row], self.track.presence[row] = Status.STARTED, 1
        self.track.seconds[row + 1 : row + 2] += seconds
        self.state, self.age, self.next_frame = state, 0, self.next_frame + 1

    def record_chunk(self, chunk: ChunkResult, seconds: float) -> tuple[slice, dict[str, Any]]:
        """Record the steps up to the first failure, and return their frames and arrays.

        Args:
            chunk: the steps from `next_frame` on.
            seconds: the time of each step.
        """
        job, first, restart = self.sequence_pass.job, self.next_frame, self.run.restart
        results: NDArray[Any] = chunk.results.astype(np.float64)
        boxes = results[:, :4].round(DECIMALS)  # as in a result file, so that both score the same
        invalid = ~np.isfinite(boxes).all(axis=1)
        ends = invalid
        if restart:
            frames = slice(first, first + len(boxes))
            ends = invalid | restart.find_failures(job.sequence, frames, boxes)
        has_failed = bool(ends.any())
        count = int(ends.argmax()) + 1 if has_failed else len(boxes)
        if invalid[count - 1]:
            raise UpdateNetError(
                f"{job.sequence.name}, frame {first + count}: the box is not finite; "
                "the rule or the tracker's weights diverge"
            )
        track, rows = self.track, slice(first - self.run.first, first - self.run.first + count)
        track.boxes[rows], track.status[rows] = boxes[:count], Status.TRACKED
        assert track.presence is not None
        track.scores[rows], track.confidence[rows], track.presence[rows] = results[:count, 4:].T
        track.seconds[rows] += seconds
        arrays, ages = chunk.arrays, self.age + np.arange(count)
        self.state, self.age, self.next_frame = chunk.state, self.age + count, first + count
        if has_failed and restart:
            track.status[rows.stop - 1] = Status.FAILED
            self.state, self.next_frame = None, first + count - 1 + restart.delay
            arrays = {
                recording.name: arrays[recording.name][:row_count]
                for recording in job.observer.recordings
                if (row_count := recording.is_due(ages).sum())
            }
        return slice(first, first + count), arrays


class SequencePass:
    """Decodes a job's frames once, and keeps those that its slowest runs need next."""

    def __init__(self, job: Job, backend: Backend) -> None:
        self.job, self.tracks = job, [Track.allocate(run) for run in job.runs]
        self.active_runs: list[RunState] = []
        self.frame_size: tuple[int, int] | None = None
        runs = (
            RunState(self, index, run, self.tracks[index], run.first)
            for index, run in enumerate(job.runs)
        )
        self._pending_runs = deque(sorted(runs, key=lambda run: run.next_frame))
        self._chunk_length = backend.chunk_length

        changes = np.zeros(len(job.sequence) + 1, np.int64)
        np.add.at(changes, [run.first for run in job.runs], 1)
        np.add.at(changes, [run.last + 1 for run in job.runs], -1)
        load = changes.cumsum()
        self.runs_per_rule = int(load.max()) // len({run.rule for run in job.runs})
        self._positions = (load > 0).cumsum() - 1  # of each frame among those that are decoded
        self._blocks = backend.read_frames(job.sequence.frames, np.flatnonzero(load).tolist())
        self._frames: Frames = np.empty(0, FRAME_DTYPE)
        self._first_position = 0

    @property
    def is_finished(self) -> bool:
        return not self._pending_runs and all(run.is_finished for run in self.active_runs)

    def advance(self) -> list[RunState]:
        """Return the runs within a chunk of the slowest one, with their next chunks decoded."""
        active, pending = (
            [run for run in self.active_runs if not run.is_finished],
            self._pending_runs,
        )
        first = min(run.next_frame for run in (*active, *([pending[0]] if pending else [])))
        while pending and pending[0].next_frame <= first + self._chunk_length:
            active.append(pending.popleft())
        self.active_runs = active
        ready = [run for run in active if run.next_frame <= first + self._chunk_length]
        last = max(min(run.next_frame + self._chunk_length, run.run.last) for run in ready)

        blocks = [self._frames]
        missing_count = self._positions[last] + 1 - self._first_position - len(self._frames)
        while missing_count > 0:
            blocks.append(next(self._blocks))
            missing_count -= len(blocks[-1])
        self._frames = np.concatenate(blocks)[
            self._positions[first] - self._first_position :
        ].copy()
        self._first_position = self._positions[first]
        self.frame_size = int(self._frames[0]["width"]), int(self._frames[0]["height"])
        return ready

    def get_frames(self, run: RunState) -> Frames:
        """Return the frames of the next chunk of a run that `advance` returned."""
        begin = self._positions[run.next_frame] - self._first_position
        return self._frames[
            begin : begin + min(self._chunk_length, run.run.last + 1 - run.next_frame)
        ]

    def can_start(self, run: RunState) -> bool:
        """Return whether `run` starts on its `next_frame`. If not, skip to one where it may."""
        sequence, frame_index = self.job.sequence, run.next_frame
        box, frame = sequence.boxes[frame_index], self.get_frames(run)[0]
        size = int(frame["width"]), int(frame["height"])
        is_restart = frame_index > run.run.first
        if sequence.present[frame_index] and (not is_restart or intersects_frame(box, size)):
            label = f"{sequence.source}: {sequence.name}, frame {frame_index + 1}"
            if len(run.run) > 1:  # a run of one frame only extracts a template
                validate_start_box(box, size, label)
            return True
        upcoming = sequence.present[frame_index + 1 : frame_index + 1 + self._chunk_length]
        run.next_frame += 1 + (int(upcoming.argmax()) if upcoming.any() else len(upcoming))
        return False

    def close(self) -> None:
        self._blocks.close()
