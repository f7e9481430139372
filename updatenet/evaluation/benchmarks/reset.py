"""Metrics and result files of VOT's reset protocol: accuracy, robustness and EAO."""

from itertools import zip_longest

import numpy as np

from updatenet.data.boxes import Floats, Mask, boxes_to_polygons, compute_iou
from updatenet.data.boxfiles import BOX, CODE, POLYGON, read_rows
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory
from updatenet.evaluation.benchmarks.base import Benchmark, Curves, Sums, divide, sum_mean_iou
from updatenet.evaluation.result_text import format_vot_rows
from updatenet.evaluation.vot import compute_truth_overlap, get_truth_polygons
from updatenet.support.errors import UpdateNetError

BURN_IN_FRAMES = 10
CURVE_LENGTHS = np.arange(2, 1001)
# Toolkits round regions differently, so they disagree about a failure across a smaller gap.
_FAILURE_MARGIN_PIXELS = 2


class ResetBenchmark(Benchmark):
    """The rules of the VOT2018 toolkit.

    Args:
        name: the benchmark's name.
        eao_lengths: the shortest and longest sequence length that EAO averages over.
    """

    headline = "eao"
    protocols = ("reset",)
    result_subdirectory: str = "baseline"

    def __init__(self, name: str, eao_lengths: tuple[int, int]) -> None:
        self.name, self.eao_lengths = name, eao_lengths
        self._in_eao = np.isin(CURVE_LENGTHS, np.arange(eao_lengths[0], eao_lengths[1] + 1))

    def compute_sums(
        self, sequence: VideoSequence, runs: list[Trajectory], mask: Mask | None = None
    ) -> Sums:
        mask = np.ones(len(sequence), bool) if mask is None else mask
        counted = sequence.present & mask
        overlaps, in_accuracy = np.zeros((2, len(runs), len(sequence)))
        fragment_sums = np.zeros((2, len(CURVE_LENGTHS)))
        for index, run in enumerate(runs):
            is_tracked, is_start = run.status == Status.TRACKED, run.status == Status.STARTED
            overlaps[index] = compute_truth_overlap(sequence, run.frames, _get_polygons(run))
            overlaps[index] *= is_tracked
            in_burn_in = np.convolve(is_start, np.ones(BURN_IN_FRAMES))[: len(is_start)] > 0
            in_accuracy[index] = is_tracked & ~in_burn_in & counted
            fragment_sums += _sum_fragments(overlaps[index], is_start, sequence.present)
        is_failure = [(run.status == Status.FAILED) & mask & sequence.labeled for run in runs]
        # A loss between keyframes shows at the next one; a loss after the last one never does.
        labeled_frames = np.flatnonzero(sequence.labeled)
        repetitions = in_accuracy.sum(axis=0)
        expected_overlap, fragment_count = fragment_sums / len(runs)
        ious = [compute_iou(run.boxes, sequence.boxes[run.frames]) for run in runs]
        return {
            "overlap": ((overlaps * in_accuracy).sum(axis=0) / np.maximum(repetitions, 1)).sum(),
            "accuracy_frames": np.count_nonzero(repetitions),
            "failures": np.sum(is_failure) / len(runs),
            "frames": mask[labeled_frames[0] : labeled_frames[-1] + 1].sum(),
            # Fragments are undefined on a subset of a sequence's frames.
            "expected_overlap": expected_overlap * (1 if mask.all() else np.nan),
            "fragments": fragment_count,
            **sum_mean_iou(runs, ious, counted),
        }

    def compute_curves(self, total: Sums) -> Curves:
        fragments = total["fragments"]
        curve = np.where(fragments > 0, divide(total["expected_overlap"], fragments), 0)
        return {"eao": (CURVE_LENGTHS.astype(np.float64), curve)}

    def compute_metrics(self, total: Sums) -> dict[str, Floats]:
        _, curve = self.compute_curves(total)["eao"]
        return {
            "eao": curve[..., self._in_eao].mean(axis=-1),
            "accuracy": divide(total["overlap"], total["accuracy_frames"]),
            "robustness": divide(100 * total["failures"], total["frames"]),
            "failures": total["failures"],
            "mean_iou": divide(total["mean_iou"], total["has_iou"]),
        }

    def get_weights(self, sums: Sums) -> dict[str, Floats]:
        return {
            "eao": sums["fragments"][:, self._in_eao].mean(axis=1),
            "accuracy": sums["accuracy_frames"],
            "robustness": sums["frames"],
            "failures": sums["frames"],
            "mean_iou": sums["has_iou"],
        }

    def read_result(self, file: Location, sequence: VideoSequence) -> Trajectory:
        rows = read_rows(file, (CODE, BOX, POLYGON), saturate=True)
        is_code = rows.widths == CODE
        status = np.where(is_code, rows.values[:, 0], Status.TRACKED)
        boxes, polygons = rows.to_regions()
        if not np.isin(status[is_code], (0, 1, 2)).all() or (status[status > 0][:1] != 1).any():
            raise _create_protocol_error(
                file, "does not start with 1, or has codes besides 0, 1, 2"
            )
        if polygons is not None:
            polygons = polygons - sequence.origin
        run = Trajectory(0, boxes - sequence.offset, status.astype(np.int8), polygons=polygons)
        if len(boxes) == len(sequence):
            _validate_resets(file, sequence, run)
        return run

    def format_result(
        self, sequence: VideoSequence, run: Trajectory, seconds: Floats
    ) -> dict[str, str]:
        name = sequence.name
        return {f"{self.result_subdirectory}/{name}/{name}_001.txt": format_vot_rows(sequence, run)}


def _get_polygons(run: Trajectory) -> Floats:
    return boxes_to_polygons(run.boxes) if run.polygons is None else run.polygons


def _sum_fragments(overlaps: Floats, is_start: Mask, present: Mask) -> Floats:
    """Return (2, L): at each length, the sum of the fragments' mean overlaps, and their count."""
    sums = np.zeros((2, len(CURVE_LENGTHS)))
    starts = np.flatnonzero(is_start).tolist()
    for start, end in zip_longest(starts, starts[1:]):
        values = overlaps[start:end][present[start:end]][1:]
        cumulative = np.concatenate([[0], values.cumsum()])
        # A failed fragment is extended with zeros; the unfinished one counts up to its length.
        is_counted = (end is not None) | (len(cumulative) >= CURVE_LENGTHS)
        means = cumulative[np.minimum(CURVE_LENGTHS - 1, len(values))] / (CURVE_LENGTHS - 1)
        sums += is_counted * means, is_counted
    return sums


def _validate_resets(file: Location, sequence: VideoSequence, run: Trajectory) -> None:
    """Reject a run that lost the target without a failure code, or failed without a restart."""
    predicted = _get_polygons(run).reshape(-1, 4, 2)
    truth = get_truth_polygons(sequence, run.frames).reshape(-1, 4, 2)
    gaps = np.maximum(predicted.min(1) - truth.max(1), truth.min(1) - predicted.max(1)).max(axis=1)
    is_lost = ~(gaps <= _FAILURE_MARGIN_PIXELS) & (run.status == Status.TRACKED) & sequence.present
    if is_lost.any():
        cause = f"has zero overlap from frame {is_lost.argmax() + 1} and no reset"
        raise _create_protocol_error(file, cause)
    indices = np.flatnonzero(run.status)
    status = run.status[indices]
    is_unpaired = (status[:-1] == Status.FAILED) != (status[1:] == Status.STARTED)
    if is_unpaired.any():
        frame = indices[is_unpaired.argmax() + 1] + 1
        cause = f"has a failure without a restart, or the reverse, at frame {frame}"
        raise _create_protocol_error(file, cause)


def _create_protocol_error(file: Location, cause: str) -> UpdateNetError:
    return UpdateNetError(
        f"{file}: {cause}, so it is not a reset-protocol result; "
        "pass --benchmark plain to score a one-pass result"
    )
