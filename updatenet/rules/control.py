"""The single-update control, which separates a rule's adaptation from its other effects."""

import sys
from typing import Any

from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.refinement import Refiner
from updatenet.rules.registry import hash_rule
from updatenet.rules.transforms import Transform


class Control(Rule):
    """Runs `rule` once, with the initial template as the current one, and keeps the result."""

    every = sys.maxsize

    def __init__(self, rule: Rule) -> None:
        super().__init__(rule.spec)
        self.rule, self.exportable = rule, rule.exportable

    @property
    def transforms(self) -> tuple[Transform, ...]:
        return self.rule.transforms

    def get_refiner(self) -> Refiner | None:
        return self.rule.get_refiner()

    def get_settings(self) -> dict[str, Any]:
        return {"rule": hash_rule(self.rule)}

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        unchanged = evidence._replace(current=evidence.initial)
        return {"template": self.rule(self.rule.start(evidence.initial), unchanged)["template"]}
