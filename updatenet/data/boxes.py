"""Box geometry. A box is x, y, w, h in pixels, on the last axis."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from updatenet.support.errors import UpdateNetError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

DECIMALS = 4
MAX_COORDINATE = 1_000_000
ON_TARGET_IOU = 0.1  # presence is the probability that the IoU with the true box exceeds this
MIN_START_BOX_SIDE = 0.01  # pixels
MAX_START_BOX_RATIO = 10  # times the longer side of the frame


def has_area(boxes: Floats) -> Mask:
    return np.isfinite(boxes[..., 0] + boxes[..., 1]) & (boxes[..., 2] > 0) & (boxes[..., 3] > 0)


def compute_centers(boxes: Floats) -> Floats:
    return boxes[..., :2] + boxes[..., 2:] / 2


def compute_iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union of continuous areas; 0 where it is undefined."""
    x1, y1, w1, h1 = first[..., 0], first[..., 1], first[..., 2], first[..., 3]
    x2, y2, w2, h2 = second[..., 0], second[..., 1], second[..., 2], second[..., 3]
    width = np.maximum(np.minimum(x1 + w1, x2 + w2) - np.maximum(x1, x2), 0)
    height = np.maximum(np.minimum(y1 + h1, y2 + h2) - np.maximum(y1, y2), 0)
    intersection = width * height
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(
            intersection > 0, np.minimum(intersection / (w1 * h1 + w2 * h2 - intersection), 1), 0.0
        )


def intersects_frame(box: Floats, size: tuple[int, int]) -> bool:
    return bool(compute_iou(box, np.array([0.0, 0.0, *size])) > 0)


def boxes_to_polygons(boxes: Floats) -> Floats:
    """Convert (N, 4) boxes to (N, 8) polygons."""
    x, y, w, h = boxes.T
    return np.stack([x, y, x + w, y, x + w, y + h, x, y + h], axis=1)


def polygons_to_boxes(polygons: Floats) -> Floats:
    """Convert (N, 8) rotated rectangles to (N, 4) axis-aligned boxes of equal center and area."""
    points = polygons.reshape(-1, 4, 2)
    hull = np.ptp(points, axis=1)
    area = np.linalg.norm(np.diff(points[:, :3], axis=1), axis=2).prod(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = np.sqrt(area / hull.prod(axis=1))[:, None] * hull + 1
    return np.concatenate([points.mean(axis=1) - size / 2, size], axis=1)


def enclose_rotated_boxes(boxes: Floats, degrees: Floats, pivot: float) -> Floats:
    """Return the axis-aligned bounds of (..., 4) `boxes` after a clockwise rotation.

    Args:
        boxes: x, y, w, h before the rotation.
        degrees: (...,), the angles.
        pivot: the fixed point, as a fraction of the size: 0 is the top left, 0.5 the center.
    """
    rotation = np.exp(1j * np.radians(degrees))
    width, height = boxes[..., 2], boxes[..., 3]
    shift = (0.5 - pivot) * (width + 1j * height) * (rotation - 1)
    cosine, sine = np.abs(rotation.real), np.abs(rotation.imag)
    size = np.stack([width * cosine + height * sine, width * sine + height * cosine], axis=-1)
    corner = boxes[..., :2] + np.stack([shift.real, shift.imag], -1) + (boxes[..., 2:] - size) / 2
    return np.concatenate([corner, size], axis=-1)


def format_box(box: Iterable[float]) -> str:
    return ",".join(f"{value:.{DECIMALS}f}".rstrip("0").rstrip(".") for value in box)


def validate_start_box(box: Floats, size: tuple[int, int], where: str) -> None:
    """Raise UpdateNetError unless a tracker can be initialized on `box`.

    Args:
        box: (4,), 0-based x, y, w, h.
        size: The frame's (width, height).
        where: The origin of the box, which starts the error message.
    """
    subject = f"{where}: the start box {','.join(f'{value:.8g}' for value in box)}"
    frame = f"the {size[0]}x{size[1]} frame"
    if not np.isfinite(box).all() or box[2:].min() < MIN_START_BOX_SIDE:
        raise UpdateNetError(f"{subject} is empty")
    if box[2:].max() > MAX_START_BOX_RATIO * max(size):
        raise UpdateNetError(
            f"{subject} is over {MAX_START_BOX_RATIO} times as large as {frame}; expected x,y,w,h "
            "in pixels"
        )
    if not intersects_frame(box, size):
        raise UpdateNetError(f"{subject} lies outside {frame}")
