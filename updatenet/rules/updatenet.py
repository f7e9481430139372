"""UpdateNet: the paper's equation 2."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.registry import register_rule
from updatenet.support.settings import declare_range
from updatenet.trackers import TemplateSpec

MAX_HIDDEN_CHANNELS = 4096


class Mixer(nn.Module):
    """UpdateNet's two 1x1 convolutions, from three (B, C, h, w) templates to one."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.inner = nn.Linear(3 * channels, hidden_channels)
        self.outer = nn.Linear(hidden_channels, channels)

    def forward(self, *templates: Tensor) -> Tensor:
        # One product per template: concatenating them costs more than multiplying them.
        cells = [template.movedim(1, -1) for template in templates]
        hidden: Tensor = self.inner.bias
        for inputs, weight in zip(cells, self.inner.weight.chunk(3, 1), strict=True):
            hidden = torch.addmm(hidden, inputs.flatten(0, 2), weight.T)
        return self.outer(hidden.relu_()).view(cells[0].shape).movedim(-1, 1)


class MixerRule(Rule):
    """A rule with a `Mixer` of `config.hidden` channels."""

    exportable = True
    mixed_precision = True

    def __init__(self, spec: TemplateSpec, **config: Any) -> None:
        super().__init__(spec, **config)
        self.mixer = Mixer(spec.channels, self.config.hidden)

    def get_settings(self) -> dict[str, Any]:
        return {"channels": self.mixer.outer.out_features, **super().get_settings()}


@register_rule("updatenet")
class UpdateNet(MixerRule):
    @dataclass(frozen=True)
    class Config:
        hidden: int = declare_range(96, 1, MAX_HIDDEN_CHANNELS)
        skip: Literal["initial", "accumulated", "current", "none"] = "initial"

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        inputs = {
            "initial": evidence.initial,
            "accumulated": memory["template"],
            "current": evidence.current,
        }
        residual, skip = self.mixer(*inputs.values()), self.config.skip
        return {"template": residual if skip == "none" else inputs[skip] + residual}
