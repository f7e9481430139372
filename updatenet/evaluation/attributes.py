"""Challenge attributes of a sequence: the dataset's own tags, and those derived from its boxes."""

import numpy as np

from updatenet.data.boxes import Floats, Mask, compute_centers
from updatenet.data.sequence import VideoSequence

# LaSOT's definitions.
VARIATION_RATIO = 2.0
FAST_MOTION_RATIO = 0.2
LOW_RESOLUTION_AREA = 1000


def compute_attributes(sequence: VideoSequence) -> dict[str, Mask]:
    """Map each attribute of `sequence` to the (N,) mask of the frames that have it."""
    boxes = sequence.boxes[sequence.present]
    areas = boxes[:, 2] * boxes[:, 3]
    # Per frame: the motion between two keyframes is spread over the unlabeled frames between them.
    frame_counts = 1 + np.diff((~sequence.labeled).cumsum()[sequence.present])
    displacements = np.hypot(*np.diff(compute_centers(boxes), axis=0).T) / frame_counts
    derived = {
        "scale_variation": _exceeds_variation_ratio(areas),
        "aspect_ratio_change": _exceeds_variation_ratio(boxes[:, 2] / boxes[:, 3]),
        "fast_motion": (displacements > FAST_MOTION_RATIO * np.sqrt(areas[1:])).any(),
        "low_resolution": areas.min() < LOW_RESOLUTION_AREA,
        "target_absent": sequence.absent.any(),
    }
    all_frames = np.ones(len(sequence), bool)
    return {
        **{name: all_frames for name, applies in derived.items() if applies},
        **{name: mask for name, mask in sequence.tags.items() if mask.any()},
    }


def _exceeds_variation_ratio(values: Floats) -> bool:
    return bool(np.abs(np.log(values / values[0])).max() > np.log(VARIATION_RATIO))
