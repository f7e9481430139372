"""The baseline: the initial template is never updated."""

from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.registry import register_rule


@register_rule("none")
class NoUpdate(Rule):
    exportable = True
    updates = False

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        return memory
