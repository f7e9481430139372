"""A second view of the target: its horizontal flip, with the background blurred.

A localization error changes sign in the flipped view, so blending the two views cancels drift.
The blur keeps the background out of the template.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from updatenet.rules.transforms.base import Embed, Exemplar, ExemplarTransform

BLUR_RADIUS, EDGE_WIDTH = 15, 8  # in crop pixels


@dataclass(frozen=True)
class Flip(ExemplarTransform):
    weight: float  # of the flipped view in the blend

    def apply(self, template: Tensor, exemplar: Exemplar, embed: Embed) -> Tensor:
        return template.lerp(embed(flip_and_blur(exemplar))[:, 0], self.weight)


def flip_and_blur(exemplar: Exemplar) -> Tensor:
    """Return float crops of the shape of `exemplar.crops`."""
    side = exemplar.crops.shape[2]
    positions = torch.arange(side, dtype=torch.float32, device=exemplar.crops.device)
    neighbors = ((positions[:, None] - positions).abs() <= BLUR_RADIUS).float()
    box_filter = neighbors / neighbors.sum(1, keepdim=True)

    outside = (positions - (side - 1) / 2).abs() - exemplar.extent[:, :, None] * (side / 2)
    column_mask, row_mask = (1 - outside / EDGE_WIDTH).clamp(0, 1).unbind(1)
    mask = row_mask[:, None, None, :, None] * column_mask[:, None, None, None, :]

    planes = exemplar.crops.permute(0, 1, 4, 2, 3).float()
    blurred = box_filter @ planes @ box_filter.T
    return (blurred + mask * (planes - blurred)).flip(4).permute(0, 1, 3, 4, 2)
