"""The paired tests that select a rule from its scores on each sequence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from updatenet.data.boxes import Floats
from updatenet.evaluation.comparison import round_metric
from updatenet.evaluation.scores import Scores
from updatenet.evaluation.statistics import estimate_sample_size, is_significantly_greater
from updatenet.rules.baselines import NO_UPDATE

UNTRAINED, INITIAL = "untrained", "initial"  # the second is the rule that was fine-tuned
CALIBRATION_ERROR = "calibration_error"  # a key of `Scores.sums`; NaN without a presence head
# One-sided confidence levels of paired t tests. For many sequences the first two are 1.5 and 1.0
# standard errors: the best of several useless rules often exceeds no update by one.
CONFIDENCE_OVER_NONE, CONFIDENCE_OVER_SIMPLER, CONFIDENCE_TO_DROP = 0.933, 0.841, 0.99
# A stage whose presence is better calibrated than an earlier one's, at this confidence, need only
# track within this mean IoU of it. Nearly equal rules differ by as much.
CONFIDENCE_IN_CALIBRATION, CALIBRATION_MARGIN = 0.933, 0.01
MIN_SEQUENCES_TO_DROP = 6

Tiers = list[list[str]]  # groups of names, simplest first, without the baseline `NO_UPDATE`


class _PairedTest(NamedTuple):
    """Requires that a candidate's mean IoU plus `margin` exceed that of `reference`."""

    reference: str
    confidence: float
    margin: float = 0.0


@dataclass(frozen=True)
class SequenceMetrics:
    """By rule name, an (N,) value for each sequence; NaN where the rule did not track it.

    Args:
        overlaps: the mean IoU.
        calibration_errors: of the presence.
    """

    overlaps: Mapping[str, Floats]
    calibration_errors: Mapping[str, Floats]

    @classmethod
    def from_scores(cls, scores: Mapping[str, Scores]) -> Self:
        """Each of `scores` covers the first sequences of those of `NO_UPDATE`."""

        def pad_values(values: Floats) -> Floats:
            return np.append(values, [np.nan] * (len(scores[NO_UPDATE].names) - len(values)))

        return cls(
            {
                name: pad_values(value.compute_per_sequence()["mean_iou"])
                for name, value in scores.items()
            },
            {name: pad_values(value.sums[CALIBRATION_ERROR]) for name, value in scores.items()},
        )

    def exclude_sequence(self, index: int) -> "SequenceMetrics":
        overlaps, errors = (
            {name: np.delete(values, index) for name, values in metric.items()}
            for metric in (self.overlaps, self.calibration_errors)
        )
        return SequenceMetrics(overlaps, errors)

    def compute_gains(self, name: str, reference: str) -> Floats:
        return self.overlaps[name] - self.overlaps[reference]

    def find_highest(self, names: list[str]) -> str:
        return max(names, key=lambda name: np.nansum(self.overlaps[name]))

    def is_better_calibrated(self, name: str, reference: str) -> bool:
        reductions = self.calibration_errors[reference] - self.calibration_errors[name]
        return is_significantly_greater(reductions, CONFIDENCE_IN_CALIBRATION)


def select_best_rule(tiers: Tiers, metrics: SequenceMetrics) -> str:
    """Return the best rule of the last tier that passes its tests, or else `NO_UPDATE`."""
    selected = NO_UPDATE
    for tier in filter(None, tiers):
        name = metrics.find_highest(tier)
        if all(
            is_significantly_greater(metrics.compute_gains(name, reference) + margin, confidence)
            for reference, confidence, margin in _list_tests(name, selected, metrics)
        ):
            selected = name
    return selected


def score_out_of_fold(tiers: Tiers, scores: Mapping[str, Scores]) -> Scores:
    """Return each sequence's scores under the rule that all the other sequences select.

    Only the sequences that every rule was tracked on are scored.
    """
    metrics, rows = SequenceMetrics.from_scores(scores), []
    for index in range(min(len(value.names) for value in scores.values())):
        selected = select_best_rule(tiers, metrics.exclude_sequence(index))
        rows.append(scores[selected].select([index]))
    return Scores.concatenate(rows)


def find_dominated_rules(linear_names: list[str], metrics: SequenceMetrics) -> list[str]:
    """Return the rules that are significantly worse than the best, and are tracked no further.

    `NO_UPDATE` is never returned. The best of `linear_names` becomes the linear baseline, so a
    rate must in addition be worse than the best rate at `CONFIDENCE_OVER_SIMPLER`.
    """
    if np.isfinite(metrics.overlaps[NO_UPDATE]).sum() < MIN_SEQUENCES_TO_DROP:
        return []

    def is_worse_than(reference: str, name: str, confidence: float = CONFIDENCE_TO_DROP) -> bool:
        return is_significantly_greater(metrics.compute_gains(reference, name), confidence)

    names = list(metrics.overlaps)
    rates = [name for name in linear_names if name in names]
    best, best_rate = metrics.find_highest(names), metrics.find_highest(rates)
    return [
        name
        for name in names
        if name != NO_UPDATE
        and (
            is_worse_than(best_rate, name)
            or (
                is_worse_than(best, name)
                and (name not in rates or is_worse_than(best_rate, name, CONFIDENCE_OVER_SIMPLER))
            )
        )
    ]


def describe_deciding_test(name: str, tiers: Tiers, metrics: SequenceMetrics) -> dict[str, Any]:
    """Return the columns of plots/choice.csv for the test that `name` is furthest from passing.

    `more_sequences` is 0 if it passes both tests, and infinite if no number would suffice.
    """
    rows = []
    for index in (index for index, tier in enumerate(tiers) if name in tier):
        selected = select_best_rule(tiers[:index], metrics)
        for reference, confidence, margin in _list_tests(name, selected, metrics):
            gains = metrics.compute_gains(name, reference)
            if len(gains := gains[np.isfinite(gains)]) > 1:
                size = estimate_sample_size(gains.mean() + margin, gains.std(ddof=1), confidence)
                more_sequences = max(size - len(gains), 0)
                rows.append((reference, round_metric(gains.mean()), margin, more_sequences))
    row = max(rows, key=lambda row: row[-1], default=(None,) * 4)
    return dict(zip(("reference", "reference_gain", "margin", "more_sequences"), row, strict=True))


def _list_tests(name: str, earlier_selection: str, metrics: SequenceMetrics) -> list[_PairedTest]:
    # Any training calibrates an untrained head, so that says nothing about the data's sufficiency.
    has_margin = earlier_selection != UNTRAINED and metrics.is_better_calibrated(
        name, earlier_selection
    )
    return [
        _PairedTest(earlier_selection, CONFIDENCE_OVER_SIMPLER, has_margin * CALIBRATION_MARGIN),
        _PairedTest(NO_UPDATE, CONFIDENCE_OVER_NONE),
    ]
