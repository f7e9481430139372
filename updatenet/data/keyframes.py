"""Annotations that have boxes only on keyframes."""

import numpy as np

from updatenet.data.boxes import Mask

_MIN_KEYFRAME_COUNT = 3
_MIN_GAP_FRACTION = 0.75


def infer_unlabeled_frames(has_row: Mask) -> Mask | None:
    """Return the frames without a row if the rows are keyframes, otherwise None.

    A target is not visible on isolated frames only, so such rows must be samples of its path.

    Args:
        has_row: (N,), whether the annotation has coordinates for the frame.
    """
    if has_row.all():
        return None
    gaps = np.diff(np.flatnonzero(has_row))
    is_sparse = len(gaps) + 1 >= _MIN_KEYFRAME_COUNT and (gaps > 1).mean() >= _MIN_GAP_FRACTION
    return ~has_row if is_sparse else None
