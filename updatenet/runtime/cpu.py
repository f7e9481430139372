"""Running a program for one target, on frames in host memory."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from updatenet.runtime.program import Program, State, center_boxes

_DUE = np.ones(1, bool)


def initialize_target(program: Program, frame: Any, box: NDArray[np.float64]) -> State:
    means = np.array([cv2.mean(np.asarray(frame))[:3]], np.float32)
    return program.initialize(frame, {"box": center_boxes(box[None]), "means": means})


def step_target(
    program: Program, frame: Any, state: State, age: int, extracts: bool = False
) -> State:
    """Return the state after `frame`, for a target that has made `age` steps since its start."""
    inputs = {"bounds": np.array([frame.shape[1::-1]], np.float32), "due": _DUE}
    updates = program.layout.is_due(age)
    return program.step(frame, state | inputs, updates=updates, extracts=extracts)
