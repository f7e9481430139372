"""The paper's ablation with one learned weight for each of the three templates."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.registry import register_rule
from updatenet.support.settings import declare_range
from updatenet.trackers import TemplateSpec


@register_rule("fusion")
class Fusion(Rule):
    exportable = True
    mixed_precision = True

    @dataclass(frozen=True)
    class Config:
        rate: float = declare_range(0.0102)  # the current template's weight before training

    def __init__(self, spec: TemplateSpec | None = None, **config: Any) -> None:
        super().__init__(spec, **config)
        self.shares = nn.Parameter(torch.tensor([0.0, 1 - self.config.rate, self.config.rate]))

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        initial, previous, current = self.shares.unbind()
        blend = initial * evidence.initial + previous * memory["template"]
        return {"template": blend + current * evidence.current}
