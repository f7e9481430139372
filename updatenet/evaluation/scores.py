"""One tracker's scores on a dataset, and the paired comparison of two trackers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from updatenet.data.boxes import Floats, Mask
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory
from updatenet.evaluation.benchmarks.base import Benchmark, Curves, Sums
from updatenet.evaluation.statistics import (
    Difference,
    compute_jackknife_totals,
    estimate_difference,
)


@dataclass(frozen=True, eq=False)
class Scores:
    """A benchmark's `sums`, with one row for each of the sequences `names`."""

    benchmark: Benchmark
    names: list[str]
    sums: dict[str, Floats]

    @classmethod
    def from_results(
        cls,
        benchmark: Benchmark,
        results: Iterable[tuple[VideoSequence, list[Trajectory], Mask | None]],
    ) -> "Scores":
        """Score `results`: each sequence, its runs, and the frames to count (None for all)."""
        results, names, rows = list(results), [], []
        benchmark = benchmark.adapt_to_runs([run for _, runs, _ in results for run in runs])
        for sequence, runs, mask in results:
            names.append(sequence.name)
            rows.append(benchmark.compute_sums(sequence, runs, mask))
        sums = {key: np.array([row[key] for row in rows], np.float64) for key in rows[0]}
        return cls(benchmark, names, sums)

    @classmethod
    def concatenate(cls, parts: list["Scores"]) -> "Scores":
        sums = {key: np.concatenate([part.sums[key] for part in parts]) for key in parts[0].sums}
        return cls(parts[0].benchmark, [name for part in parts for name in part.names], sums)

    def select(self, indices: list[int]) -> "Scores":
        """Return the scores of the sequences at `indices`."""
        sums = {key: rows[indices] for key, rows in self.sums.items()}
        return Scores(self.benchmark, [self.names[index] for index in indices], sums)

    def _compute_total(self) -> Sums:
        return {key: rows.sum(axis=0) for key, rows in self.sums.items()}

    def compute_metrics(self) -> dict[str, float]:
        """Return each metric over all sequences."""
        metrics = self.benchmark.compute_metrics(self._compute_total())
        return {name: float(value) for name, value in metrics.items()}

    def compute_curves(self) -> Curves:
        return self.benchmark.compute_curves(self._compute_total())

    def compute_per_sequence(self) -> dict[str, Floats]:
        """Return each metric's (N,) values, one per sequence."""
        return self.benchmark.compute_metrics(self.sums)

    def _compute_replicates(self) -> dict[str, Floats]:
        totals = {key: compute_jackknife_totals(rows) for key, rows in self.sums.items()}
        return self.benchmark.compute_metrics(totals)

    def compare_to(self, baseline: "Scores") -> dict[str, Difference]:
        """Return each metric's difference from `baseline`, with an interval paired by sequence."""
        metrics, baseline_metrics = self.compute_metrics(), baseline.compute_metrics()
        replicates, baseline_replicates = self._compute_replicates(), baseline._compute_replicates()
        weights = self.benchmark.get_weights(
            {key: rows + baseline.sums[key] for key, rows in self.sums.items()}
        )
        return {
            name: estimate_difference(
                metrics[name] - baseline_metrics[name],
                replicates[name] - baseline_replicates[name],
                weights[name],
            )
            for name in metrics
        }
