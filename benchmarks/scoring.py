"""Frames per second, from annotation and result files to success and precision curves."""

import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import Row, format_comparison, measure_rate
from updatenet.data.discovery import discover_sequences
from updatenet.data.layouts import load_dataset
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.result_reader import read_results

# The archive, its benchmark, and a tracker. ATOM's boxes are integers; DaSiamRPN's have decimals.
WORKLOADS = [("otb100", "otb", "ATOM"), ("otb100", "otb", "DaSiamRPN"), ("lasot", "lasot", "ATOM")]


def unpack_scores(inputs: Inputs, name: str) -> Path:
    with tarfile.open(inputs.data / "scores" / f"{name}.tar.xz") as archive:
        archive.extractall(inputs.scratch, filter="data")
    return inputs.scratch / name


def prepare_updatenet(root: Path, benchmark: str, tracker: str) -> Callable[[], int]:
    def score() -> int:
        sequences = load_dataset(root / "dataset", frames=False)
        results = read_results(root / "results" / tracker, sequences, BENCHMARKS[benchmark])
        Comparison(BENCHMARKS[benchmark], sequences, {tracker: results}).summarize()
        return sum(map(len, sequences))

    return score


def prepare_got10k(root: Path, tracker: str) -> Callable[[], int]:
    """Run the got10k package's own steps; its datasets cannot be opened without the images."""
    from got10k.experiments import ExperimentOTB

    experiment = ExperimentOTB.__new__(ExperimentOTB)
    experiment.nbins_iou, experiment.nbins_ce = 21, 51
    entries = discover_sequences(root / "dataset")

    def score() -> int:
        frame_count = 0
        for entry in entries:
            truth = np.loadtxt(str(entry.annotation_file), delimiter=",")
            text = (root / "results" / tracker / f"{entry.name}.txt").read_text().replace("\t", ",")
            boxes = np.loadtxt(text.splitlines(), delimiter=",")[: len(truth)]
            experiment._calc_curves(*experiment._calc_metrics(boxes, truth))
            frame_count += len(truth)
        return frame_count

    return score


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    for name, benchmark, tracker in WORKLOADS:
        root = unpack_scores(inputs, name)
        yield format_comparison(
            f"{name}, {tracker}",
            measure_rate(prepare_updatenet, root, benchmark, tracker),
            measure_rate(prepare_got10k, root, tracker),
        )
