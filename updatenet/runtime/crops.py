"""Cropping square windows from a frame with OpenCV."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

MAX_PADDED_SIDE = 1536


def crop_windows(
    frame: Any, windows: NDArray[Any], fill: NDArray[Any], size: int
) -> NDArray[np.uint8]:
    """Return (1, S, size, size, 3) crops.

    Args:
        frame: (H, W, 3) BGR: an array, or a view that converts only the regions that are sliced.
        windows: (1, S, 3), each window's first column, first row and side.
        fill: (1, 3), the color outside the frame.
        size: the side that each window is resized to.
    """
    crops, color = np.empty((*windows.shape[:2], size, size, 3), np.uint8), fill[0].tolist()
    # The largest scale first, so that a view converts one region for all of them.
    for window, crop in zip(windows[0].tolist()[::-1], crops[0, ::-1], strict=True):
        try:
            left, top, side = map(int, window)
        except (ValueError, OverflowError):  # a diverged run, which its caller reports
            left = top = side = 0
        _resize_window(frame, left, top, side, color, crop)
    return crops


def _resize_window(
    frame: Any, left: int, top: int, side: int, fill: list[float], output: NDArray[np.uint8]
) -> None:
    height, width = frame.shape[:2]
    right, bottom = min(left + side, width), min(top + side, height)
    if right <= max(left, 0) or bottom <= max(top, 0):
        output[:] = fill
        return
    patch = frame[max(top, 0) : bottom, max(left, 0) : right]
    if patch.shape[:2] == (side, side):
        cv2.resize(patch, output.shape[:2], output)
    elif side <= MAX_PADDED_SIDE:
        margins = (max(gap, 0) for gap in (-top, top + side - height, -left, left + side - width))
        padded = cv2.copyMakeBorder(patch, *margins, cv2.BORDER_CONSTANT, value=fill)  # type: ignore[call-overload]
        cv2.resize(padded, output.shape[:2], output)
    else:  # the same sampling to within one gray level, without the padded copy
        step = side / len(output)
        x, y = (min(origin, 0) + (step - 1) / 2 for origin in (left, top))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        to_patch = np.array([[step, 0, x], [0, step, y]])
        cv2.warpAffine(patch, to_patch, output.shape[:2], output, flags, cv2.BORDER_CONSTANT, fill)
