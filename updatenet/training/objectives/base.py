"""The interface between an objective and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from updatenet.rules import Rule
from updatenet.rules.inspection import find_rule_inputs
from updatenet.store.format import OUTPUT_DIMENSIONS, ArraySelection
from updatenet.support.errors import validate_choice
from updatenet.support.settings import build_config
from updatenet.trackers import SiameseTracker, TemplateSpec
from updatenet.training.dataset import Batch, StoreDataset
from updatenet.training.optimizers import ParameterGroup

Schedules = Sequence[tuple[float, float]]  # each one's first and last learning rate
DEFAULT_SCHEDULES = ((1e-4, 1e-5),)


class Objective(ABC):
    """A subclass defines `iter_batches` and `compute_loss`, and overrides any other default.

    Args:
        config: values for the fields of `Config`.
    """

    @dataclass(frozen=True)
    class Config:
        """The objective's settings. The keys under `train:` in params.yaml set those they name."""

        constant_rates: Schedules | None = None
        weight_decay: float = 0.0

    # Any of "search" and "response". The templates and the rule's state are always stored.
    required_arrays: tuple[str, ...] = ()
    pools_stages = False  # whether a stage also trains on the stores of the earlier stages
    cross_validates = True  # whether `choose` can afford to train every stage again for each fold
    compare_epochs: tuple[int, ...] = (1, 2)  # the default of `train.compare_epochs`
    # These two describe the class that sets them, and not its subclasses.
    capturable = False  # whether `compute_loss` makes no host read, as a CUDA graph requires
    mixed_precision = False  # whether `compute_loss` accepts bfloat16, channels-last templates

    def __init_subclass__(cls) -> None:
        for name in ("capturable", "mixed_precision"):
            setattr(cls, name, vars(cls).get(name, False))

    def __init__(self, **config: Any) -> None:
        self.configure(**config)

    def configure(self, **config: Any) -> None:
        self.config: Any = build_config(self.Config, config, f"the objective {type(self).__name__}")

    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        """Describe what this objective needs and the tracker of `spec` lacks."""
        return None

    def get_schedules(self, rule: Rule, is_first_stage: bool) -> Schedules:
        return getattr(self.config, "constant_rates", None) or DEFAULT_SCHEDULES

    def get_weight_decay(self) -> float:
        return getattr(self.config, "weight_decay", 0.0)

    def list_parameter_groups(self, rule: Rule) -> list[ParameterGroup]:
        """Return the parameters that `train.optimizer` and `train.weight_decay` do not apply to."""
        return []

    def select_arrays(self, rule: Rule, tracker: SiameseTracker) -> ArraySelection:
        """Return what extraction must store to train `rule`, and on which steps."""
        for name in self.required_arrays:
            validate_choice(f"array in {type(self).__name__}.required_arrays", name, _OUTPUTS)
        required = {*self.required_arrays, *find_rule_inputs(rule, tracker)[0]}
        outputs = tuple(name for name in _OUTPUTS if name in required)
        return ArraySelection(outputs, rule.every if outputs else 1)

    @abstractmethod
    def iter_batches(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator, batch_size: int
    ) -> Iterator[Batch]:
        """Return one epoch's batches, usually from `dataset.iter_batches`.

        Args:
            dataset: the stores. Sample only the rows where `dataset.included` is true.
            rule: the rule at the start of the stage.
            rng: the only source of randomness, so that a resumed epoch is identical.
            batch_size: B, the largest number of samples in a batch.
        """

    @abstractmethod
    def compute_loss(self, rule: Rule, tracker: SiameseTracker, batch: Batch) -> Tensor:
        """Return the (B,) loss of each sample. `batch` is shared, and must not be modified."""


_OUTPUTS = tuple(OUTPUT_DIMENSIONS)
