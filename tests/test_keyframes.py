"""An unlabeled frame is never a failure, a miss or an absence."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import extract_stores, run_cli, write_boxes, write_sequence
from updatenet.data.layouts import load_dataset
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status
from updatenet.evaluation.attributes import compute_attributes
from updatenet.evaluation.benchmarks.one_pass import create_trajectory
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.scores import Scores
from updatenet.evaluation.tracking import track_dataset
from updatenet.report.pictures import compute_change_rate
from updatenet.rules import NoUpdate, create_rule
from updatenet.training.objectives import TrackingLoss
from updatenet.training.stage import open_dataset


def keep_keyframes(sequence, keyframes):
    unlabeled = np.ones(len(sequence), bool)
    unlabeled[keyframes] = False
    annotation = np.where(unlabeled[:, None], np.nan, sequence.annotation)
    return replace(sequence, annotation=annotation, unlabeled=unlabeled)


def create_sequence(frame_count):
    boxes = np.array([10.0, 10, 40, 40]) + np.arange(frame_count)[:, None] * [1, 0, 0, 0]
    return VideoSequence("a", "a", boxes, declared_size=(999, 999))


def test_nan_between_keyframes_is_unlabeled_and_a_zero_box_is_absent(tmp_path):
    boxes = write_sequence(tmp_path / "a", 13)
    boxes[np.arange(13) % 4 > 0], boxes[8] = np.nan, 0
    write_boxes(tmp_path / "a/groundtruth.txt", boxes)
    assert "1 without the target, 9 unlabeled" in run_cli("check", tmp_path).out
    inferred = pickle.loads(pickle.dumps(load_dataset(tmp_path)[0]))
    assert np.flatnonzero(inferred.labeled).tolist() == [0, 4, 8, 12]

    write_boxes(tmp_path / "a/unlabeled.txt", [0, 1, 1, 1] + [0] * 9)
    assert "7 without the target, 3 unlabeled" in run_cli("check", tmp_path).out
    assert load_dataset(tmp_path)[0].boxes_fingerprint != inferred.boxes_fingerprint


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if not name.startswith("vot20")])
def test_a_tracker_that_is_right_on_the_keyframes_has_a_perfect_score(name):
    dense = create_sequence(201)
    sequence, boxes = keep_keyframes(dense, slice(0, None, 10)), dense.boxes.copy()
    boxes[~sequence.labeled] += 500
    benchmark = BENCHMARKS[name].configure([sequence])
    scores = Scores.from_results(benchmark, [(sequence, [create_trajectory(boxes)], None)])
    metrics = scores.compute_metrics()
    assert metrics.pop("failures", 0) == metrics.pop("robustness", 0) == 0
    assert min(metrics.values()) > 0.95, metrics  # `success` is at most 20/21


def test_keyframes_have_no_absence_and_no_fast_motion():
    assert not compute_attributes(keep_keyframes(create_sequence(101), slice(0, None, 10)))


def test_runs_start_on_keyframes_and_reach_a_later_one():
    sequence = keep_keyframes(create_sequence(900), slice(5, 306, 10))
    runs = EvaluationProtocol().list_runs(sequence, NoUpdate())
    assert [run.first for run in runs] == [5, 85, 175, 255]
    sequence = keep_keyframes(create_sequence(900), [0, 10, 500, 899])
    assert [run.first for run in EvaluationProtocol().list_runs(sequence, NoUpdate())] == [0]


def test_failures_and_restarts_are_on_keyframes(engine, sequences):
    sequence = keep_keyframes(sequences[0], slice(3, None, 10))
    sequence.annotation[23] = 0, 0, 2, 2
    tracks = track_dataset(engine, [sequence], {"none": NoUpdate()}, EvaluationProtocol("reset"))
    status = tracks["none"][0][0].status
    assert np.flatnonzero(status == Status.FAILED).tolist() == [23]
    assert np.flatnonzero(status == Status.STARTED).tolist() == [3, 33]


def test_the_tracking_objective_has_a_sample_on_each_keyframe(engine, sequences, tmp_path):
    sequence = keep_keyframes(sequences[0], slice(0, None, 10))
    rule, objective = create_rule("discriminant", engine.spec), TrackingLoss()
    selection = objective.select_arrays(rule, engine.tracker)
    stores = extract_stores(engine, [sequence], rule, tmp_path, selection=selection)
    dataset = open_dataset(*stores, engine.tracker, 1e9)
    assert objective.find_sample_rows(dataset, rule).tolist() == [10, 20, 30, 40, 50]
    assert dataset.arrays["search"].shape[0] == 5


def test_the_change_between_keyframes_is_spread_over_their_frames():
    templates = np.arange(7.0).reshape(-1, 1, 1, 1)
    is_known = np.arange(7) % 3 == 0
    templates[~is_known] = np.nan
    assert compute_change_rate(templates, 1, is_known) == pytest.approx([1 / 3] * 6)
