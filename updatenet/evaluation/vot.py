"""The overlap and restart delay of VOT's reset protocol, shared by tracking and scoring."""

from updatenet.data.boxes import Floats, boxes_to_polygons
from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.pixel_overlap import compute_pixel_overlap

RESTART_DELAY = 5


def get_truth_polygons(sequence: VideoSequence, frames: slice) -> Floats:
    """Return the 0-based (N, 8) ground-truth regions of `frames`."""
    if sequence.polygons is None:
        return boxes_to_polygons(sequence.boxes[frames])
    return sequence.polygons[frames] - sequence.origin


def compute_truth_overlap(sequence: VideoSequence, frames: slice, polygons: Floats) -> Floats:
    """Return the (N,) pixel overlap of predictions with the ground truth.

    Args:
        sequence: the ground truth.
        frames: N frame indices.
        polygons: (N, 8), 0-based. A row with a NaN has overlap 0.
    """
    return compute_pixel_overlap(polygons, get_truth_polygons(sequence, frames), sequence.size)
