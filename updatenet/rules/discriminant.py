"""A template that discriminates the target from its background.

A correlation rewards whatever the template has in common with the background. Linear discriminant
analysis removes that: subtract the background's mean, and divide by its covariance.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from updatenet.rules.averaging import AveragingRule
from updatenet.rules.base import Evidence, Memory
from updatenet.rules.registry import register_rule
from updatenet.rules.whitening import MIN_RIDGE, whiten_channels
from updatenet.support.settings import declare_range
from updatenet.trackers import TemplateSpec

BACKGROUND_RATE = 0.185  # per update


class Constants(NamedTuple):
    average_weight: Tensor  # of the moving average, against the initial template
    mean_weight: Tensor  # of the background's mean, which is subtracted
    ridge: Tensor  # added to a covariance whose mean variance is 1
    correlation: Tensor  # assumed between adjacent cells; it decays exponentially with distance


@register_rule("discriminant")
class Discriminant(AveragingRule):
    """For trackers whose response is a plain correlation. It learns four constants."""

    every = 4  # as accurate as updating on every frame

    @dataclass(frozen=True)
    class Config:
        rate: float = declare_range(0.03)  # of the average, per frame
        mirror: float = declare_range(0.35)

    def __init__(self, spec: TemplateSpec | None = None, **config: Any) -> None:
        super().__init__(spec, **config)
        self.offsets = nn.Parameter(torch.zeros(4))

    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        return None if spec.correlates else "a response that is a plain correlation"

    def compute_constants(self) -> Constants:
        """Map the unconstrained parameters into range. Untrained: 0.5, 0.5, 0.05 and 0.27."""
        average_weight, mean_weight, ridge, correlation = self.offsets.unbind()
        return Constants(
            average_weight.sigmoid(),
            mean_weight.sigmoid(),
            (2 * ridge - 3).exp() + MIN_RIDGE,
            (correlation - 1).sigmoid(),
        )

    def compute_average_weight(self, side: int) -> Tensor:
        return self.compute_constants().average_weight

    def start(self, initial: Tensor) -> Memory:
        batch_size, channels = initial.shape[:2]
        return {
            **super().start(initial),
            "updates": initial.new_zeros(batch_size, 1, 1),
            "mean": initial.new_zeros(batch_size, channels, 1),
            "covariance": initial.new_zeros(batch_size, channels, channels),
        }

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        assert evidence.search is not None
        constants, initial = self.compute_constants(), evidence.initial
        background = _update_background(memory, evidence.search)
        blended = super().forward(memory, evidence)
        appearance, average = blended["template"], blended["accumulated"]
        distinct = appearance.flatten(2) - constants.mean_weight * background["mean"]
        whitened = whiten_channels(distinct, background["covariance"], constants.ridge)
        spatial = compute_spatial_precision(constants.correlation, average.shape[-1])
        template = spatial @ whitened.view(average.shape) @ spatial
        # Rescale so that <template, distinct> equals the squared norm of `initial`.
        product = (template.flatten(2) * distinct).sum((1, 2)) + 1e-12
        gain = initial.square().sum((1, 2, 3)) / product
        return {"template": template * gain.view(-1, 1, 1, 1), "accumulated": average, **background}


def _update_background(memory: Memory, search: Tensor) -> Memory:
    """Update the channels' running mean and covariance with the middle scale of `search`."""
    cells, updates = search[:, search.shape[1] // 2].flatten(2), memory["updates"] + 1
    rate = updates.reciprocal().clamp(min=BACKGROUND_RATE)
    mean = memory["mean"].lerp(cells.mean(2, keepdim=True), rate)
    centered = cells - mean
    covariance = memory["covariance"].lerp(centered @ centered.mT / cells.shape[2], rate)
    return {"updates": updates, "mean": mean, "covariance": covariance}


def compute_spatial_precision(correlation: Tensor, side: int) -> Tensor:
    """Return the inverse of the (side, side) matrix `correlation ** |i - j|`: it is tridiagonal."""
    index = torch.arange(side, device=correlation.device)
    distance = (index[:, None] - index).abs()
    interior = ((index > 0) & (index < side - 1)).float()
    diagonal = (distance == 0).float() * (1 + correlation.square() * interior)
    return (diagonal - (distance == 1).float() * correlation) / (1 - correlation.square())
