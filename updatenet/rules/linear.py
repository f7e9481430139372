"""An exponential moving average of the current templates: the paper's equation 1."""

from dataclasses import dataclass

from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.registry import register_rule
from updatenet.support.settings import declare_range


@register_rule("linear")
class Linear(Rule):
    exportable = True

    @dataclass(frozen=True)
    class Config:
        rate: float = declare_range(0.0102)  # per update

    @property
    def updates(self) -> bool:  # type: ignore[override]
        return self.config.rate != 0

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        return {"template": memory["template"].lerp(evidence.current, self.config.rate)}
