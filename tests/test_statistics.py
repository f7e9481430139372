"""Confidence intervals and significance tests."""

import numpy as np
import pytest

from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.statistics import (
    compute_jackknife_totals,
    compute_t_quantile,
    estimate_difference,
    is_significantly_greater,
)

MIN_COVERAGE = 0.92
SEQUENCE_COUNTS = (3, 6, 20)
TRUTH_BOX = np.array([10.0, 10, 40, 40])


def estimate_mean(gains):
    gains = np.asarray(gains, float)
    replicates = compute_jackknife_totals(gains) / len(gains)
    return estimate_difference(gains.mean(), replicates, np.ones(len(gains)))


@pytest.mark.parametrize(
    ("probability", "degrees_of_freedom", "expected"),
    [(0.975, 1, 12.7062), (0.975, 3, 3.18245), (0.9, 10, 1.37218), (0.025, 1000, -1.96234)],
)
def test_t_quantiles_match_the_tables(probability, degrees_of_freedom, expected):
    assert compute_t_quantile(probability, degrees_of_freedom) == pytest.approx(expected, rel=1e-5)


def test_small_samples_give_wide_intervals():
    assert estimate_mean([5.2, 1.8, 0.6, -0.3]) == pytest.approx((1.825, -2.01, 5.66), abs=0.01)
    assert estimate_mean([1, 3]) == pytest.approx((2, -10.706, 14.706), abs=0.001)
    assert estimate_mean([1]) == pytest.approx((1, np.nan, np.nan), nan_ok=True)


def test_the_one_sided_test_uses_the_t_distribution():
    gains = np.array([5.2, np.nan, 1.8, 0.6, -0.3])  # t = 1.515 at 3 degrees of freedom: p = 0.114
    assert is_significantly_greater(gains, 0.88)
    assert not is_significantly_greater(gains, 0.89)
    assert not is_significantly_greater(-gains, 0.6)
    assert is_significantly_greater(np.full(3, 0.01), 0.99)
    for degenerate in ([], [1], [1, np.nan], [0, 0, 0]):
        assert not is_significantly_greater(np.array(degenerate), 0.6)


DISTRIBUTIONS = {  # each has a mean of 0
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
    "skewed": lambda rng, shape: rng.gamma(4, size=shape) - 4,
    "outliers": lambda rng, shape: rng.normal(0, np.where(rng.random(shape) < 0.2, 10, 1)),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_intervals_cover_a_mean(distribution):
    rng = np.random.default_rng(0)
    for count in SEQUENCE_COUNTS:
        samples = DISTRIBUTIONS[distribution](rng, (2000, count))
        coverage = np.mean([low <= 0 <= high for _, low, high in map(estimate_mean, samples)])
        assert MIN_COVERAGE <= coverage < 0.99, count


def simulate_run(rng, length, offset, failure_rate):
    boxes = TRUTH_BOX + rng.normal(offset, 2, (length, 1)) * [1, 0, 0, 0]
    status = np.full(length, Status.TRACKED, np.int8)
    start = 0
    while start < length:
        status[start] = Status.STARTED
        failure = start + rng.geometric(failure_rate) if failure_rate else length
        status[failure : failure + 5] = Status.SKIPPED
        status[failure : failure + 1] = Status.FAILED
        start = failure + 5
    return [Trajectory(0, boxes, status)]


@pytest.mark.parametrize(
    ("benchmark", "failure_rate", "metrics"),
    [("otb", 0, ("ao", "sr50", "success")), ("vot2018", 0.01, ("eao", "accuracy", "robustness"))],
)
def test_intervals_cover_pooled_metrics_and_eao(benchmark, failure_rate, metrics):
    """Samples are drawn from a population of sequences whose lengths vary tenfold."""
    rng = np.random.default_rng(0)
    lengths = np.exp(rng.uniform(np.log(80), np.log(800), 150)).astype(int)
    sequences = [
        VideoSequence(str(index), "", np.tile(TRUTH_BOX, (length, 1)), declared_size=(99, 99))
        for index, length in enumerate(lengths)
    ]
    results = {
        name: [simulate_run(rng, n, rng.normal(offset, 3), rate) for n in lengths]
        for name, offset, rate in [("baseline", 13, failure_rate), ("rule", 11, failure_rate / 2)]
    }
    baseline, rule = Comparison(BENCHMARKS[benchmark], sequences, results).scores.values()
    population = rule.compare_to(baseline)
    for count in SEQUENCE_COUNTS:
        samples = [
            rule.select(indices).compare_to(baseline.select(indices))
            for indices in rng.integers(len(sequences), size=(1000, count)).tolist()
        ]
        for metric in metrics:
            _, low, high = np.array([sample[metric] for sample in samples]).T
            expected = population[metric].gain
            assert np.mean((low <= expected) & (expected <= high)) >= MIN_COVERAGE, (metric, count)
