"""How well a tracker's presence predicts that its box is on the target."""

from collections.abc import Iterable, Sequence

import numpy as np

from updatenet.data.boxes import ON_TARGET_IOU, Floats, Mask, compute_iou
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory

CALIBRATION_BIN_COUNT = 10


def score_presence(
    sequences: Iterable[VideoSequence], runs: Iterable[Sequence[Trajectory]]
) -> dict[str, float]:
    """Return the presence's metrics, or none without a presence. See `collect_presence`."""
    presence, is_on_target = collect_presence(sequences, runs)
    if not len(presence):
        return {}
    return {
        "presence_auroc": compute_auroc(presence, is_on_target),
        "presence_calibration_error": compute_calibration_error(presence, is_on_target),
    }


def collect_presence(
    sequences: Iterable[VideoSequence], runs: Iterable[Sequence[Trajectory]]
) -> tuple[Floats, Mask]:
    """Return the (M,) presence, and whether the IoU exceeds `ON_TARGET_IOU`, over all runs.

    The M frames are those that are labeled and tracked, and have a presence. A box is off the
    target wherever the target is absent.

    Args:
        sequences: the ground truth.
        runs: the runs on each of `sequences`.
    """
    presence, is_on_target = [np.empty(0)], [np.empty(0, bool)]
    for sequence, sequence_runs in zip(sequences, runs, strict=True):
        for run in sequence_runs:
            if run.presence is not None:
                is_tracked = run.status >= Status.FAILED
                counted = is_tracked & sequence.labeled[run.frames] & np.isfinite(run.presence)
                iou = compute_iou(run.boxes, sequence.boxes[run.frames])
                presence.append(run.presence[counted])
                is_on_target.append(iou[counted] > ON_TARGET_IOU)
    return np.concatenate(presence), np.concatenate(is_on_target)


def compute_auroc(presence: Floats, is_on_target: Mask) -> float:
    """Return the probability that a frame on the target has a higher presence than one off it.

    Ties count half. The result is NaN unless both kinds of frame occur.

    Args:
        presence: (M,), any scores.
        is_on_target: (M,), the labels.
    """
    positives, negatives = presence[is_on_target], np.sort(presence[~is_on_target])
    if not (len(positives) and len(negatives)):
        return float("nan")
    wins = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(wins.mean() / (2 * len(negatives)))


def compute_calibration_error(
    presence: Floats, is_on_target: Mask, bin_count: int = CALIBRATION_BIN_COUNT
) -> float:
    """Return the expected calibration error; NaN without frames.

    It is the absolute difference between a bin's mean presence and its fraction of frames on the
    target, averaged over the bins in proportion to their frames.

    Args:
        presence: (M,), probabilities.
        is_on_target: (M,), the labels.
        bin_count: the number of equal-width bins from 0 to 1.
    """
    if not len(presence):
        return float("nan")
    bins = (presence * bin_count).astype(int).clip(0, bin_count - 1)
    return float(np.abs(np.bincount(bins, presence - is_on_target)).sum() / len(presence))
