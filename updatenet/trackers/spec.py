"""The shapes of a tracker's features, and the packing of several feature levels into one tensor."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

EXEMPLAR_SIZE = 127
SEARCH_SIZE = 255

Shape = tuple[int, ...]
Features = Tensor | tuple[Tensor, ...]  # one feature level, or several


@dataclass(frozen=True)
class TemplateSpec:
    """What a rule may know about its tracker.

    Attributes:
        levels: the (C, h, w) of each feature level of the template.
        search_levels: the (C, H, W) of each feature level of a search region.
        exemplar_size: the side of the exemplar crop, in pixels.
        search_size: the side of the search crop, in pixels.
        scale_count: S, the number of search regions per frame.
        correlates: whether the response is the plain correlation with the template.
        has_loss: whether the tracker defines `loss`.
    """

    levels: tuple[Shape, ...]
    search_levels: tuple[Shape, ...] = ()
    exemplar_size: int = EXEMPLAR_SIZE
    search_size: int = SEARCH_SIZE
    scale_count: int = 1
    correlates: bool = False
    has_loss: bool = False

    @property
    def shape(self) -> Shape:
        """The (C, h, w) of the packed template, which rules and stores see."""
        return get_packed_shape(self.levels)

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def search_shape(self) -> Shape:
        """The (S, C, H, W) of one frame's packed search features."""
        return self.scale_count, *get_packed_shape(self.search_levels)


def list_levels(features: Features) -> tuple[Tensor, ...]:
    return (features,) if isinstance(features, Tensor) else tuple(features)


def get_packed_shape(levels: tuple[Shape, ...]) -> Shape:
    channels, heights, widths = zip(*levels, strict=True)
    return sum(channels), max(heights), max(widths)


def pack_levels(features: Features) -> Tensor:
    """Concatenate (N, C, h, w) levels by channel. Smaller levels are padded with zeros."""
    if isinstance(features, Tensor):
        return features
    _, height, width = get_packed_shape(tuple(level.shape[1:] for level in features))
    padded = [
        functional.pad(level, (0, width - level.shape[3], 0, height - level.shape[2]))
        for level in features
    ]
    return torch.cat(padded, 1)


def unpack_levels(packed: Tensor, levels: tuple[Shape, ...]) -> Features:
    """Invert `pack_levels` on the last three axes of `packed`."""
    if len(levels) == 1:
        return packed
    parts = packed.split([channels for channels, _, _ in levels], dim=-3)
    return tuple(
        part[..., :height, :width] for part, (_, height, width) in zip(parts, levels, strict=True)
    )
