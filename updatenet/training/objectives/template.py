"""The paper's objective: the distance from the updated template to a later ground-truth one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from updatenet.rules import Rule
from updatenet.support.errors import UpdateNetError
from updatenet.support.settings import declare_range
from updatenet.trackers import SiameseTracker
from updatenet.training.dataset import Batch, Rows, Samples, StoreDataset
from updatenet.training.objectives.base import Objective, Schedules
from updatenet.training.objectives.unrolling import find_valid_rows, select_updates, unroll_rule


class TemplateDistance(Objective):
    """A sample is a row whose target, `target_offset` frames later in the same run, is present.

    With `unroll` above 1, its loss is the mean over the updates that have such a target.
    """

    capturable = True
    mixed_precision = True

    @dataclass(frozen=True)
    class Config:
        first_rates: Schedules = ((1e-5, 1e-6),)
        later_rates: Schedules = ((3e-6, 1e-6),)
        weight_decay: float = declare_range(5e-4, 0, float("inf"))
        loss: Literal["squared", "distance"] = "squared"
        target_offset: int = declare_range(1, 0, 10**9)
        initial: Literal["first", "random"] = "first"
        unroll: int = declare_range(1, 1, 1000)

    def get_schedules(self, rule: Rule, is_first_stage: bool) -> Schedules:
        return self.config.first_rates if is_first_stage else self.config.later_rates

    def select_samples(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator
    ) -> Samples:
        """Return the inputs of each update N, with "target.N" and, if unrolled, "weight.N"."""
        config, truth_rows = self.config, dataset.columns["truth_row"]

        def find_targets(rows: Any, step: int) -> Any:
            """Return the truth rows, or -1."""
            later, last = rows + step * rule.every + config.target_offset, dataset.run_ends[rows]
            return np.where(later <= last, truth_rows[np.minimum(later, last)], -1)

        valid = find_valid_rows(dataset, rule)
        for name in dataset.get_rule_inputs(rule)[0]:
            valid &= dataset.get_mask(name)
        rows = np.flatnonzero(valid)
        rows = rows[find_targets(rows, 0) >= 0]
        if len(rows) == 0:
            raise UpdateNetError(
                f"no training sample has a visible target {config.target_offset} frames later; "
                "use longer sequences or lower train.target_offset"
            )
        samples = select_updates(dataset, rule, rows, config.unroll)
        if config.initial == "random":
            first, latest = dataset.columns["initial"], np.maximum.accumulate(truth_rows)
            samples["initial"] = Rows("truth", rng.integers(first[rows], latest[rows] + 1))
        targets = np.stack([find_targets(rows, step) for step in range(config.unroll)])
        weights = (targets >= 0) / (targets >= 0).sum(axis=0)
        for step, target in enumerate(targets):
            samples[f"target.{step}"] = Rows("truth", np.where(target >= 0, target, targets[0]))
            if config.unroll > 1:
                samples[f"weight.{step}"] = weights[step]
        return samples

    def iter_batches(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator, batch_size: int
    ) -> Iterator[Batch]:
        return dataset.iter_batches(self.select_samples(dataset, rule, rng), rng, batch_size)

    def compute_loss(self, rule: Rule, tracker: SiameseTracker, batch: Batch) -> Tensor:
        losses, is_squared = [], self.config.loss == "squared"
        for step, memory in enumerate(unroll_rule(rule, batch)):
            loss = _Distance.apply(memory["template"], batch[f"target.{step}"], is_squared)
            losses.append(loss * batch[f"weight.{step}"] if self.config.unroll > 1 else loss)
        return sum(losses[1:], losses[0])


class _Distance(torch.autograd.Function):
    """The (B,) Euclidean distance, or its square, with one pass over the error for the gradient."""

    @staticmethod
    def forward(context: Any, template: Tensor, target: Tensor, is_squared: bool) -> Tensor:
        error = template - target
        cells = error if error.is_contiguous() else error.movedim(1, -1)
        with torch.autocast(error.device.type, enabled=False):  # which would copy it to float32
            distance = torch.linalg.vector_norm(cells.flatten(1), dim=1).float()
        context.error = error
        context.scale = 2.0 if is_squared else distance.clamp(min=1e-12).reciprocal()
        return distance.square() if is_squared else distance

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        error = vars(context).pop("error")  # scaled in place, so a second backward pass must fail
        return error.mul_((gradient * context.scale).to(error.dtype).view(-1, 1, 1, 1)), None, None
