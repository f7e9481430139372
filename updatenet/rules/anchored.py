"""A blend of the initial template and a confidence-gated average, plus a learned residual.

The residual starts at zero and never enters the average, so its errors cannot accumulate.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from updatenet.rules.base import Evidence, Memory
from updatenet.rules.initialization import zero_parameters
from updatenet.rules.registry import register_rule
from updatenet.rules.updatenet import MAX_HIDDEN_CHANNELS, MixerRule
from updatenet.support.settings import declare_range
from updatenet.trackers import TemplateSpec

GATE_WIDTH = 0.1


@register_rule("anchored")
class Anchored(MixerRule):
    @dataclass(frozen=True)
    class Config:
        hidden: int = declare_range(96, 1, MAX_HIDDEN_CHANNELS)
        rate: float = declare_range(0.03)  # of the average, per update
        share: float = declare_range(0.5)  # the average's weight in the template
        gate: float = 0.5  # the confidence at which the rate is halved

    def __init__(self, spec: TemplateSpec, **config: Any) -> None:
        super().__init__(spec, **config)
        zero_parameters(self.mixer.outer)

    def start(self, initial: Tensor) -> Memory:
        return {"template": initial, "accumulated": initial}

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        config, initial, current = self.config, evidence.initial, evidence.current
        rate = config.rate * ((evidence.confidence - config.gate) / GATE_WIDTH).sigmoid()
        average = memory["accumulated"].lerp(current, rate[:, None, None, None])
        template = initial.lerp(average, config.share) + self.mixer(initial, average, current)
        return {"template": template, "accumulated": average}
