"""The default rules of the pipeline: a designed rule, with networks that start from it.

A refiner corrects the box and estimates the presence, and an update network corrects the blend of
the templates. Their last layers start at zero, so an untrained rule tracks as the designed one.
"""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from updatenet.rules.averaging import AveragingRule
from updatenet.rules.base import Rule
from updatenet.rules.calibrated import Calibrated
from updatenet.rules.discriminant import Discriminant
from updatenet.rules.initialization import zero_parameters
from updatenet.rules.refinement import Refiner, RefinerConfig
from updatenet.rules.registry import instantiate_rule, register_rule
from updatenet.rules.updatenet import Mixer
from updatenet.support.settings import list_fields
from updatenet.trackers import TemplateSpec

GATE_CHANNELS, RESIDUAL_CHANNELS = 16, 32
GATE_SCALE, RESIDUAL_SCALE = 0.25, 0.05  # so that one learning rate suits every layer


class UpdateNetwork(nn.Module):
    """Per-cell gates, predicted from similarities, and UpdateNet's residual."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate_hidden = nn.Linear(7, GATE_CHANNELS)
        self.gate_output = nn.Linear(GATE_CHANNELS, 2)
        self.mixer = Mixer(channels, RESIDUAL_CHANNELS)
        zero_parameters(self.gate_output, self.mixer.outer)

    def compute_gated_change(self, initial: Tensor, average: Tensor, current: Tensor) -> Tensor:
        mean = initial.mean((2, 3), keepdim=True)
        centered = torch.stack([initial, average, current], 4) - mean[..., None]
        first, second, third = (
            centered * (centered.square().sum(1, keepdim=True) + 1e-12).rsqrt()
        ).unbind(4)
        local = torch.stack([first * second, first * third, second * third], 4).sum(1)
        overall = local.mean((1, 2), keepdim=True).expand_as(local)
        rows, columns = (
            torch.linspace(-1, 1, side, device=local.device).abs() for side in local.shape[1:3]
        )
        radius = torch.maximum(rows[:, None], columns)[..., None].expand_as(local[..., :1])
        hidden = self.gate_hidden(2 * torch.cat([local, overall, radius], 3) - 1).relu()
        average_gate, current_gate = (GATE_SCALE * self.gate_output(hidden))[:, None].unbind(4)
        return average_gate * (average - initial) + current_gate * (current - average)

    def compute_residual(self, initial: Tensor, average: Tensor, current: Tensor) -> Tensor:
        scale = (initial.square().mean((1, 2, 3), keepdim=True) + 1e-12).sqrt()
        return self.mixer(initial / scale, average / scale, current / scale) * (
            RESIDUAL_SCALE * scale
        )


@dataclass(frozen=True)
class LearnedConfig(RefinerConfig):
    gates: bool = True
    residual: bool = True


class LearnedRule(AveragingRule):
    """Adds the networks to the designed rule that a subclass also inherits from."""

    objective = "joint"
    designed_class: type[Rule]

    def __init__(self, spec: TemplateSpec, **config: Any) -> None:
        super().__init__(spec, **config)
        self.refiner, self.network = Refiner(self.config), UpdateNetwork(spec.channels)

    def get_refiner(self) -> Refiner:
        return self.refiner

    def get_untrained_equivalent(self) -> Rule:
        assert self.spec is not None
        values = asdict(self.config)
        config = {key: values[key] for key in list_fields(self.designed_class.Config)}
        return instantiate_rule(self.designed_class, self.spec, every=self.every, **config).eval()

    def blend(self, initial: Tensor, average: Tensor, current: Tensor) -> Tensor:
        template = super().blend(initial, average, current)
        if self.config.gates:
            template = template + self.network.compute_gated_change(initial, average, current)
        if self.config.residual:
            template = template + self.network.compute_residual(initial, average, current)
        return template


@register_rule("learned-calibrated")
class LearnedCalibrated(LearnedRule, Calibrated):
    designed_class = Calibrated

    @dataclass(frozen=True)
    class Config(Calibrated.Config, LearnedConfig):
        pass


@register_rule("learned-discriminant")
class LearnedDiscriminant(LearnedRule, Discriminant):
    designed_class = Discriminant

    @dataclass(frozen=True)
    class Config(Discriminant.Config, LearnedConfig):
        pass
