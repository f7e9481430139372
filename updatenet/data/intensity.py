"""Mapping frames of more than 8 bits, such as thermal counts or temperatures, to 8 bits."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

IntensityRange = tuple[float, float]  # the values that map to 0 and 255

_UINT16_MAX = 65535


def measure_intensity_range(images: Iterable[NDArray[Any]]) -> IntensityRange | None:
    """Return the range of `images`, or None if all are 8-bit or constant.

    A 3x3 median filter excludes dead and hot pixels. 16-bit images that span more than half of
    their type's range get the whole range, so that ordinary photographs keep their contrast.

    Args:
        images: Arrays of shape (H, W) or (H, W, 3).
    """
    low, high, is_uint16 = np.inf, -np.inf, True
    for image in images:
        if image.dtype == np.uint8:
            continue
        values: NDArray[Any] = image.astype(np.float32)
        is_finite = np.isfinite(values)
        if not is_finite.any():
            continue
        if not is_finite.all():
            values[~is_finite] = np.median(values[is_finite])
        filtered = cv2.medianBlur(values, 3)[1:-1, 1:-1]
        if filtered.size and filtered.min() < filtered.max():
            values = filtered
        if values.min() < values.max():  # a constant frame is a dropout or a closed shutter
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            is_uint16 &= image.dtype == np.uint16
    if low > high:
        return None
    return (0, _UINT16_MAX) if is_uint16 and high - low > _UINT16_MAX / 2 else (low, high)


def map_intensities(image: NDArray[Any], limits: IntensityRange | None) -> NDArray[np.uint8]:
    """Map `limits` linearly to 0 and 255, clipping other values. NaN becomes 0."""
    low, high = limits or (0, _UINT16_MAX)
    with np.errstate(over="ignore"):
        scaled = (image.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
