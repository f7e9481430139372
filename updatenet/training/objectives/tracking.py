"""The tracker's own loss, when the updated template is matched against a stored search region."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from updatenet.rules import Rule
from updatenet.store.format import SEARCHED_BOX, ArraySelection
from updatenet.support.errors import UpdateNetError
from updatenet.support.settings import declare_range
from updatenet.trackers import SiameseTracker, TemplateSpec
from updatenet.training.dataset import Batch, Indices, Samples, StoreDataset
from updatenet.training.objectives.base import DEFAULT_SCHEDULES, Objective, Schedules
from updatenet.training.objectives.unrolling import find_valid_rows, select_updates, unroll_rule

# A rule with so few parameters learns constants, at rates that would destroy a network's weights.
MAX_CONSTANT_COUNT, CONSTANT_SCHEDULES = 16, ((0.1, 0.02),)


class TrackingLoss(Objective):
    """A sample is a stored search region whose target is present.

    The last of the rule's `unroll` updates is on the frame before it.
    """

    required_arrays = ("search",)
    capturable = True

    @dataclass(frozen=True)
    class Config:
        search_every: int = declare_range(8, 1, 10**9)
        constant_rates: Schedules | None = None
        weight_decay: float = declare_range(0.0, 0, float("inf"))
        unroll: int = declare_range(1, 1, 1000)

    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        return None if spec.has_loss else "a tracker that defines a loss"

    def get_schedules(self, rule: Rule, is_first_stage: bool) -> Schedules:
        is_small = sum(parameter.numel() for parameter in rule.parameters()) <= MAX_CONSTANT_COUNT
        return self.config.constant_rates or (CONSTANT_SCHEDULES if is_small else DEFAULT_SCHEDULES)

    def count_lead_frames(self, rule: Rule) -> int:
        """Return the number of frames from a sample's first update to its search region."""
        return 1 + (self.config.unroll - 1) * rule.every

    def select_arrays(self, rule: Rule, tracker: SiameseTracker) -> ArraySelection:
        outputs, every = super().select_arrays(rule, tracker).outputs, self.config.search_every
        lead = self.count_lead_frames(rule)
        return ArraySelection(outputs, every, -lead % every, state_lead=lead)

    def find_sample_rows(self, dataset: StoreDataset, rule: Rule) -> Indices:
        """Return the rows that have a search region, a true box and the updates before them."""
        lead = self.count_lead_frames(rule)
        rows = np.flatnonzero(dataset.get_mask("search") & (dataset.columns["truth_row"] >= 0))
        rows = rows[rows - lead > dataset.run_starts[rows]]
        return rows[find_valid_rows(dataset, rule)[rows - lead]]

    def select_inputs(self, dataset: StoreDataset, rule: Rule, rows: Indices) -> Samples:
        """Return the inputs of the updates, with "search", "previous_box" and "truth_box"."""
        first_updates, columns = rows - self.count_lead_frames(rule), dataset.columns
        has_refiner = SEARCHED_BOX in dataset.arrays  # which may report another box
        return select_updates(dataset, rule, first_updates, self.config.unroll) | {
            "search": dataset.select_rows("search", rows),
            "previous_box": dataset.select_rows(SEARCHED_BOX, rows)
            if has_refiner
            else columns["box"][rows - 1],
            "truth_box": columns["truth_box"][rows],
        }

    def select_samples(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator
    ) -> Samples:
        rows = self.find_sample_rows(dataset, rule)
        if len(rows) == 0:
            raise UpdateNetError(
                "no training run has two stored search regions and a visible target; "
                "use longer sequences, or lower extract.search_every or train.unroll"
            )
        # Scores weight every sequence equally, so sampling does too.
        sequences = dataset.columns["sequence"][rows]
        weights = 1 / np.bincount(sequences)[sequences]
        rows = np.sort(rng.choice(rows, len(rows), p=weights / weights.sum()))
        return self.select_inputs(dataset, rule, rows)

    def iter_batches(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator, batch_size: int
    ) -> Iterator[Batch]:
        return dataset.iter_batches(self.select_samples(dataset, rule, rng), rng, batch_size)

    def compute_loss(self, rule: Rule, tracker: SiameseTracker, batch: Batch) -> Tensor:
        *_, memory = unroll_rule(rule, batch)
        previous, truth = (tracker.to_target(batch[key]) for key in ("previous_box", "truth_box"))
        maps = tracker.match_template(memory["template"], batch["search"])
        return tracker.compute_training_loss(previous, truth, *maps)
