"""The learned rules' objective: the refiner's losses and the tracking loss, on pooled rollouts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.optim import AdamW

from updatenet.data.boxes import compute_iou
from updatenet.rules import Rule
from updatenet.store.format import SEARCHED_BOX, ArraySelection
from updatenet.support.errors import UpdateNetError
from updatenet.support.settings import declare_range
from updatenet.trackers import SiameseTracker
from updatenet.training.dataset import Batch, Indices, StoreDataset
from updatenet.training.objectives.base import Schedules
from updatenet.training.objectives.refinement import compute_refinement_loss, select_patch_pairs
from updatenet.training.objectives.tracking import TrackingLoss
from updatenet.training.optimizers import Muon, ParameterGroup

PAIRS_PER_PATCH = 3  # in an epoch, for each patch of one stage
TRACKING_FRACTION = 0.5  # of one stage's search regions, in an epoch
MIN_MUON_OUTPUTS = 16  # a narrower layer has no use for an orthogonal update
MUON_RATE_FACTOR, MUON_WEIGHT_DECAY = 3.0, 0.1
UPDATE_WEIGHT_DECAY = 1.0  # long training overfits the update network


class JointLoss(TrackingLoss):
    """An epoch has batches of patch pairs, and then batches of search regions.

    The two kinds train separate parameters. The first has half of the batch size, since each of its
    samples is two pairs, and the second a quarter, since an epoch has few of its samples.
    """

    capturable = True
    pools_stages = True
    cross_validates = False
    compare_epochs = ()

    @dataclass(frozen=True)
    class Config:
        rollout_frames: int = declare_range(36_000, 1, 10**8)
        search_every: int = declare_range(8, 1, 10**9)
        first_rates: Schedules = ((4e-3, 3e-4),)
        later_rates: Schedules = ((3e-3, 2e-4),)
        weight_decay: float = declare_range(0.0, 0, float("inf"))
        unroll: int = declare_range(1, 1, 1000)

    def get_schedules(self, rule: Rule, is_first_stage: bool) -> Schedules:
        return self.config.first_rates if is_first_stage else self.config.later_rates

    def list_parameter_groups(self, rule: Rule) -> list[ParameterGroup]:
        refiner = rule.get_refiner()
        assert refiner is not None
        hidden = [
            parameter
            for parameter in refiner.matcher.parameters()
            if parameter.ndim > 1 and len(parameter) >= MIN_MUON_OUTPUTS
        ]
        refiners = set(refiner.parameters())
        update = [item for item in rule.parameters() if item.ndim > 1 and item not in refiners]
        return [
            ParameterGroup(hidden, Muon, MUON_RATE_FACTOR, MUON_WEIGHT_DECAY),
            ParameterGroup(update, AdamW, 1.0, UPDATE_WEIGHT_DECAY),
        ]

    def count_lead_frames(self, rule: Rule) -> int:
        """A template is scored when it is oldest. On the next frame, a copy of `current` wins."""
        return self.config.unroll * rule.every

    def find_sample_rows(self, dataset: StoreDataset, rule: Rule) -> Indices:
        """Rollouts do not restart, so leave out the search regions that miss the target."""
        rows = super().find_sample_rows(dataset, rule)
        searched = dataset.arrays[SEARCHED_BOX][:][dataset.select_rows(SEARCHED_BOX, rows).indices]
        return rows[compute_iou(searched, dataset.columns["truth_box"][rows]) > 0]

    def select_arrays(self, rule: Rule, tracker: SiameseTracker) -> ArraySelection:
        if rule.get_refiner() is None:
            raise UpdateNetError(
                f"the objective joint needs a rule with a refiner, and {type(rule).__name__} has "
                "none; leave train.objective empty"
            )
        selection = super().select_arrays(rule, tracker)
        return selection._replace(rollout_frames=self.config.rollout_frames)

    def iter_batches(
        self, dataset: StoreDataset, rule: Rule, rng: np.random.Generator, batch_size: int
    ) -> Iterator[Batch]:
        patch_count = (dataset.get_mask("patch") & dataset.included).sum() / dataset.stage_count
        pairs = select_patch_pairs(dataset, int(PAIRS_PER_PATCH * patch_count) + 1, rng)
        yield from dataset.iter_batches(pairs, rng, max(batch_size // 2, 1))
        if len(rows := self.find_sample_rows(dataset, rule)):
            count = int(TRACKING_FRACTION * len(rows) / dataset.stage_count) + 1
            samples = self.select_inputs(dataset, rule, np.sort(rng.choice(rows, count)))
            yield from dataset.iter_batches(samples, rng, max(batch_size // 4, 1))

    def compute_loss(self, rule: Rule, tracker: SiameseTracker, batch: Batch) -> Tensor:
        if "search" in batch:
            return super().compute_loss(rule, tracker, batch)
        refiner = rule.get_refiner()
        assert refiner is not None
        return compute_refinement_loss(refiner, batch)
