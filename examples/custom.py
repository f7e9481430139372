"""A custom tracker and a custom rule: `examples.custom:Pixels` and `examples.custom:WhenSure`."""

import torch
from torch import Tensor
from torch.nn import functional

from updatenet.rules import Evidence, Memory, Rule
from updatenet.trackers import SiameseTracker
from updatenet.trackers.base import EXEMPLAR_SIZE, context_side
from updatenet.trackers.layers import correlate

STRIDE = 4


class Pixels(SiameseTracker):
    """Correlates high-pass filtered pixels with the exemplar's center, at a fixed box size."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.filters = torch.nn.Parameter(weights["filters"])  # (C, 3, 1, 1)

    def embed(self, crops: Tensor) -> Tensor:
        cells = torch.conv2d(functional.avg_pool2d(crops, STRIDE), self.filters)
        edges = cells - functional.avg_pool2d(cells, 5, 1, 2, count_include_pad=False)
        return functional.normalize(edges[:, :, 8:-8, 8:-8], dim=1)

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        return (correlate(search, kernels[0][:, None])[:, :, 0] / kernels[0][0, 0].numel(),)

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        (response,) = maps
        side = response.shape[-1]
        score, peak_index = response.flatten(1).max(1)
        cells = torch.stack([peak_index % side, peak_index // side], 1) - side // 2
        scale = context_side(target[:, 2:3], target[:, 3:]) / EXEMPLAR_SIZE
        return (
            torch.cat([target[:, :2] + cells * STRIDE * scale, target[:, 2:]], 1),
            score,
            response,
        )


class WhenSure(Rule):
    """A moving average that skips frames with a confidence of 0.3 or less."""

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        rate = 0.05 * (evidence.confidence > 0.3)[:, None, None, None]
        return {"template": memory["template"] + rate * (evidence.current - memory["template"])}
