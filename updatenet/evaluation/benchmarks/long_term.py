"""VOT-LT: tracking precision, recall and F-score, at the confidence threshold that maximizes F."""

import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from updatenet.data.boxes import Floats, Mask, compute_iou, has_area
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory
from updatenet.evaluation.benchmarks.base import Benchmark, Curves, Sums, divide, sum_mean_iou
from updatenet.evaluation.benchmarks.plain import Plain
from updatenet.evaluation.result_text import format_vot_rows, join_lines
from updatenet.support.errors import UpdateNetError

THRESHOLD_COUNT = 100  # including infinity and its negative
_CONFIDENCE_SUFFIX = "_confidence.value"
_DIRECTORY_NAME = re.compile(r"vot.*(?<![a-z])lt\b.*|vot[-_ ]?lt.*|ltb\d+.*", re.IGNORECASE)


class LongTerm(Benchmark):
    """The `average_tpr` analysis of the VOT toolkit.

    Args:
        thresholds: (THRESHOLD_COUNT - 2,) descending confidences; by default even from 1 to 0.
    """

    name = "vot-lt"
    headline = "f_score"
    protocols = ("one-pass", "multi-start")
    layouts = ("vot",)
    result_subdirectory = "longterm"

    def __init__(self, thresholds: Floats | None = None) -> None:
        finite = np.linspace(1, 0, THRESHOLD_COUNT - 2) if thresholds is None else thresholds
        self.thresholds = np.concatenate([[np.inf], finite, [-np.inf]])

    def is_default_for(self, sequences: list[VideoSequence]) -> bool:
        directories = PurePath(sequences[0].source).parts[-4:-2]
        is_long_term = any(map(_DIRECTORY_NAME.fullmatch, directories))
        return is_long_term and super().is_default_for(sequences)

    def adapt_to_runs(self, runs: list[Trajectory]) -> Benchmark:
        """Return this benchmark with the toolkit's thresholds: quantiles of the confidences."""
        values = np.sort(np.concatenate([_get_confidence(run) for run in runs]))[::-1]
        count = THRESHOLD_COUNT - 2
        if len(values) <= count:
            return LongTerm(np.pad(values, (0, count - len(values)), "edge"))
        margin = len(values) // count
        return LongTerm(
            values[np.linspace(margin, len(values) - margin, count).round().astype(int)]
        )

    def compute_sums(
        self, sequence: VideoSequence, runs: list[Trajectory], mask: Mask | None = None
    ) -> Sums:
        counted = sequence.labeled if mask is None else sequence.labeled & mask
        curves = [curve for run in runs if (curve := self._score_run(sequence, run, counted))]
        precision, recall = np.mean(curves, axis=0) if curves else np.zeros((2, THRESHOLD_COUNT))
        ious = [compute_iou(run.boxes, sequence.boxes[run.frames]) for run in runs]
        return {
            "sequences": bool(curves),
            "tracking_precision": precision,
            "tracking_recall": recall,
            **sum_mean_iou(runs, ious, sequence.present & counted),
        }

    def _score_run(
        self, sequence: VideoSequence, run: Trajectory, counted: Mask
    ) -> tuple[Floats, Floats] | None:
        """Return the precision and recall at each threshold; None if the target never shows."""
        is_tracked, counted = run.status == Status.TRACKED, counted[run.frames]
        if not sequence.labeled.all():
            # The toolkit counts the start as a miss, which would weigh heavily among keyframes.
            counted = counted & is_tracked
        present = sequence.present[run.frames] & counted
        if not present.any():
            return None
        overlap = _compute_overlap(run.boxes, sequence.boxes[run.frames], sequence.size)
        is_reported = present | (counted & is_tracked & has_area(run.boxes))
        confidence, overlap = _get_confidence(run)[is_reported], (overlap * is_tracked)[is_reported]
        order = np.argsort(-confidence)
        counts = (-confidence[order]).searchsorted(-self.thresholds, "right")
        totals = np.concatenate([[0], overlap[order].cumsum()])[counts]
        return np.where(counts > 0, divide(totals, counts), 1), totals / present.sum()

    def _compute_means(self, total: Sums) -> dict[str, Floats]:
        count = np.asarray(total["sequences"])[..., None]
        precision = divide(total["tracking_precision"], count)
        recall = divide(total["tracking_recall"], count)
        f_score = divide(2 * precision * recall, np.maximum(precision + recall, 1e-300))
        return {"f_score": f_score, "tracking_precision": precision, "tracking_recall": recall}

    def compute_curves(self, total: Sums) -> Curves:
        ranks = np.linspace(0, 1, THRESHOLD_COUNT)
        return {name: (ranks, values) for name, values in self._compute_means(total).items()}

    def compute_metrics(self, total: Sums) -> dict[str, Floats]:
        means = self._compute_means(total)
        best = means["f_score"].argmax(axis=-1, keepdims=True)
        return {
            **{name: np.take_along_axis(means[name], best, -1)[..., 0] for name in means},
            "mean_iou": divide(total["mean_iou"], total["has_iou"]),
        }

    def get_weights(self, sums: Sums) -> dict[str, Floats]:
        names = "f_score", "tracking_precision", "tracking_recall"
        return {**dict.fromkeys(names, sums["sequences"]), "mean_iou": sums["has_iou"]}

    def read_result(self, file: Location, sequence: VideoSequence) -> Trajectory:
        run = Plain().read_result(file, sequence)
        confidence_file = file.parent / f"{file.path.stem}{_CONFIDENCE_SUFFIX}"
        if not confidence_file.is_file() or len(run.boxes) != len(sequence):
            return run
        return replace(run, presence=_read_confidence(confidence_file, sequence))

    def format_result(
        self, sequence: VideoSequence, run: Trajectory, seconds: Floats
    ) -> dict[str, str]:
        prefix = f"{self.result_subdirectory}/{sequence.name}/{sequence.name}_001"
        return {
            f"{prefix}.txt": format_vot_rows(sequence, run),
            f"{prefix}{_CONFIDENCE_SUFFIX}": join_lines(map(str, _get_confidence(run).tolist())),
        }


def _get_confidence(run: Trajectory) -> Floats:
    """Return the (N,) confidence; as in the toolkit, 0 where the tracker gave none."""
    return np.zeros(len(run.boxes)) if run.presence is None else np.nan_to_num(run.presence)


def _compute_overlap(first: Floats, second: Floats, size: tuple[int, int]) -> Floats:
    """Return the IoU of (N, 4) boxes that are rounded to pixels and clipped to the frame."""

    def rasterize_boxes(boxes: Floats) -> Floats:
        rounded = boxes.astype(np.float32).round().astype(np.float64)
        low = rounded[:, :2].clip(0, size)
        return np.hstack([low, (rounded[:, :2] + rounded[:, 2:]).clip(0, size) - low])

    return compute_iou(rasterize_boxes(first), rasterize_boxes(second))


def _read_confidence(file: Location, sequence: VideoSequence) -> Floats:
    """Return (N,), one value per line; NaN for an empty line."""
    lines, values = file.read_text().splitlines(), []
    for line_number, line in enumerate(lines, start=1):
        try:
            values.append(float(line.strip() or "nan"))
        except ValueError:
            raise UpdateNetError(
                f"{file}, line {line_number}: expected a number, found {line[:60]!r}"
            ) from None
    if len(values) < len(sequence) or "".join(lines[len(sequence) :]).strip():
        raise UpdateNetError(f"{file}: has {len(values)} lines for {len(sequence)} frames")
    return np.array(values[: len(sequence)])
