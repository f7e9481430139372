"""The interface of a benchmark: additive per-sequence sums, metrics, and a result file format.

Metrics are functions of the sums' total, so a subset, a single sequence and a jackknife replicate
are all scored exactly.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from updatenet.data.boxes import Floats, Mask
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory

Sums = dict[str, Any]
Curves = dict[str, tuple[Floats, Floats]]  # name: (x, y)


def divide(numerator: Any, denominator: Any) -> Floats:
    """Divide elementwise; 0 / 0 is NaN, without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(numerator, denominator)


def sum_mean_iou(runs: list[Trajectory], ious: list[Floats], counted: Mask) -> Sums:
    """Return the sums of `mean_iou`, which every benchmark reports.

    Args:
        runs: the runs on one sequence.
        ious: each run's per-frame IoU with the ground truth.
        counted: (N,), the sequence's frames that count.
    """
    total, frame_count = 0.0, 0
    for run, iou in zip(runs, ious, strict=True):
        values = iou[(run.status >= Status.FAILED.value) & counted[run.frames]]
        total, frame_count = total + values.sum(), frame_count + len(values)
    return {"mean_iou": total / max(frame_count, 1), "has_iou": frame_count > 0}


class Benchmark(ABC):
    name: str
    headline: str  # the metric that ranks trackers
    protocols: tuple[str, ...]  # the supported protocols; the first is the default
    layouts: tuple[str, ...] = ()  # the dataset layouts for which this benchmark is the default
    result_subdirectory: str | None = None  # searched for results, if a results directory has it
    scores_incomplete_results = False  # missing files and rows are misses instead of errors
    submission_size: int | None = None  # the sequence count of the private test set
    eao_lengths: tuple[int, int] | None = None
    caveat: str | None = None  # a warning that accompanies the scores

    def is_default_for(self, sequences: list[VideoSequence]) -> bool:
        """Return whether `--benchmark auto` selects this benchmark for `sequences`."""
        return all(sequence.layout in self.layouts for sequence in sequences)

    def configure(self, sequences: list[VideoSequence]) -> "Benchmark":
        """Return this benchmark with any dataset-dependent parameters set from `sequences`."""
        return self

    def adapt_to_runs(self, runs: list[Trajectory]) -> "Benchmark":
        """Return this benchmark with any parameters set that depend on all of a tracker's runs."""
        return self

    @abstractmethod
    def compute_sums(
        self, sequence: VideoSequence, runs: list[Trajectory], mask: Mask | None = None
    ) -> Sums:
        """Return one sequence's additive statistics.

        Args:
            sequence: the ground truth, of N frames.
            runs: the repetitions or multi-start runs on it.
            mask: (N,), the frames to score; None for all.
        """

    @abstractmethod
    def compute_metrics(self, total: Sums) -> dict[str, Floats]:
        """Return the metrics of sums added over sequences; `total` may have leading axes."""

    @abstractmethod
    def compute_curves(self, total: Sums) -> Curves:
        """Return the benchmark's plots, the main one first."""

    @abstractmethod
    def get_weights(self, sums: Sums) -> dict[str, Floats]:
        """Return each sequence's weight in each metric, from `sums` with a row per sequence."""

    @abstractmethod
    def read_result(self, file: Location, sequence: VideoSequence) -> Trajectory:
        """Parse one result file of `sequence`. The caller checks the number of rows."""

    @abstractmethod
    def format_result(
        self, sequence: VideoSequence, run: Trajectory, seconds: Floats
    ) -> dict[str, str]:
        """Return the text of the files of `run`, by path relative to the results directory.

        Args:
            sequence: the tracked sequence, of N frames.
            run: the predictions.
            seconds: (N,), the time spent on each frame.
        """
