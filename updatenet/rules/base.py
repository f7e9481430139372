"""The interface between an update rule and the engine."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from updatenet.rules.refinement import Refiner
from updatenet.rules.transforms import Calibration, Flip, Transform
from updatenet.support.errors import UpdateNetError
from updatenet.support.settings import build_config
from updatenet.trackers import TemplateSpec

# A rule's state: (B, ...) tensors. "template" is matched against the next frame. "accumulated",
# in a rule that keeps one, is its summary of earlier frames.
Memory = dict[str, Tensor]


class Evidence(NamedTuple):
    initial: Tensor  # (B, C, h, w): the template at the start box
    current: Tensor  # (B, C, h, w): the template at the box just predicted
    confidence: Tensor  # (B,): about 1 for a perfect match
    search: Tensor | None = None  # (B, S, C, H, W) features; always given when tracking
    response: Tensor | None = None  # (B, S, m, m); likewise


class Rule(nn.Module, ABC):
    """A subclass defines `forward`, and overrides any other default.

    Args:
        spec: the tracker's shapes. Optional for a rule whose layers do not depend on them.
        every: overrides the class's update interval.
        config: values for the fields of `Config`.
    """

    @dataclass(frozen=True)
    class Config:
        """The rule's settings, which are the keys under `rule:` in params.yaml."""

    objective: Any = "template"  # a registered objective's name, or an `Objective`
    exportable = False  # whether `start` and `forward` are pure tensor code, which can be compiled
    mixed_precision = False  # whether training may pass it bfloat16, channels-last templates
    updates = True  # if false, the engine skips the current template and `forward`
    every = 1  # `forward` runs on the frame after a start, and then once in this many frames
    mirror = 0.0  # the weight of the flipped view in the templates that the rule receives
    calibration = 0  # the number of gradient steps that fit the initial template to the start box

    def __init__(
        self, spec: TemplateSpec | None = None, *, every: int | None = None, **config: Any
    ) -> None:
        super().__init__()
        self.spec = spec
        self.configure(every=every, **config)

    def configure(self, *, every: int | None = None, **config: Any) -> None:
        """Set `self.config`. The fields `every`, `mirror` and `calibration` set attributes."""
        owner = f"the rule {type(self).__name__}"
        self.config: Any = build_config(self.Config, config, owner)
        for name in ("every", "mirror", "calibration"):
            if hasattr(self.config, name):
                setattr(self, name, getattr(self.config, name))
        if every is not None:
            if isinstance(every, bool) or not isinstance(every, int) or every < 1:
                raise UpdateNetError(f"{owner}: every is {every!r}; expected an integer from 1")
            self.every = every

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """The transforms of the templates that the rule receives, in order."""
        flip = [Flip(self.mirror)] if self.mirror else []
        return (*flip, *([Calibration(self.calibration)] if self.calibration else []))

    def get_refiner(self) -> Refiner | None:
        """Return the submodule that corrects each box and estimates the presence, if any."""
        return None

    def get_untrained_equivalent(self) -> "Rule":
        """For an untrained rule, return the cheapest rule that gives the same boxes."""
        return self

    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        """Describe what this rule needs and the tracker of `spec` lacks."""
        requirements = (transform.get_unmet_requirement(spec) for transform in self.transforms)
        return next(filter(None, requirements), None)

    def get_settings(self) -> dict[str, Any]:
        """Return the values that a checkpoint records."""
        return asdict(self.config)

    def compound_rate(self, rate: float) -> float:
        """Convert the per-frame EMA `rate` to a per-update rate: `1 - (1 - rate) ** every`."""
        return 1 - (1 - rate) ** self.every

    def start(self, initial: Tensor) -> Memory:
        """Return the state after the first frame, from the (B, C, h, w) initial template."""
        return {"template": initial}

    @abstractmethod
    def forward(self, memory: Memory, evidence: Evidence, /) -> Memory:
        """Return the next state, with the keys and shapes of `start`. Modify neither argument."""


def validate_memory(rule: Rule, previous: Memory, updated: Memory) -> None:
    expected, actual = (
        {key: tuple(value.shape) for key, value in memory.items()} for memory in (previous, updated)
    )
    if actual != expected:
        raise UpdateNetError(
            f"the rule {type(rule).__name__}: `forward` returned the shapes {actual}; "
            f"expected those that `start` returns, {expected}"
        )


def validate_tracker(rule: Rule, spec: TemplateSpec) -> None:
    if requirement := rule.get_unmet_requirement(spec):
        raise UpdateNetError(
            f"the rule {type(rule).__name__} needs {requirement}; use the rule auto instead"
        )
