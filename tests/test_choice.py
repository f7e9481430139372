"""Selecting the rule to publish."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.helpers import ROOT
from updatenet import UpdateNetError
from updatenet.engine import Engine, resolve_device_config
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.scores import Scores
from updatenet.pipeline.manifest import build_manifest, load_selected
from updatenet.pipeline.params import load_params
from updatenet.pipeline.training import assign_folds
from updatenet.report.selection import Selection
from updatenet.rules import NoUpdate, create_rule
from updatenet.rules.refinement.presence import PRIOR_LOGIT
from updatenet.support.files import write_json
from updatenet.training.choice import (
    Fold,
    Validation,
    choose_last_stage,
    choose_rule,
    get_mean_iou,
)
from updatenet.training.selection import (
    CALIBRATION_ERROR,
    SequenceMetrics,
    score_out_of_fold,
    select_best_rule,
)

TIERS = [["linear"], ["s1"]]
BASELINE = np.full(4, 0.5)
NOISY, CONSISTENT = np.array([0.9, 0.3, 0.4, 0.48]), np.array([0.52, 0.51, 0.52, 0.53])


def build_metrics(**overlaps):
    return SequenceMetrics.from_scores({name: build_scores(x) for name, x in overlaps.items()})


@pytest.mark.parametrize(
    ("linear", "learned", "expected"),
    [
        (BASELINE, NOISY, "none"),
        (NOISY, BASELINE, "none"),
        (BASELINE, CONSISTENT, "s1"),
        (CONSISTENT, CONSISTENT + np.array([0.02, -0.01, 0.01, -0.01]), "linear"),
        (CONSISTENT, CONSISTENT + 0.01, "s1"),
    ],
)
def test_an_insignificant_gain_selects_the_simpler_rule(linear, learned, expected):
    metrics = build_metrics(none=BASELINE, linear=linear, s1=learned)
    assert select_best_rule(TIERS, metrics) == expected


@pytest.mark.parametrize(
    ("sequence_count", "standard_errors", "expected"),
    [(200, 1.45, "none"), (200, 1.55, "s1"), (4, 1.9, "none"), (4, 2.1, "s1")],
)
def test_the_threshold_follows_students_t(sequence_count, standard_errors, expected):
    noise = np.resize([0.1, -0.1], sequence_count)
    gains = noise + standard_errors * noise.std(ddof=1) / sequence_count**0.5
    assert select_best_rule([["s1"]], build_metrics(none=0 * gains, s1=gains)) == expected


def build_scores(overlaps):
    count = len(overlaps)
    sums = {key: np.ones(count) for key in ("has_iou", "sequences", "frames", "ao", "sr50", "sr75")}
    sums |= {key: np.ones((count, 51)) for key in ("success", "precision", "normalized_precision")}
    sums |= {"mean_iou": overlaps, CALIBRATION_ERROR: np.full(count, np.nan)}
    return Scores(BENCHMARKS["plain"], list(map(str, range(count))), sums)


def test_selection_bias_is_not_reported_as_a_gain():
    rng, in_sample, reported = np.random.default_rng(0), [], []
    for _ in range(60):
        useless = {str(index): build_scores(rng.normal(0.5, 0.05, 20)) for index in range(8)}
        scores = {"none": build_scores(np.full(20, 0.5)), **useless}
        in_sample.append(max(map(get_mean_iou, useless.values())) - 0.5)
        reported.append(get_mean_iou(score_out_of_fold([list(useless)], scores)) - 0.5)
    assert np.mean(in_sample) > 0.012 and abs(np.mean(reported)) < 0.004


@dataclass(frozen=True)
class TableValidation:
    """Looks scores up by rule name and sequence index, and logs what would be tracked."""

    sequences: list
    overlaps: dict
    tracked: list = field(default_factory=list)
    calibration_errors: dict = field(default_factory=dict)

    def score_rules(self, rules):
        self.tracked.extend(name for name in rules for _ in self.sequences)
        scores = {name: build_scores(self.overlaps[name][self.sequences]) for name in rules}
        for name in scores.keys() & self.calibration_errors.keys():
            scores[name].sums[CALIBRATION_ERROR] = self.calibration_errors[name][self.sequences]
        return scores


def test_dominated_rules_are_dropped_and_marked_but_the_baselines_finish():
    rng = np.random.default_rng(0)
    gains = {"none": 0, "linear:0.01": 0.02, "linear:0.5": -0.2}
    gains |= {"untrained": -0.1, "s1": 0.2, "s2": 0.2}
    difficulty, tracked = rng.uniform(0.3, 0.7, 40), []
    overlaps = {name: difficulty + rng.normal(gain, 0.02, 40) for name, gain in gains.items()}
    stages = {"s1": NoUpdate(), "s2": NoUpdate()}
    folds = [
        Fold(TableValidation(list(indices), overlaps, tracked), stages)
        for indices in (range(4), range(4, 8), range(8, 40))
    ]
    result = choose_rule(folds, [0.5, 0.01], NoUpdate())

    expected_counts = dict.fromkeys(gains, 40) | {"linear:0.5": 8, "untrained": 8}
    assert {name: tracked.count(name) for name in gains} == expected_counts
    for row in result.candidates:
        name, count = row["name"], expected_counts[row["name"]]
        assert (row["sequences"], row["dropped"]) == (count, count < 40)
        paired_gain = (overlaps[name] - overlaps["none"])[:count].mean()
        assert row["gain"] == pytest.approx(paired_gain, abs=1e-4)
    assert result.name in stages and result.metrics["linear_rate"] == 0.01


@pytest.mark.parametrize(("later_gain", "expected"), [(0.001, "s1"), (0.05, "s2")])
def test_a_later_stage_must_beat_an_earlier_one_and_may_be_scored_on_val_alone(
    later_gain, expected
):
    noise = np.resize([0.02, -0.02], 30)
    gains = {"none": 0, "linear:0.01": 0, "untrained": 0.02, "s1": 0.04}
    overlaps = {name: np.full(30, 0.5 + gain) for name, gain in gains.items()}
    overlaps["s2"] = overlaps["s1"] + later_gain + noise
    folds = [
        Fold(TableValidation(list(range(10)), overlaps), {"s1": NoUpdate(), "s2": NoUpdate()}),
        Fold(TableValidation(list(range(10, 30)), overlaps), {}),
    ]
    result = choose_rule(folds, [0.01], NoUpdate())
    rows = {row["name"]: row for row in result.candidates}
    assert result.name == expected and "on 10 sequences" in result.summary
    # With a deviation of 0.0211, a gain of 0.001 is one standard error at 444 sequences.
    assert rows["s2"]["reference"] == "s1" and rows["s1"]["more_sequences"] == 0
    assert rows["s2"]["more_sequences"] == pytest.approx(434 if expected == "s1" else 0, rel=0.01)
    assert (rows["none"]["sequences"], rows[expected]["sequences"]) == (30, 10)


@pytest.mark.parametrize(
    ("earlier", "gain", "noise_scale", "calibration_gain", "is_replaced"),
    [
        ("s1", -0.003, 0.02, 0.03, True),
        ("s1", -0.003, 0.02, 0.003, False),  # the calibration is within noise
        ("s1", -0.003, 0.06, 0.03, False),  # it may track a point worse
        ("s1", -0.012, 0.02, 0.03, False),
        ("untrained", -0.003, 0.02, 0.03, False),
    ],
)
def test_a_better_calibrated_stage_need_only_track_as_well_as_an_earlier_stage(
    earlier, gain, noise_scale, calibration_gain, is_replaced
):
    noise = np.resize([1, -1], 16)
    overlaps = dict.fromkeys(("none", "linear:0.01", "untrained", "s1"), np.full(16, 0.5))
    overlaps |= {earlier: np.full(16, 0.6), "s2": 0.6 + gain + noise_scale * noise}
    errors = {earlier: np.full(16, 0.1), "s2": 0.1 - calibration_gain + 0.02 * noise}
    validation = TableValidation(list(range(16)), overlaps, calibration_errors=errors)
    fold = Fold(validation, {"s1": NoUpdate(), "s2": NoUpdate()})
    result = choose_rule([fold], [0.01], NoUpdate())
    assert result.name == ("s2" if is_replaced else earlier)
    assert (result.candidates[-1]["more_sequences"] == 0) == is_replaced
    explanation = Selection(result.name, 0.01, result.candidates).explain()
    assert ("better calibrated than that of s1" in explanation) == is_replaced


def test_only_a_rule_with_a_presence_head_has_calibration_errors(engine, sequences, tmp_path):
    eager_engine = Engine(engine.tracker, resolve_device_config("cpu", "fp32", compiled=False))
    validation = Validation(
        eager_engine, sequences, EvaluationProtocol(starts=1, frames=5), tmp_path
    )
    rules = {"none": NoUpdate(), "s1": create_rule("learned-discriminant", engine.spec).eval()}
    errors = SequenceMetrics.from_scores(validation.score_rules(rules)).calibration_errors
    # The boxes are on the target, and an untrained head gives the prior.
    assert errors["s1"] == pytest.approx([1 / (1 + np.exp(PRIOR_LOGIT))] * 3, abs=1e-4)
    assert np.isnan(errors["none"]).all()


@pytest.mark.parametrize(("rates", "expected_count"), [([0.1], 0), ([0.2, 0.1], 8)])
def test_the_last_stage_is_selected_untracked_and_only_several_rates_are(rates, expected_count):
    validation = TableValidation(list(range(4)), {"0.1": CONSISTENT, "0.2": BASELINE})
    fold = Fold(validation, {"s1": NoUpdate(), "s2": NoUpdate()})
    assert choose_last_stage(fold, rates, NoUpdate()).metrics == {"rule": "s2", "linear_rate": 0.1}
    assert len(validation.tracked) == expected_count


def test_folds_keep_a_video_together_and_load_only_the_held_out_sequences(tmp_path, clips):
    manifest, params = build_manifest(clips, "train"), load_params(ROOT / "params.yaml")
    first, second, third = manifest["sequences"].values()
    second["frames"] = first["frames"]  # so loading the second sequence fails its validation
    assert sorted(assign_folds(manifest, params)) == [[0, 1], [2]]
    write_json(path := tmp_path / "train.json", manifest)
    assert [item.frames.fingerprint for item in load_selected(path, clips, [2])] == [
        third["frames"]
    ]
    with pytest.raises(UpdateNetError, match="has changed"):
        load_selected(path, clips)


def test_each_fold_scores_the_rule_that_was_fitted_without_it(engine, sequences, tmp_path):
    harmful = create_rule("updatenet", engine.spec, hidden=16, skip="none")
    val, held_out = (
        Validation(engine, subset, EvaluationProtocol(starts=1, frames=30), tmp_path)
        for subset in (sequences[:1], sequences[1:])
    )
    folds = [Fold(val, {"s1": NoUpdate()}), Fold(held_out, {"s1": harmful})]
    result = choose_rule(folds, [0.01], harmful)
    gains = {row["name"]: row["gain"] for row in result.candidates}
    assert gains["untrained"] < gains["s1"] < -0.05
    assert result.name in ("none", "linear")
    assert result.summary.startswith("No trained rule") and "on 3 sequences" in result.summary
