"""A recurrent update rule. To train it, set `rule.kind` to `recurrent_rule:Gru` in params.yaml."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from updatenet.rules import Evidence, Memory, Rule
from updatenet.trackers import TemplateSpec
from updatenet.training.objectives import TemplateDistance


class Gru(Rule):
    """A convolutional GRU summarizes the current templates, and corrects the initial one."""

    objective = TemplateDistance(unroll=4, first_rates=[(1e-3, 1e-4)], later_rates=[(1e-4, 1e-5)])
    exportable = True

    @dataclass(frozen=True)
    class Config:
        hidden: int = 16  # the number of channels in the recurrent state

    def __init__(self, spec: TemplateSpec, **config: Any) -> None:
        super().__init__(spec, **config)
        hidden_channels = self.config.hidden
        self.input = nn.Conv2d(spec.channels, 3 * hidden_channels, 1)
        self.recurrent = nn.Conv2d(hidden_channels, 3 * hidden_channels, 3, padding=1, bias=False)
        self.output = nn.Conv2d(hidden_channels, spec.channels, 1, bias=False)
        nn.init.zeros_(self.output.weight)  # untrained, the template stays the initial one

    def start(self, initial: Tensor) -> Memory:
        batch_size, _, height, width = initial.shape
        hidden = initial.new_zeros(batch_size, self.config.hidden, height, width)
        return {"template": initial, "hidden": hidden}

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        inputs = self.input(evidence.current - evidence.initial).chunk(3, dim=1)
        recurrent = self.recurrent(memory["hidden"]).chunk(3, dim=1)
        reset_gate = torch.sigmoid(inputs[0] + recurrent[0])
        update_gate = torch.sigmoid(inputs[1] + recurrent[1])
        candidate = torch.tanh(inputs[2] + reset_gate * recurrent[2])
        hidden = memory["hidden"] + update_gate * (candidate - memory["hidden"])
        return {"template": evidence.initial + self.output(hidden), "hidden": hidden}
