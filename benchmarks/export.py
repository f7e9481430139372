"""The exports in a new environment without torch: against the engine, and OpenCV's trackers."""

import json
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import NANOTRACK, VITTRACK, Inputs
from benchmarks.measure import Row
from updatenet.data.boxes import compute_iou
from updatenet.data.layouts import load_dataset
from updatenet.data.sequence import VideoSequence
from updatenet.devices import count_cores, resolve_device_config
from updatenet.engine import Engine, Job, Observer, Run
from updatenet.export.parity import compare_with_engine
from updatenet.rules import Rule, load_rule
from updatenet.trackers import SiameseTracker, load_tracker

SIAMFC = "FDSiamfc_15"
DEFAULT_RULES = dict.fromkeys((SIAMFC, NANOTRACK, VITTRACK), "auto")
_PACKAGES = ("numpy", "opencv-python-headless", "onnxruntime")
_SAMPLE_STRIDE = 11  # of the clips for the one-step differences and the speeds
_SAMPLE_FRAME_LIMIT = 33  # four update intervals
_START_PASSES = 5


@dataclass(frozen=True)
class _Worker:
    python: Path
    export: Path
    weights: Path

    def write_export(self, update: str) -> None:
        options = f"--weights={self.weights}", f"--update={update}", f"--out={self.export}"
        subprocess.check_output([sys.executable, "-m", "updatenet", "export", *options])

    def run(
        self, mode: str, thread_count: int, frame_limit: int, sequences: list[VideoSequence]
    ) -> Any:
        script = Path(__file__).with_name("export_worker.py")
        clips = json.dumps({str(item.frames): item.boxes[0].tolist() for item in sequences})
        arguments = script, mode, self.export, self.weights, thread_count, frame_limit, clips
        return json.loads(subprocess.check_output([self.python, "-E", *map(str, arguments)]))


class _TrackRecorder(Observer):
    def finish(self, tracks: Any) -> None:
        self.boxes = tracks[0].boxes[1:]


def iter_rows(inputs: Inputs, rules: dict[str, str], frame_limit: int) -> Iterator[Row]:
    """Yield the measures of each tracker.

    Args:
        inputs: the clips and the weights.
        rules: a value of `--update` for each tracker to measure; if empty, `DEFAULT_RULES`.
        frame_limit: the most frames of each clip that the mean IoU covers.
    """
    python, rules = (
        _create_environment(inputs.scratch / "export-environment"),
        rules or DEFAULT_RULES,
    )
    workers = {
        name: _Worker(python, inputs.scratch / f"export-{name}", inputs.get_weights(name))
        for name in rules
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(_Worker.write_export, workers.values(), rules.values()))
    sequences = load_dataset(inputs.data / "clips/test")
    for name, update in rules.items():
        worker = workers[name]
        tracker = load_tracker(worker.weights)
        rule = load_rule(update, tracker)
        sample = sequences[::_SAMPLE_STRIDE]
        parity = compare_with_engine(tracker, rule, worker.export, sample, _SAMPLE_FRAME_LIMIT)
        values = {
            "median one-step difference, px": f"{parity['median_step_difference_px']:.6f}",
            "first box, seconds": f"{_measure_first_box(worker, sequences[0]):.2f}",
        }
        if name in (NANOTRACK, VITTRACK):
            values |= _measure_speeds(worker, sample)
        values |= _measure_accuracy(worker, tracker, rule, sequences, frame_limit)
        for measure, value in values.items():
            yield {"tracker": f"{name}, {Path(update).name}", "measure": measure, "value": value}


def _create_environment(directory: Path) -> Path:
    """Return the interpreter of a new environment with `_PACKAGES`, at this one's versions."""
    venv.create(directory, symlinks=True)
    python, requirements = directory / "bin/python", [f"{p}=={version(p)}" for p in _PACKAGES]
    command = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet"]
    subprocess.run([*command, *requirements], check=True)
    return python


def _measure_first_box(worker: _Worker, sequence: VideoSequence) -> float:
    """Return the median seconds from starting a process to the result of its first `update`."""
    seconds = []
    for _ in range(_START_PASSES):
        start_time = time.time()
        seconds.append(worker.run("start", count_cores(), 2, [sequence]) - start_time)
    return float(np.median(seconds))


def _measure_speeds(worker: _Worker, sequences: list[VideoSequence]) -> Row:
    values = {}
    for thread_count in sorted({1, count_cores()}):
        for count, seconds in worker.run(
            "time", thread_count, _SAMPLE_FRAME_LIMIT, sequences
        ).items():
            ours, peer = 1000 * np.array([seconds["export"], seconds["peer"]])
            wall_ratio, cpu_ratio = peer / ours
            values[f"ms a frame, export / peer; targets: {count}, threads: {thread_count}"] = (
                f"{ours[0]:.2f} / {peer[0]:.2f}: {wall_ratio:.2f}x ({cpu_ratio:.2f}x in CPU time)"
            )
    return values


def _measure_accuracy(
    worker: _Worker,
    tracker: SiameseTracker,
    rule: Rule,
    sequences: list[VideoSequence],
    frame_limit: int,
) -> Row:
    """Return the mean over clips of the one-pass mean IoU, in points, of each tracker."""
    jobs = [
        Job(sequence, [Run(rule, 0, min(frame_limit, len(sequence)) - 1)], _TrackRecorder())
        for sequence in sequences
    ]
    Engine(tracker, resolve_device_config("cpu", "fp32")).run(jobs)
    tracks = {"engine": {str(job.sequence.frames): job.observer.boxes for job in jobs}}
    shards = [sequences[index :: count_cores()] for index in range(count_cores())]
    with ThreadPoolExecutor(count_cores()) as pool:
        for result in pool.map(lambda shard: worker.run("track", 1, frame_limit, shard), shards):
            for name, boxes in result.items():
                tracks.setdefault(name, {}).update(boxes)
    values = {}
    for name, boxes in tracks.items():
        ious = [_compute_mean_iou(np.array(boxes[str(item.frames)]), item) for item in sequences]
        label = name if name in ("engine", "export") else f"peer on {name}"
        values[f"mean IoU, {label}"] = f"{100 * np.mean(ious):.2f}"
    return values


def _compute_mean_iou(boxes: Any, sequence: VideoSequence) -> float:
    frames = slice(1, len(boxes) + 1)
    return float(compute_iou(boxes, sequence.boxes[frames])[sequence.present[frames]].mean())
