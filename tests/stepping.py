"""Running an engine's programs directly, so that a test can set the state of each step."""

import numpy as np
import pytest
import torch

from updatenet.engine import Job, Observer, Recording
from updatenet.engine.backends.base import Chunk, StartRequest
from updatenet.engine.backends.batches import StateRow
from updatenet.runtime.program import select_search_size

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Stepper:
    """One run on any back end."""

    @torch.no_grad()
    def __init__(self, engine, rule, frame, box):
        self.engine, tracker, backend, self.age = engine, engine.tracker, engine.backend, 0
        self.size = select_search_size(
            tracker.search_size, tracker.small_target_search, box, frame.shape
        )
        self.program = backend.get_program(rule, self.size)
        request = StartRequest(self.program, backend.upload_frame(frame)[0], box)
        self.state = backend.start([request])[0].state

    def get_array(self, key):
        if isinstance(self.state, StateRow):
            return self.state.table.tensors[key][self.state.row].cpu().numpy().copy()
        return self.state[key][0]

    def set_target(self, target):
        target = torch.tensor(np.array([target]), dtype=torch.float32)
        target = target.to(self.engine.device_config.device)
        windows = self.engine.tracker.compute_search_windows(target, self.size)
        for key, value in {"target": target, "windows": windows}.items():
            if isinstance(self.state, StateRow):
                self.state.table.tensors[key][self.state.row] = value[0]
            else:
                self.state = self.state | {key: value.numpy()}

    @torch.no_grad()
    def step(self, frame):
        """Return x, y, w, h, the score, the confidence and the presence."""
        backend = self.engine.backend
        chunk = Chunk(self.state, backend.upload_frame(frame), self.age)
        (result,) = backend.step(self.program, [chunk], ())
        self.state, self.age = result.state, self.age + 1
        return result.results[0].copy()


class Recorder(Observer):
    """Keeps `arrays[name][run_index, frame_index]` for recordings of every step, and the tracks."""

    def __init__(self, *names):
        self.recordings = tuple(map(Recording, names))
        self.arrays = {name: {} for name in names}

    def record_steps(self, run_index, frames, arrays):
        for name, rows in arrays.items():
            for frame_index, row in zip(range(frames.start, frames.stop), rows, strict=True):
                self.arrays[name][run_index, frame_index] = row

    def finish(self, tracks):
        self.tracks = tracks


def record_runs(engine, sequence, runs, *names):
    recorder = Recorder(*names)
    engine.run([Job(sequence, runs, recorder)])
    return recorder
