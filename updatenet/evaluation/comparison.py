"""The results of several trackers or rules on one dataset."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from updatenet.data.boxes import Mask
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory
from updatenet.evaluation.attributes import compute_attributes
from updatenet.evaluation.benchmarks.base import Benchmark
from updatenet.evaluation.presence import score_presence
from updatenet.evaluation.scores import Scores
from updatenet.evaluation.statistics import Difference
from updatenet.support.errors import print_warning

Row = dict[str, Any]


def round_metric(value: float) -> float | None:
    """Round to six decimals; None for NaN and infinity, which JSON cannot represent."""
    return round(float(value), 6) if math.isfinite(value) else None


def get_attribute_metric(headline: str) -> str:
    """Return the metric that is compared by attribute: EAO is undefined on a subset of frames."""
    return "accuracy" if headline == "eao" else headline


@dataclass(frozen=True, eq=False)
class Comparison:
    """Scores and tables of several results.

    Args:
        benchmark: defines the metrics.
        sequences: the dataset. Sequences without labels after the first box are not scored.
        results: maps a name to the runs on each sequence. The first name is the baseline.
        fps: maps a name to its frame rate, where known.
    """

    benchmark: Benchmark
    sequences: list[VideoSequence]
    results: Mapping[str, Sequence[Sequence[Trajectory]]]
    fps: Mapping[str, float] = field(default_factory=dict)

    @property
    def baseline(self) -> str:
        return next(iter(self.results))

    @cached_property
    def scored_sequences(self) -> list[VideoSequence]:
        return [sequence for sequence in self.sequences if sequence.is_scorable]

    @property
    def unscored_names(self) -> list[str]:
        return [sequence.name for sequence in self.sequences if not sequence.is_scorable]

    def print_warnings(self) -> None:
        """Print the benchmark's caveat, and name the sequences that the scores exclude."""
        if self.scored_sequences and self.benchmark.caveat:
            print_warning(self.benchmark.caveat)
        if self.scored_sequences and self.unscored_names:
            print_warning(
                f"not scored, because only one frame has a box: {', '.join(self.unscored_names)}"
            )

    def _get_scored_runs(self, name: str) -> list[list[Trajectory]]:
        pairs = zip(self.sequences, self.results[name], strict=True)
        return [list(runs) for sequence, runs in pairs if sequence.is_scorable]

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores by name; empty if the labels are private."""
        sequences = self.scored_sequences
        return {
            name: Scores.from_results(
                self.benchmark,
                zip(sequences, self._get_scored_runs(name), [None] * len(sequences), strict=True),
            )
            for name in self.results
            if sequences
        }

    @cached_property
    def differences(self) -> dict[str, dict[str, Difference]]:
        """Each metric's difference from the baseline, by name."""
        return {
            name: scores.compare_to(self.scores[self.baseline])
            for name, scores in self.scores.items()
            if name != self.baseline
        }

    def summarize(self) -> dict[str, dict[str, float | None]]:
        """Return `{name: {metric: value}}`, with gains, intervals, presence and frame rates."""
        summary = {}
        for name in self.results:
            values = self.scores[name].compute_metrics() if self.scores else {}
            for metric, difference in self.differences.get(name, {}).items():
                values[f"{metric}_gain"] = difference.gain
                values[f"{metric}_gain_low"] = difference.low
                values[f"{metric}_gain_high"] = difference.high
            values |= score_presence(self.scored_sequences, self._get_scored_runs(name))
            if name in self.fps:
                values["fps"] = self.fps[name]
            summary[name] = {metric: round_metric(value) for metric, value in values.items()}
        return summary

    def build_sequence_rows(self) -> list[Row]:
        rows = []
        for name, scores in self.scores.items():
            metrics = scores.compute_per_sequence()
            for index, sequence in enumerate(scores.names):
                values = {metric: round_metric(column[index]) for metric, column in metrics.items()}
                rows.append({"name": name, "sequence": sequence, **values})
        return rows

    def build_attribute_rows(self) -> list[Row]:
        masks: dict[str, dict[int, Mask]] = defaultdict(dict)  # by attribute and sequence index
        for index, sequence in enumerate(self.scored_sequences):
            for attribute, mask in compute_attributes(sequence).items():
                masks[attribute][index] = mask
        compared_metric = get_attribute_metric(self.benchmark.headline)
        rows: list[Row] = []
        baselines: dict[str, Scores] = {}
        for name in self.scores:
            for attribute in sorted(masks):
                scores = self._score_frames(name, masks[attribute])
                baseline = baselines.setdefault(attribute, scores)
                gain, low, high = scores.compare_to(baseline)[compared_metric]
                values = scores.compute_metrics() | {
                    f"{compared_metric}_gain": gain,
                    "low": low,
                    "high": high,
                }
                row = {"name": name, "attribute": attribute, "sequences": len(scores.names)}
                rows.append(row | {metric: round_metric(value) for metric, value in values.items()})
        return rows

    def _score_frames(self, name: str, masks: Mapping[int, Mask]) -> Scores:
        """Score the results `name` on the frames `masks[index]` of each scored sequence."""
        if all(mask.all() for mask in masks.values()):
            return self.scores[name].select(list(masks))
        runs = self._get_scored_runs(name)
        results = (
            (self.scored_sequences[index], runs[index], mask) for index, mask in masks.items()
        )
        return Scores.from_results(self.benchmark, results)

    def compute_curves(self) -> list[Row]:
        """Return one row for each point of each curve."""
        return [
            {"name": name, "curve": curve, "x": round_metric(x), "y": round_metric(y)}
            for name, scores in self.scores.items()
            for curve, points in scores.compute_curves().items()
            for x, y in zip(*points, strict=True)
        ]
