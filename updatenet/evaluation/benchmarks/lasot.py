"""LaSOT: invalid predictions are repaired, and absent frames count as misses."""

import numpy as np

from updatenet.data.boxes import Floats, has_area
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory
from updatenet.evaluation.benchmarks.one_pass import FrameErrors, OnePassBenchmark, compute_errors


class LaSOT(OnePassBenchmark):
    name = "lasot"
    layouts = ("lasot",)

    def compute_frame_errors(
        self, sequence: VideoSequence, boxes: Floats, truth: Floats, iou: Floats
    ) -> FrameErrors:
        if (is_valid := has_area(boxes)).all():
            errors = compute_errors(boxes, truth, iou.copy())
        else:
            last_valid_indices = np.maximum.accumulate(np.where(is_valid, np.arange(len(boxes)), 0))
            errors = compute_errors(boxes[last_valid_indices], truth)
        # The official toolkit sets these frames' errors to -1, which passes every error threshold.
        invalid_indices = np.flatnonzero((truth <= 0).any(axis=1))
        errors.iou[invalid_indices] = np.nan
        errors.distance[invalid_indices] = errors.normalized_distance[invalid_indices] = -1
        if sequence.hidden is not None:
            for values in errors:
                values[sequence.hidden] = np.nan
        return errors

    def read_result(self, file: Location, sequence: VideoSequence) -> Trajectory:
        """Discard surplus rows, as the official toolkit does."""
        run = super().read_result(file, sequence)
        return Trajectory(0, run.boxes[: len(sequence)], run.status[: len(sequence)])
