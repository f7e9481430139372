"""A tracker's per-frame output on one sequence."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats


class Status(IntEnum):
    """The state of a run on one frame. The first three values are VOT's result codes."""

    SKIPPED = 0
    STARTED = 1
    FAILED = 2
    TRACKED = 3


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One row per frame of a run.

    Args:
        first: the index of the run's first frame.
        boxes: (N, 4), 0-based; NaN where there is no prediction.
        status: (N,), `Status` values.
        polygons: (N, 8), 0-based, if the tracker predicts rotated boxes.
        presence: (N,), the probability that the box is on the target, if the tracker gives one.
    """

    first: int
    boxes: Floats
    status: NDArray[np.int8]
    polygons: Floats | None = field(default=None, kw_only=True)
    presence: Floats | None = field(default=None, kw_only=True)

    @property
    def frames(self) -> slice:
        """The run's frame indices in its sequence."""
        return slice(self.first, self.first + len(self.boxes))
