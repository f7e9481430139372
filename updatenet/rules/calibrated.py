"""A moving average, blended with an initial template that is calibrated to the start box."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from updatenet.rules.averaging import AveragingRule
from updatenet.rules.registry import register_rule
from updatenet.support.settings import declare_range
from updatenet.trackers import TemplateSpec


@register_rule("calibrated")
class Calibrated(AveragingRule):
    """For trackers that regress boxes. It learns the average's weight at the center and edge."""

    every = 8

    @dataclass(frozen=True)
    class Config:
        rate: float = declare_range(0.03)  # of the average, per frame
        calibration: int = declare_range(4, 0, 100)

    def __init__(self, spec: TemplateSpec | None = None, **config: Any) -> None:
        super().__init__(spec, **config)
        self.offsets = nn.Parameter(torch.zeros(2))

    def compute_average_weight(self, side: int) -> Tensor:
        """Return the average's (side, side) weight in each cell. Untrained, all are 0.4."""
        center, edge = (self.offsets - 0.4).sigmoid().unbind()
        radius = torch.linspace(-1, 1, side, device=center.device).abs()
        return center + (edge - center) * torch.maximum(radius[:, None], radius)
