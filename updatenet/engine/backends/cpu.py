"""The CPU back end: a sequence on each core, and compiled models for one target at a time."""

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from updatenet.data.frames import FrameSource
from updatenet.devices import count_cores
from updatenet.engine.backends import base
from updatenet.engine.runs import Recording
from updatenet.runtime import clock
from updatenet.runtime.cpu import initialize_target, step_target
from updatenet.runtime.program import Program, State
from updatenet.support.prefetch import prefetch


def count_model_threads(worker_count: int) -> int:
    return count_cores() // worker_count


class CpuBackend(base.Backend):
    """Executes programs on NumPy arrays. A subclass supplies the programs."""

    chunk_length = 8

    def has_capacity(self, frame_sizes: list[tuple[int, int] | None], run_count: int) -> bool:
        return not frame_sizes

    def read_frames(self, source: FrameSource, indices: list[int]) -> Generator[base.Frames]:
        blocks = (base.build_frames([frame]) for frame in source.read_lazily(indices))
        has_spare_core = self.worker_count < count_cores()
        return prefetch(blocks, self.chunk_length) if has_spare_core else blocks

    def upload_frame(self, frame: NDArray[np.uint8]) -> base.Frames:
        return base.build_frames([frame])

    def start(self, requests: list[base.StartRequest]) -> list[base.StartResult]:
        results, shared = [], dict[Any, tuple[State, float]]()
        for program, frame, box in requests:
            key = id(frame["pixels"]), box.tobytes(), program.layout.initialization_key
            if key not in shared:
                start_time = clock.get_time()
                state = initialize_target(program, frame["pixels"], box)
                shared[key] = state, clock.get_time() - start_time
            state, shared_seconds = shared[key]  # they count for each rule that needs the result
            start_time = clock.get_time()
            state = program.start(state)
            seconds = shared_seconds + clock.get_time() - start_time
            results.append(base.StartResult(state, state["current"][0], seconds))
        return results

    def step(
        self, program: Program, chunks: list[base.Chunk], recordings: tuple[Recording, ...]
    ) -> list[base.ChunkResult]:
        return [_step_chunk(program, chunk, recordings) for chunk in chunks]


def _step_chunk(
    program: Program, chunk: base.Chunk, recordings: tuple[Recording, ...]
) -> base.ChunkResult:
    state, results, rows = chunk.state, [], defaultdict(list)
    for age, frame in enumerate(chunk.frames["pixels"], chunk.age):
        due = [recording for recording in recordings if recording.is_due(age)]
        extracts = any(recording.name == "current" for recording in due)
        previous, state = state, step_target(program, frame, state, age, extracts)
        results.append(state["result"])
        for recording in due:
            key = base.get_rule_state_key(recording.name, state)
            rows[recording].append(previous[key] if key else state[recording.name])
    arrays = {}
    for recording, values in rows.items():
        array = np.concatenate(values)
        arrays[recording.name] = _convert_to_half(array) if recording.is_half else array
    return base.ChunkResult(state, np.concatenate(results), arrays)


def _convert_to_half(array: NDArray[Any]) -> NDArray[Any]:
    import torch  # its conversion is vectorized; only extraction records arrays

    return torch.from_numpy(array).half().numpy()
