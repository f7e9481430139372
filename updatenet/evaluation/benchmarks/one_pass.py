"""Metrics without resets: success, precision, normalized precision, AO and success rates."""

from typing import NamedTuple

import numpy as np

from updatenet.data.boxes import Floats, Mask, compute_iou
from updatenet.data.boxfiles import BOX, CODE, POLYGON, read_rows
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory
from updatenet.evaluation.benchmarks.base import Benchmark, Curves, Sums, divide, sum_mean_iou
from updatenet.evaluation.result_text import format_boxes
from updatenet.support.errors import UpdateNetError

_CURVE_METRICS = ("success", "precision", "normalized_precision")
_POOLED_METRICS = ("ao", "sr50", "sr75")
_PRECISION_INDEX = 20  # of the thresholds 20 px and 0.20


class FrameErrors(NamedTuple):
    """(N,) arrays; NaN misses every threshold."""

    iou: Floats
    distance: Floats
    normalized_distance: Floats


def compute_errors(boxes: Floats, truth: Floats, iou: Floats | None = None) -> FrameErrors:
    """Return the errors of (N, 4) `boxes`; `iou` is their IoU with `truth`, if already known."""
    boxes_t, truth_t = boxes.T, truth.T
    offsets = (boxes_t[:2] + boxes_t[2:] * 0.5) - (truth_t[:2] + truth_t[2:] * 0.5)
    squared, normalized = np.square(offsets), np.square(divide(offsets, truth_t[2:]))
    return FrameErrors(
        compute_iou(boxes, truth) if iou is None else iou,
        np.sqrt(squared[0] + squared[1]),
        np.sqrt(normalized[0] + normalized[1]),
    )


def _shift_boxes(boxes: Floats, shift: int) -> Floats:
    """Return a column-major copy of (N, 4) `boxes` with `shift` added to x and y."""
    shifted = boxes.astype(np.float64, order="F")
    shifted.T[:2] += shift
    return shifted


def _concatenate_frames(arrays: list[Floats]) -> Floats:
    """Join `arrays` on their last axis, without copying a single one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def create_trajectory(boxes: Floats, start_index: int = 0) -> Trajectory:
    """Return a run of (N, 4) `boxes` that is initialized on frame `start_index` and never reset."""
    status = np.full(len(boxes), Status.TRACKED.value, np.int8)
    status[:start_index] = Status.SKIPPED.value
    status[start_index : start_index + 1] = Status.STARTED.value
    return Trajectory(0, boxes, status)


class OnePassBenchmark(Benchmark):
    """OTB's metrics and file format, which the other one-pass benchmarks modify."""

    headline = "success"
    protocols: tuple[str, ...] = ("one-pass",)
    result_subdirectory = "unsupervised"  # the VOT toolkit's experiment without resets
    iou_thresholds = np.linspace(0, 1, 21)
    distance_thresholds = np.arange(51.0)
    normalized_thresholds = np.arange(51) / 100
    passes_at_iou_threshold = False

    def compute_frame_errors(
        self, sequence: VideoSequence, boxes: Floats, truth: Floats, iou: Floats
    ) -> FrameErrors:
        """Return the errors of (N, 4) `boxes`, whose IoU with `truth` is `iou`."""
        return compute_errors(boxes, truth, iou)

    def get_counted_frames(self, sequence: VideoSequence) -> Mask:
        """Return the frames that the curves count: those with a ground-truth row."""
        return np.isfinite(sequence.annotation.sum(axis=1))

    def summarize_curve(self, name: str, curve: Floats) -> Floats:
        """Return the score of the curve `name`, whose thresholds are on the last axis."""
        return curve.mean(axis=-1) if name == "success" else curve[..., _PRECISION_INDEX]

    def compute_sums(
        self, sequence: VideoSequence, runs: list[Trajectory], mask: Mask | None = None
    ) -> Sums:
        counted, present = self.get_counted_frames(sequence), sequence.present
        if mask is not None:
            counted, present = counted & mask, present & mask
        ious, tables, pooled_ious, frame_count = [], [], [], 0
        for run in runs:
            frames = run.frames
            truth, boxes = sequence.annotation[frames], _shift_boxes(run.boxes, sequence.origin)
            boxes[0] = truth[0]
            ious.append(compute_iou(boxes, truth))
            errors = self.compute_frame_errors(sequence, boxes, truth, ious[-1])
            table, counted_count = np.array(errors), np.count_nonzero(counted[frames])
            if counted_count < len(boxes):
                np.copyto(table, np.nan, where=~counted[frames])
            frame_count += int(counted_count)
            tables.append(table)
            pooled_ious.append(errors.iou[1:][present[frames][1:]])
        table, pooled = _concatenate_frames(tables), _concatenate_frames(pooled_ious)
        table.sort()  # NaN sorts last
        iou, distance, normalized = table[0], table[1], table[2]  # faster than unpacking
        divisor = max(frame_count, 1)
        side = "left" if self.passes_at_iou_threshold else "right"
        misses = iou.searchsorted(self.iou_thresholds, side)
        return {
            "sequences": frame_count > 0,
            "success": (iou.searchsorted(np.inf) - misses) / divisor,
            "precision": distance.searchsorted(self.distance_thresholds, "right") / divisor,
            "normalized_precision": (
                normalized.searchsorted(self.normalized_thresholds, "right") / divisor
            ),
            "frames": len(pooled),
            "ao": np.fmax(pooled, 0).sum(),
            "sr50": np.count_nonzero(pooled > 0.5),
            "sr75": np.count_nonzero(pooled > 0.75),
            **sum_mean_iou(runs, ious, present),
        }

    def compute_curves(self, total: Sums) -> Curves:
        thresholds = self.iou_thresholds, self.distance_thresholds, self.normalized_thresholds
        sequence_count = np.asarray(total["sequences"])[..., None]
        return {
            name: (x, divide(total[name], sequence_count))
            for name, x in zip(_CURVE_METRICS, thresholds, strict=True)
        }

    def compute_metrics(self, total: Sums) -> dict[str, Floats]:
        curves = self.compute_curves(total)
        return {
            **{name: self.summarize_curve(name, y) for name, (_, y) in curves.items()},
            **{name: divide(total[name], total["frames"]) for name in _POOLED_METRICS},
            "mean_iou": divide(total["mean_iou"], total["has_iou"]),
        }

    def get_weights(self, sums: Sums) -> dict[str, Floats]:
        return {
            **dict.fromkeys(_CURVE_METRICS, sums["sequences"]),
            **dict.fromkeys(_POOLED_METRICS, sums["frames"]),
            "mean_iou": sums["has_iou"],
        }

    def read_result(self, file: Location, sequence: VideoSequence) -> Trajectory:
        rows = read_rows(file, (BOX, POLYGON, CODE), saturate=True)
        boxes, _ = rows.to_regions()
        if (is_code := rows.widths == CODE).any():
            # VOT's experiments without resets write 1 for the start, and 0 for no prediction.
            codes = rows.values[is_code, 0]
            if codes[codes != Status.SKIPPED].tolist() != [Status.STARTED]:
                raise UpdateNetError(
                    f"{file}: has single-value lines, which a one-pass result does not; for a "
                    "reset-protocol result, pass a VOT benchmark to --benchmark"
                )
            boxes[is_code] = np.nan
        if len(boxes) == len(sequence) + sequence.skipped_frame_count:
            boxes = boxes[sequence.skipped_frame_count :]
        return create_trajectory(
            _shift_boxes(boxes, -sequence.origin), int(sequence.present.argmax())
        )

    def format_result(
        self, sequence: VideoSequence, run: Trajectory, seconds: Floats
    ) -> dict[str, str]:
        return {f"{sequence.name}.txt": format_boxes(sequence, run)}
