"""Tracking workloads. Each function does its loading, and returns the work to time."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks import baseline
from benchmarks.opencv_peer import create_opencv_tracker, read_first_box
from updatenet import Tracker, open_store
from updatenet.data.layouts import load_dataset
from updatenet.engine import DeviceConfig, Engine, Job, Observer, Run
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.rules import load_rule
from updatenet.store.extraction import extract_tracked, extract_truth
from updatenet.support.prefetch import prefetch
from updatenet.trackers import load_tracker

Work = Callable[[], int]  # returns the number of frames that it tracked
ROLLOUT_COUNT, ROLLOUT_LENGTH = 64, 125  # per sequence


def prepare_evaluation(config: DeviceConfig, weights: Path, update: Path | str, data: Path) -> Work:
    engine = Engine(load_tracker(weights), config)
    rules = {"rule": load_rule(update, engine.tracker)}

    def work() -> int:
        sequences = load_dataset(data)
        evaluate(engine, sequences, rules, EvaluationProtocol("one-pass"), None).summarize()
        return sum(map(len, sequences)) - len(sequences)

    return work


def prepare_extraction(config: DeviceConfig, weights: Path, update: Path | str, data: Path) -> Work:
    engine = Engine(load_tracker(weights), config)
    rule, root = load_rule(update, engine.tracker), Path(tempfile.mkdtemp(dir=data.parent))
    extract_truth(engine, load_dataset(data), root / "truth.zarr", root / "truth")

    def work() -> int:
        sequences, scratch = load_dataset(data), Path(tempfile.mkdtemp(dir=root))
        truth = open_store(root / "truth.zarr")
        extract_tracked(engine, sequences, rule, False, truth, scratch / "s.zarr", scratch)
        return sum(map(len, sequences)) - len(sequences)

    return work


def prepare_rollouts(config: DeviceConfig, weights: Path, update: Path | str, data: Path) -> Work:
    """Many short runs from random frames, which share each sequence's decoded frames."""
    engine = Engine(load_tracker(weights), config)
    rule, rng, jobs = load_rule(update, engine.tracker), np.random.default_rng(0), []
    for sequence in load_dataset(data):
        candidates = np.flatnonzero(sequence.present[: max(len(sequence) - ROLLOUT_LENGTH, 50)])
        runs = [
            Run(rule, first, min(first + ROLLOUT_LENGTH, len(sequence) - 1))
            for first in rng.choice(candidates, ROLLOUT_COUNT).tolist()
        ]
        jobs.append(Job(sequence, runs, Observer()))

    def work() -> int:
        engine.run(jobs)
        return sum(len(job) - len(job.runs) for job in jobs)

    return work


def prepare_stream(config: DeviceConfig, weights: Path, update: Path | str, data: Path) -> Work:
    """`Tracker.update` on each frame, with the frames decoded ahead as in `updatenet track`."""
    tracker = Tracker(weights, update, device=config.device, precision=config.precision)
    (sequence,) = load_dataset(data)

    def work() -> int:
        frames = prefetch(sequence.frames.read(threads=config.decoder_count))
        tracker.init(next(frames), sequence.boxes[0])
        return len([tracker.update(frame) for frame in frames])

    return work


def prepare_peer(
    config: DeviceConfig, weights: Path, update: Path | str, data: Path, stores: bool = False
) -> Work:
    """OpenCV's tracker where there is one, else the baseline with the UpdateNet `update`."""
    tracker: Any = create_opencv_tracker(weights)
    is_opencv = tracker is not None
    if not is_opencv:
        tracker_class = baseline.DaSiamRPN if weights.stem == "big" else baseline.SiamFC
        tracker = tracker_class(weights, Path(update), config.device)

    @torch.no_grad()
    def work() -> int:
        frame_count, templates = 0, []
        for annotation in sorted(data.rglob("groundtruth.txt")):
            first, *others = sorted(annotation.parent.glob("*.jpg"))
            box = read_first_box(annotation)
            tracker.init(cv2.imread(str(first)), box.round().astype(int) if is_opencv else box)
            for file in others:
                tracker.update(cv2.imread(str(file)))
                if stores:
                    templates.append(torch.cat([tracker.template, tracker.current]).cpu().numpy())
            frame_count += len(others)
        with tempfile.TemporaryFile() as file:
            np.save(file, templates)
        return frame_count

    return work
