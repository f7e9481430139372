"""VOT's rasterized overlap. Exact polygon areas do not reproduce its official scores."""

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats

Pixels = NDArray[np.int32]
_MAX_COORDINATE = 1 << 24
_ROWS_PER_BLOCK = 1 << 15  # keeps the working arrays in the cache


def compute_pixel_overlap(first: Floats, second: Floats, size: tuple[int, int]) -> Floats:
    """Return the (N,) overlap of (N, 8) convex polygons in an image of `size`; 0 for a NaN."""
    points = np.stack([first, second]).reshape(2, -1, 4, 2)
    valid = np.isfinite(points.sum(axis=(0, 2, 3)))
    points = np.where(valid[:, None, None], points, 0).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    limit = np.array(size) - 1
    low = np.floor(points.min(axis=2)).clip(0, limit).max(axis=0)
    high = np.ceil(points.max(axis=2)).clip(0, limit).min(axis=0)
    candidates = np.flatnonzero(valid & (high > low).all(axis=1))

    corners = np.copysign(np.floor(np.abs(points) + 0.5), points).astype(np.int32)
    top = corners[..., 1].min(axis=(0, 2)).clip(0, limit[1])
    heights = corners[..., 1].max(axis=(0, 2)).clip(0, limit[1]) - top + 1
    overlap = np.zeros(len(valid))
    block_size = max(1, _ROWS_PER_BLOCK // int(heights[candidates].max(initial=1)))
    for start in range(0, len(candidates), block_size):
        indices = candidates[start : start + block_size]
        rows = (top[indices, None] + np.arange(heights[indices].max())).astype(np.int32)
        (left1, right1), (left2, right2) = (
            _compute_spans(region[indices], rows, limit) for region in corners
        )
        intersection = _count_pixels(np.maximum(left1, left2), np.minimum(right1, right2))
        union = _count_pixels(left1, right1) + _count_pixels(left2, right2) - intersection
        overlap[indices] = intersection / np.maximum(union, 1)
    return overlap


def _count_pixels(left: Pixels, right: Pixels) -> NDArray[np.int64]:
    return np.maximum(right - left + 1, 0).sum(axis=1)


def _compute_spans(
    corners: Pixels, rows: Pixels, limit: NDArray[np.int64]
) -> tuple[Pixels, Pixels]:
    """Return the first and last column that each polygon covers on each of its rows."""
    left, right = np.full_like(rows, _MAX_COORDINATE), np.full_like(rows, -_MAX_COORDINATE)
    for edge in range(4):
        (x1, y1), (x2, y2) = corners[:, edge].T[..., None], corners[:, edge - 1].T[..., None]
        rise, run = y2 - y1, x2 - x1
        if not rise.any():
            continue
        crossed = (rows >= np.minimum(y1, y2)) & (rows <= np.maximum(y1, y2)) & (rise != 0)
        column = x1
        if run.any():
            exact = x1 + (rows - y1) * run.astype(np.float64) / np.where(rise == 0, 1, rise)
            with np.errstate(invalid="ignore"):  # only on rows that the edge does not cross
                column = exact.astype(np.int32)
        np.minimum(left, column, out=left, where=crossed)
        np.maximum(right, column, out=right, where=crossed)
    right[(left == right) | (rows > limit[1])] = -1
    return np.maximum(left, 0), np.minimum(right, int(limit[0]))
