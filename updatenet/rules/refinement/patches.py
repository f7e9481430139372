"""Patches: the pixels around a box, resampled so that the box is a square of a fixed size.

A box here is (B, 4): center x, center y, width and height. An *offset* from one box to another is
the shift as a fraction of the first box's size, and the log ratios of the widths and heights.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class PatchFormat(NamedTuple):
    side: int  # in pixels
    context: float  # the patch's side over the box's

    def locate_boxes(self, offsets: Tensor) -> Tensor:
        """Return the boxes at (B, 4) `offsets` from the patch's own box, in its pixels."""
        box_side = self.side / self.context
        centers = offsets[:, :2] * box_side + self.side / 2
        return torch.cat([centers, offsets[:, 2:].exp() * box_side], 1)


NETWORK_PATCH = PatchFormat(48, 1.5)
STORED_PATCH = PatchFormat(88, 2.5)  # with a margin, so that training can move the box


def sample_patches(images: Tensor, boxes: Tensor, patch_format: PatchFormat) -> Tensor:
    """Return (B, 3, side, side) float patches of (B, H, H, 3) uint8 `images`.

    A pixel is the mean of four nearest samples, so only those are converted to floats. Outside
    the image, its edge repeats. A negative width or height mirrors the patch.
    """
    batch_size, image_side, side = len(images), images.shape[1], patch_format.side
    steps = (torch.arange(2 * side, device=boxes.device) + 0.5) / (2 * side) - 0.5
    positions = boxes[:, :2, None] + boxes[:, 2:, None] * (steps * patch_format.context)
    # The second clamp is for the NaN of a diverged run, which must not become an invalid index.
    indices = positions.clamp(0, image_side - 1).long().clamp(0, image_side - 1)
    indices = indices + torch.arange(batch_size, device=boxes.device)[:, None, None] * image_side
    # Each pass selects whole rows and transposes, which is faster than selecting columns.
    columns, rows = indices.unbind(1)
    transposed = _add_row_pairs(images, rows).view(batch_size, side, -1).mT.contiguous()
    patches = _add_row_pairs(transposed.view(batch_size, image_side, -1), columns) / 4
    return patches.view(batch_size, side, 3, side).permute(0, 2, 3, 1).contiguous()


def _add_row_pairs(images: Tensor, indices: Tensor) -> Tensor:
    """Return the float sum of each two consecutive `indices`' rows, which count across images."""
    pairs = indices.reshape(-1, 2).unbind(1)
    first, second = (images.flatten(0, 1).index_select(0, item).float() for item in pairs)
    return first + second


def apply_offsets(boxes: Tensor, offsets: Tensor) -> Tensor:
    centers, sizes = boxes[:, :2], boxes[:, 2:]
    return torch.cat([centers + offsets[:, :2] * sizes, sizes * offsets[:, 2:].exp()], 1)


def compute_offsets(sources: Tensor, destinations: Tensor) -> Tensor:
    """Return the offsets with which `apply_offsets` moves `sources` to `destinations`."""
    sizes = sources[:, 2:]
    shifts = (destinations[:, :2] - sources[:, :2]) / sizes
    return torch.cat([shifts, (destinations[:, 2:] / sizes).log()], 1)
