"""A tracker with three feature levels, like pysot's SiamRPN++ and SiamBAN, at a fixed box size.

Name it as `--tracker examples.three_level_tracker:ThreeLevels`. Its weights are the state dict of
`ThreeLevels()`, which is random until you train it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers import SiameseTracker
from updatenet.trackers.layers import correlate

STRIDE, WIDTHS = 8, (3, 8, 12, 16)
SHARPNESS, MOTION_COST = 60.0, 0.15  # of the logits: per unit of cosine, and per squared cell


class ThreeLevels(SiameseTracker):
    exemplar_size = 80  # the template's levels are 8x8x8, 12x6x6 and 16x4x4
    search_size = 160  # the response is 11x11
    exportable = True
    cells: Tensor

    def __init__(self, weights: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(WIDTHS[i], WIDTHS[i + 1], 3) for i in range(3))
        self.level_logits = nn.Parameter(torch.zeros(3))
        steps = torch.arange(-5.0, 6.0)
        cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1)
        self.register_buffer("cells", cells, persistent=False)  # (2, 121), from the center
        if weights is not None:
            self.load_state_dict(weights)

    def embed(self, crops: Tensor) -> tuple[Tensor, ...]:
        features, levels = functional.avg_pool2d(crops, STRIDE) / 64 - 2, []
        for stage in self.stages:
            features = stage(features).tanh()
            levels.append(functional.normalize(features - features.mean((2, 3), keepdim=True)))
        return tuple(levels)

    def match(self, search: tuple[Tensor, ...], *kernels: Tensor) -> tuple[Tensor, ...]:
        """Return the (B, 1, 11, 11) weighted mean of the levels' cosine similarities."""
        responses = [
            correlate(level, kernel[:, None])[:, :, 0] / kernel.shape[2:].numel()
            for level, kernel in zip(search, kernels, strict=True)
        ]
        return ((torch.stack(responses, -1) * self.level_logits.softmax(0)).sum(-1),)

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        shift = self.compute_logits(maps[0]).softmax(1) @ self.cells.T
        center = target[:, :2] + shift * self.compute_cell_side(target)
        moved = torch.cat([center.clamp(min=0).minimum(bounds), target[:, 2:]], 1)
        return moved, maps[0].flatten(1).amax(1), maps[0]

    def loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return the cross-entropy with a Gaussian label at the true center."""
        shift = (truth[:, :2] - target[:, :2]) / self.compute_cell_side(target)
        label = (-2 * (self.cells - shift[:, :, None]).square().sum(1)).softmax(1)
        return -(label * self.compute_logits(maps[0]).log_softmax(1)).sum(1)

    def compute_logits(self, response: Tensor) -> Tensor:
        return SHARPNESS * response.flatten(1) - MOTION_COST * self.cells.square().sum(0)

    def compute_cell_side(self, target: Tensor) -> Tensor:
        """Return the (B, 1) side of a response cell, in frame pixels."""
        return self.compute_exemplar_side(target) * (STRIDE / self.exemplar_size)
