"""The interface between a tracker and the engine.

A *target* is (B, 4): center x, center y, width and height, in the tracker's own convention.
A *window* is (..., 3): the first column, first row and side of a square of whole pixels.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from updatenet.trackers.spec import (
    EXEMPLAR_SIZE,
    SEARCH_SIZE,
    Features,
    TemplateSpec,
    list_levels,
    pack_levels,
    unpack_levels,
)

__all__ = ["EXEMPLAR_SIZE", "SiameseTracker", "compute_centered_iou", "context_side"]


def context_side(width: Tensor, height: Tensor) -> Tensor:
    """Return the side of the square that holds a box and SiamFC's margin of context."""
    total = width + height
    return (width.add(total, alpha=0.5) * height.add(total, alpha=0.5)).sqrt()


def compute_centered_iou(
    offset: tuple[Tensor, ...], size: tuple[Tensor, ...], other_size: tuple[Tensor, ...]
) -> Tensor:
    """Return the differentiable IoU of boxes whose centers are `offset` apart.

    Each argument is a pair of tensors, for x and for y; all six broadcast together.
    """
    width, height = (
        ((length + other) / 2 - distance.abs()).clamp(min=0).minimum(length.minimum(other))
        for distance, length, other in zip(offset, size, other_size, strict=True)
    )
    intersection = width * height
    return intersection / (size[0] * size[1] + other_size[0] * other_size[1] - intersection)


class SiameseTracker(nn.Module, ABC):
    """A subclass defines `embed`, `match` and `decode`, and overrides any other default."""

    exemplar_size = EXEMPLAR_SIZE  # the side of the exemplar crop, in pixels
    search_size = SEARCH_SIZE
    # (fraction, size): a start box below this fraction of the frame's area gets this search size.
    small_target_search: tuple[float, int] | None = None
    exportable = False  # whether the methods are pure tensor code, which can be compiled
    correlates = False  # whether the response is the plain correlation with the template
    precise_match = False  # whether `match` needs float32 when `embed` runs in half precision
    stem: str | None = None  # the name of an unpadded convolution whose input is the raw crops
    linear_rate = 0.0102  # of the linear rule that stage 1 tracks with
    center_shift = 0.0  # a target's center is x + w/2 + center_shift
    start_shift = 0.0  # added to the center of the start box only

    # Set by `load_tracker`.
    family = "custom"
    fingerprint = ""  # of the weights
    origin: tuple[Path, str]  # the arguments of `load_tracker`
    weight_files: tuple[Path, ...] = ()

    @abstractmethod
    def embed(self, crops: Tensor) -> Features:
        """Return (N, C, h, w) features, or a tuple with one such tensor per feature level.

        Args:
            crops: (N, 3, side, side), BGR, from 0 to 255; exemplars or search regions.
        """

    def prepare(self, template: Any) -> tuple[Tensor, ...]:
        """Return the kernels for `match`, (B, ...) each. They are kept until the next update.

        Args:
            template: as `embed` returns it. By default the kernels are its levels.
        """
        return list_levels(template)

    @abstractmethod
    def match(self, search: Any, *kernels: Tensor) -> tuple[Tensor, ...]:
        """Return the head's output maps, (B, ...) each.

        Args:
            search: (B, S, C, H, W) features, or a tuple with one such tensor per level.
            kernels: the result of `prepare`.
        """

    @abstractmethod
    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        """Return the new (B, 4) target, its (B,) score and the (B, S, m, m) response.

        Args:
            target: (B, 4), the target that the search regions were cropped around.
            bounds: (B, 2), each frame's width and height.
            maps: the result of `match`.
        """

    def loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return a (B,) differentiable measure of how far `decode` would land from `truth`.

        Optional. Calibration and the tracking objective need it.

        Args:
            target: (B, 4), as for `decode`.
            truth: (B, 4), the true target.
            maps: the result of `match`.
        """
        raise NotImplementedError

    def compute_training_loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return the loss that rules are trained with, if it differs from calibration's `loss`."""
        return self.loss(target, truth, *maps)

    def compute_confidence(self, score: Tensor, initial: Tensor) -> Tensor:
        """Rescale the (B,) `score` so that 1 is a perfect match of the (B, C, h, w) `initial`."""
        return score

    def compute_fill(self, means: Tensor) -> Tensor:
        """Return the (B, 3) color outside the frame, from the first frame's channel means."""
        return means.floor()

    def compute_exemplar_side(self, target: Tensor) -> Tensor:
        """Return the (B, 1) side of the exemplar window in frame pixels, before rounding."""
        return context_side(target[:, 2:3], target[:, 3:])

    def round_window(self, center: Tensor, side: Tensor) -> Tensor:
        """Return the (..., 3) windows for (..., 2) centers and (..., 1) sides."""
        side = side.round().clamp(min=1)
        return torch.cat([(center - (side - 1) / 2).round(), side], -1)

    def compute_exemplar_window(self, target: Tensor) -> Tensor:
        """Return the (B, 3) window of the exemplar crop."""
        return self.round_window(target[:, :2], self.compute_exemplar_side(target))

    def compute_current_window(self, previous: Tensor, target: Tensor) -> Tensor:
        """Return the (B, 3) window of the current template, after a move from `previous`."""
        return self.compute_exemplar_window(target)

    def compute_search_windows(self, target: Tensor, size: int) -> Tensor:
        """Return (B, S, 3): a window per scale, for search crops of `size` pixels."""
        side = self.compute_exemplar_side(target) * (size / self.exemplar_size)
        return self.round_window(target[:, :2], side)[:, None]

    def optimize_for_cpu(self) -> "SiameseTracker":
        """Return an equivalent tracker whose `embed` is faster when compiled in float32."""
        return self

    def shift_center(self, target: Tensor, shift: float) -> Tensor:
        return torch.cat([target[:, :2] + shift, target[:, 2:]], 1)

    def to_target(self, boxes: Tensor) -> Tensor:
        """Convert (B, 4) boxes x, y, w, h to targets."""
        return torch.cat([boxes[:, :2] + boxes[:, 2:] / 2 + self.center_shift, boxes[:, 2:]], 1)

    def to_boxes(self, target: Tensor) -> Tensor:
        """Convert (B, 4) targets to boxes x, y, w, h."""
        return torch.cat([target[:, :2] - target[:, 2:] / 2 - self.center_shift, target[:, 2:]], 1)

    @cached_property
    def spec(self) -> TemplateSpec:
        """The declared crop sizes, with the shapes that `embed` gives for them."""
        device = next(iter(self.state_dict().values()), torch.empty(0)).device
        with torch.no_grad():
            template, search = (
                tuple(
                    tuple(level.shape[1:])
                    for level in list_levels(self.embed(torch.zeros(1, 3, size, size).to(device)))
                )
                for size in (self.exemplar_size, self.search_size)
            )
            windows = self.compute_search_windows(torch.ones(1, 4).to(device), self.search_size)
        return TemplateSpec(
            template,
            search,
            self.exemplar_size,
            self.search_size,
            windows.shape[1],
            self.correlates,
            type(self).loss is not SiameseTracker.loss,
        )

    def embed_packed(self, crops: Tensor) -> Tensor:
        return pack_levels(self.embed(crops))

    def prepare_packed(self, template: Tensor) -> tuple[Tensor, ...]:
        return self.prepare(unpack_levels(template, self.spec.levels))

    def match_packed(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        return self.match(unpack_levels(search, self.spec.search_levels), *kernels)

    def match_template(self, template: Tensor, search: Tensor) -> tuple[Tensor, ...]:
        """Return the maps of a packed (B, C, h, w) template on packed (B, S, C, H, W) features."""
        return self.match_packed(search, *self.prepare_packed(template))
