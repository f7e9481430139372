"""The tracking loop. Each round starts the runs that can, and advances every run by a chunk."""

import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import batched
from typing import TYPE_CHECKING, Any

from updatenet.engine.backends.base import Backend, Chunk, StartRequest
from updatenet.engine.dispatch import ObserverDispatcher
from updatenet.engine.runs import Job, Recording
from updatenet.engine.sequence_pass import RunState, SequencePass
from updatenet.runtime import clock
from updatenet.runtime.program import Program, select_search_size
from updatenet.support.progress import Advance

if TYPE_CHECKING:
    from updatenet.rules.base import Rule
    from updatenet.trackers import SiameseTracker


class Worker:
    """Tracks jobs on one thread.

    Args:
        tracker: for its search sizes.
        backend: executes the programs.
        max_batch_size: the largest batch.
        take_job: returns the next job, or None.
        advance: counts finished frames.
    """

    def __init__(
        self,
        tracker: "SiameseTracker",
        backend: Backend,
        max_batch_size: int,
        take_job: Callable[[], Job | None],
        advance: Advance,
    ) -> None:
        self._tracker, self._backend, self._max_batch_size = tracker, backend, max_batch_size
        self._take_job, self._advance = take_job, advance
        self._passes: list[SequencePass] = []
        self._programs: dict[tuple[Rule, int], Program] = {}
        self._observers = ObserverDispatcher(backend.observer_thread_count)
        self._is_reversed = False

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set() and self._open_sequences():
                self._run_round()
                self._finalize_sequences()
            self._observers.wait()
        finally:
            self._observers.close()
            for sequence_pass in self._passes:
                sequence_pass.close()

    def _open_sequences(self) -> bool:
        """Return False when all work is done."""
        while self._backend.has_capacity(
            [sequence_pass.frame_size for sequence_pass in self._passes],
            sum(sequence_pass.runs_per_rule for sequence_pass in self._passes),
        ) and (job := self._take_job()):
            self._passes.append(SequencePass(job, self._backend))
        return bool(self._passes)

    def _run_round(self) -> None:
        start_time = clock.get_time()
        runs = [run for sequence_pass in self._passes for run in sequence_pass.advance()]
        decoding_seconds = (clock.get_time() - start_time) / len(runs)
        first_frames = sum(run.next_frame for run in runs)

        self._start_runs([run for run in runs if run.state is None])
        groups = defaultdict(list)
        for run in runs:
            if run.state is not None and not run.is_finished:
                groups[run.program, run.sequence_pass.job.observer.recordings].append(run)
        # The first rule to read a frame pays for converting it, so the order alternates.
        self._is_reversed = not self._is_reversed
        for (program, recordings), group in list(groups.items())[:: -1 if self._is_reversed else 1]:
            for batch in batched(group, self._max_batch_size):
                assert program is not None
                self._step_runs(program, batch, recordings, decoding_seconds)
        self._advance(sum(min(run.next_frame, run.run.last + 1) for run in runs) - first_frames)

    def _start_runs(self, waiting: list[RunState]) -> None:
        runs = [run for run in waiting if run.sequence_pass.can_start(run)]
        requests = []
        for run in runs:
            frame = run.sequence_pass.get_frames(run)[0]
            box = run.sequence_pass.job.sequence.boxes[run.next_frame]
            run.program = self._get_program(run.run.rule, box, (frame["width"], frame["height"]))
            requests.append(StartRequest(run.program, frame, box))
        for run, result in zip(runs, self._backend.start(requests), strict=True):
            observer = run.sequence_pass.job.observer
            arguments = run.index, run.next_frame, result.template
            self._observers.submit(observer, observer.record_start, *arguments)
            run.record_start(result.state, result.seconds / self._backend.worker_count)

    def _get_program(self, rule: "Rule", box: Any, frame_size: Any) -> Program:
        tracker = self._tracker
        size = select_search_size(tracker.search_size, tracker.small_target_search, box, frame_size)
        if (rule, size) not in self._programs:
            self._programs[rule, size] = self._backend.get_program(rule, size)
        return self._programs[rule, size]

    def _step_runs(
        self,
        program: Program,
        runs: tuple[RunState, ...],
        recordings: tuple[Recording, ...],
        decoding_seconds: float,
    ) -> None:
        start_time = clock.get_time()
        chunks = [Chunk(run.state, run.sequence_pass.get_frames(run), run.age) for run in runs]
        results = self._backend.step(program, chunks, recordings)
        seconds = clock.get_time() - start_time + decoding_seconds * len(runs)
        seconds /= sum(len(chunk.frames) for chunk in chunks) * self._backend.worker_count
        for run, result in zip(runs, results, strict=True):
            frames, arrays = run.record_chunk(result, seconds)
            if recordings:
                observer = run.sequence_pass.job.observer
                self._observers.submit(observer, observer.record_steps, run.index, frames, arrays)

    def _finalize_sequences(self) -> None:
        for sequence_pass in [item for item in self._passes if item.is_finished]:
            sequence_pass.close()
            self._passes.remove(sequence_pass)
            observer = sequence_pass.job.observer
            self._observers.submit(observer, observer.finish, sequence_pass.tracks)
