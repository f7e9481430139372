"""Comparing candidate rules by tracking, and selecting the one to publish."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine
from updatenet.evaluation.comparison import round_metric
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.presence import collect_presence, compute_calibration_error
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.scores import Scores
from updatenet.evaluation.statistics import Difference
from updatenet.evaluation.tables import format_difference
from updatenet.rules import Rule
from updatenet.rules.baselines import LINEAR, NO_UPDATE, create_baseline
from updatenet.training.selection import (
    CALIBRATION_ERROR,
    INITIAL,
    UNTRAINED,
    SequenceMetrics,
    describe_deciding_test,
    find_dominated_rules,
    score_out_of_fold,
    select_best_rule,
)

ROUND_SIZE = 16  # at most this many sequences are tracked between decisions


@dataclass(frozen=True)
class Validation:
    """Sequences to score rules on. `cache` is a directory of tracks."""

    engine: Engine
    sequences: list[VideoSequence]
    protocol: EvaluationProtocol
    cache: Path

    def score_rules(self, rules: Mapping[str, Rule]) -> dict[str, Scores]:
        """Return each rule's scores, with `CALIBRATION_ERROR` among their sums."""
        comparison = evaluate(
            self.engine, self.sequences, rules, self.protocol, self.cache, label="validate"
        )
        for name, scores in comparison.scores.items():
            has_presence_head = rules[name].get_refiner() is not None
            errors = [
                compute_calibration_error(*collect_presence([sequence], [runs]))
                if has_presence_head
                else np.nan
                for sequence, runs in zip(self.sequences, comparison.results[name], strict=True)
                if sequence.is_scorable
            ]
            scores.sums[CALIBRATION_ERROR] = np.array(errors)
        return comparison.scores


class Fold(NamedTuple):
    validation: Validation
    rules: dict[str, Rule]  # each stage's rule, fitted without the sequences of `validation`


@dataclass(frozen=True)
class SelectionResult:
    name: str
    rules: dict[str, Rule]
    metrics: dict[str, Any]
    candidates: list[dict[str, Any]]
    summary: str


def get_mean_iou(scores: Scores) -> float:
    return scores.compute_metrics()["mean_iou"]


def score_with_early_stopping(
    folds: list[Fold], untrained: Mapping[str, Rule], linear_names: list[str]
) -> tuple[dict[str, Scores], list[str]]:
    """Return each rule's `Scores`, and the names of the rules that were not dropped.

    A rule's scores cover the first sequences, which it was tracked on, in the same order.
    """
    names = [*untrained, *folds[0].rules]
    parts: dict[str, list[Scores]] = {name: [] for name in names}
    for validation, trained in _iter_rounds(folds):
        rules = {name: rule for name, rule in {**untrained, **trained}.items() if name in names}
        if parts[NO_UPDATE]:
            so_far = {name: Scores.concatenate(parts[name]) for name in rules}
            dominated = find_dominated_rules(linear_names, SequenceMetrics.from_scores(so_far))
            names = [name for name in names if name not in dominated]
            rules = {name: rule for name, rule in rules.items() if name in names}
        for name, scores in validation.score_rules(rules).items():
            parts[name].append(scores)
    return {name: Scores.concatenate(rounds) for name, rounds in parts.items()}, names


def choose_rule(
    folds: list[Fold], rates: list[float], untrained: Rule, initial: Rule | None = None
) -> SelectionResult:
    """Select among the baselines, `untrained` and each stage.

    Args:
        folds: the first is `val`, whose rules were fitted on all of `train` and are published.
            The others have a rule for every stage, or none.
        rates: of the linear rule.
        untrained: the learned rule before training.
        initial: the trained rule that stage 1 started from, if any.
    """
    linear_rates = {f"{LINEAR}:{rate}": rate for rate in sorted(rates)}
    fixed = {
        name: create_baseline(rate) for name, rate in {NO_UPDATE: None, **linear_rates}.items()
    }
    fixed[UNTRAINED], trained = untrained, folds[0].rules
    if initial is not None:  # it may have been trained on these sequences, so only `val` scores it
        trained = {INITIAL: initial, **trained}
        folds = [Fold(folds[0].validation, trained), *folds[1:]]
    all_scores, remaining = score_with_early_stopping(folds, fixed, list(linear_rates))
    baseline, scores = all_scores[NO_UPDATE], {name: all_scores[name] for name in remaining}
    # Each stage is a tier, so a later one must pass the paired tests, not only score higher.
    tiers = [[name for name in linear_rates if name in scores]]
    tiers += [[name] for name in (UNTRAINED, *trained) if name in scores]
    sequence_metrics = SequenceMetrics.from_scores(scores)
    selected = select_best_rule(tiers, sequence_metrics).partition(":")[0]
    best_rate = sequence_metrics.find_highest(tiers[0])

    out_of_fold = score_out_of_fold(tiers, scores)
    gain = _compare_common_sequences(out_of_fold, baseline)
    summary = (
        f"models/best.pt is {selected}. Cross-validated on {len(out_of_fold.names)} sequences, "
        f"this way of choosing gains {format_difference(gain)} points over no update."
    )
    metrics = dict(zip(("gain", "gain_low", "gain_high"), map(round_metric, gain), strict=True))
    return SelectionResult(
        selected,
        {NO_UPDATE: fixed[NO_UPDATE], LINEAR: fixed[best_rate], UNTRAINED: untrained, **trained},
        {**metrics, "rule": selected, "linear_rate": linear_rates[best_rate]},
        [
            _describe_candidate(name, value, baseline)
            | {"dropped": int(name not in remaining)}
            | describe_deciding_test(name, tiers, sequence_metrics)
            for name, value in all_scores.items()
        ],
        summary
        if selected in trained and selected != INITIAL
        else f"No trained rule is clearly better, so {summary}",
    )


def choose_last_stage(fold: Fold, rates: list[float], untrained: Rule) -> SelectionResult:
    """Select the last stage, as the paper does. The result has no gain and no candidates.

    Args:
        fold: `val`, with each stage's rule.
        rates: of the linear rule. If there are several, the one that tracks `val` best is selected.
        untrained: the learned rule before training.
    """
    rate, selected = rates[0], list(fold.rules)[-1]
    if len(set(rates)) > 1:
        scores = fold.validation.score_rules({str(rate): create_baseline(rate) for rate in rates})
        rate = max(sorted(rates), key=lambda rate: get_mean_iou(scores[str(rate)]))
    return SelectionResult(
        selected,
        {LINEAR: create_baseline(rate), UNTRAINED: untrained, **fold.rules},
        {"rule": selected, "linear_rate": rate},
        [],
        f"models/best.pt is {selected}, because choose.rule is last.",
    )


def _iter_rounds(folds: list[Fold]) -> Iterator[Fold]:
    """Split each fold by stride, since adjacent sequences often have the same category."""
    for validation, rules in folds:
        round_count = math.ceil(len(validation.sequences) / ROUND_SIZE)
        for index in range(round_count):
            sequences = validation.sequences[index::round_count]
            yield Fold(replace(validation, sequences=sequences), rules)


def _describe_candidate(name: str, scores: Scores, baseline: Scores) -> dict[str, Any]:
    """Return a row of plots/choice.csv. A rule's figures cover only its own sequences."""
    gain = _compare_common_sequences(scores, baseline)
    return {
        "name": name,
        "mean_iou": round_metric(get_mean_iou(scores)),
        **dict(zip(("gain", "low", "high"), map(round_metric, gain), strict=True)),
        "sequences": len(scores.names),
    }


def _compare_common_sequences(scores: Scores, baseline: Scores) -> Difference:
    return scores.compare_to(baseline.select(list(range(len(scores.names)))))["mean_iou"]
