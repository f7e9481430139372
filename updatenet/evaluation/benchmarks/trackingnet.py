"""TrackingNet: boxes are rounded, and each score is the area under its curve."""

import numpy as np

from updatenet.data.boxes import Floats
from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.one_pass import FrameErrors, OnePassBenchmark, compute_errors


class TrackingNet(OnePassBenchmark):
    name = "trackingnet"
    layouts = ("trackingnet",)
    scores_incomplete_results = True
    submission_size = 511
    distance_thresholds = np.linspace(0, 50, 21)
    normalized_thresholds = np.linspace(0, 0.5, 21)
    passes_at_iou_threshold = True

    def compute_frame_errors(
        self, sequence: VideoSequence, boxes: Floats, truth: Floats, iou: Floats
    ) -> FrameErrors:
        errors = compute_errors(boxes.round(), truth.round())
        errors.iou[np.isnan(boxes[:, 0])] = np.nan
        return errors

    def summarize_curve(self, name: str, curve: Floats) -> Floats:
        return np.asarray(np.trapezoid(curve, dx=1 / 20, axis=-1))
