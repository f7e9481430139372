"""Student's t intervals and tests, with jackknife standard errors over sequences."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from updatenet.data.boxes import Floats

CONFIDENCE = 0.95
MAX_SAMPLE_SIZE = 10_000


class Difference(NamedTuple):
    """A paired difference and its confidence interval; the bounds are NaN if there is none."""

    gain: float
    low: float
    high: float


@lru_cache(maxsize=256)
def compute_t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Return the quantile of Student's t distribution, to about four significant digits.

    With `t = sqrt(degrees_of_freedom) * tan(angle)`, the density of `angle` is proportional to
    `cos(angle) ** (degrees_of_freedom - 1)`. Integrating that is far cheaper than importing SciPy.
    """
    edges = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    density = np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1)
    distribution = np.append(0, density.cumsum()) / density.sum()
    return math.sqrt(degrees_of_freedom) * math.tan(np.interp(probability, distribution, edges))


def compute_jackknife_totals(rows: Floats) -> Floats:
    """Return each leave-one-out sum of `rows` along axis 0, rescaled to the full row count.

    Prefix and suffix sums are used because `total - row` does not cancel to an exact zero.
    """
    totals = np.zeros_like(rows)
    totals[1:] += rows[:-1].cumsum(axis=0)
    totals[:-1] += rows[:0:-1].cumsum(axis=0)[::-1]
    return totals * (len(rows) / max(len(rows) - 1, 1))


def compute_margin(replicates: Floats, weights: Floats, probability: float) -> float:
    """Return the jackknife standard error times the t quantile; NaN for under 2 sequences.

    Args:
        replicates: (N,), the statistic with each sequence left out in turn. NaNs are ignored.
        weights: (N,), each sequence's weight in the statistic; those with 0 are ignored. The
            degrees of freedom follow Kish's effective sample size, because a statistic that a few
            long sequences dominate has a less certain standard error.
        probability: the cumulative probability of the quantile, such as 0.975.
    """
    valid = np.isfinite(replicates) & (weights > 0)
    replicates, weights = replicates[valid], weights[valid]
    if len(replicates) < 2:
        return math.nan
    standard_error = math.sqrt((len(replicates) - 1) * replicates.var())
    effective_size = float(weights.sum() ** 2 / np.square(weights).sum())
    return compute_t_quantile(probability, max(effective_size - 1, 1)) * standard_error


def estimate_difference(gain: float, replicates: Floats, weights: Floats) -> Difference:
    """Return `gain` with its two-sided interval. See `compute_margin` for the other arguments."""
    margin = compute_margin(replicates, weights, (1 + CONFIDENCE) / 2)
    return Difference(gain, gain - margin, gain + margin)


def is_significantly_greater(gains: Floats, confidence: float) -> bool:
    """Return whether a one-sided paired t test finds the mean of `gains` above 0.

    Args:
        gains: (N,), one paired difference per sequence. NaNs are ignored, and fewer than two
            values are never significant.
        confidence: one minus the significance level, such as 0.9.
    """
    gains = np.asarray(gains, np.float64)
    gains = gains[np.isfinite(gains)]
    if len(gains) < 2:
        return False
    replicates = compute_jackknife_totals(gains) / len(gains)
    return bool(gains.mean() > compute_margin(replicates, np.ones_like(gains), confidence))


def estimate_sample_size(mean: float, deviation: float, confidence: float) -> float:
    """Return the fewest samples with which `is_significantly_greater` holds, or infinity.

    Args:
        mean: of the paired differences. It is assumed not to change as samples are added.
        deviation: their standard deviation, likewise.
        confidence: one minus the significance level.
    """

    def is_significant(size: int) -> bool:
        return mean > compute_t_quantile(confidence, size - 1) * deviation / math.sqrt(size)

    size = bisect_left(range(MAX_SAMPLE_SIZE + 1), True, lo=2, key=is_significant)
    return size if size <= MAX_SAMPLE_SIZE else math.inf
