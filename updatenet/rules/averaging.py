"""What the designed rules share: a moving average, blended with the initial template."""

from abc import abstractmethod

from torch import Tensor

from updatenet.rules.base import Evidence, Memory, Rule


class AveragingRule(Rule):
    """Its `Config` has `rate`, the average's per-frame rate."""

    objective = "tracking"
    exportable = True

    def start(self, initial: Tensor) -> Memory:
        return {"template": initial, "accumulated": initial}

    @abstractmethod
    def compute_average_weight(self, side: int) -> Tensor:
        """Return the average's weight in the blend: a scalar, or one per cell."""

    def blend(self, initial: Tensor, average: Tensor, current: Tensor) -> Tensor:
        return initial + self.compute_average_weight(average.shape[-1]) * (average - initial)

    def forward(self, memory: Memory, evidence: Evidence) -> Memory:
        average = memory["accumulated"].lerp(evidence.current, self.compound_rate(self.config.rate))
        template = self.blend(evidence.initial, average, evidence.current)
        return {"template": template, "accumulated": average}
