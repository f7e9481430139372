"""The generated clips pose the problem that updating solves, to a tracker that otherwise works."""

import numpy as np

from updatenet.data import generated
from updatenet.data.generated import CYCLE_FRAMES, FRAME_SIZE, PATTERN_COUNT, generate_clips
from updatenet.data.layouts import load_dataset
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.rules import NoUpdate, load_rule


def compute_mean_iou(engine, directory, rule):
    protocol = EvaluationProtocol("one-pass")
    comparison = evaluate(engine, load_dataset(directory), {"rule": rule}, protocol, None)
    return comparison.scores["rule"].compute_metrics()["mean_iou"]


def test_the_tracker_needs_an_update_only_because_the_appearance_changes(
    engine, tmp_path, monkeypatch
):
    generate_clips(tmp_path / "changing", clips=3, frames=72, seed=3)
    monkeypatch.setattr(generated, "CHANGE_FRAMES", np.inf)
    generate_clips(tmp_path / "constant", clips=3, frames=72, seed=3)
    baseline = compute_mean_iou(engine, tmp_path / "changing", NoUpdate())
    linear = load_rule("linear:0.05", engine.tracker)
    assert compute_mean_iou(engine, tmp_path / "constant", NoUpdate()) > max(0.7, baseline + 0.05)
    assert compute_mean_iou(engine, tmp_path / "changing", linear) > baseline + 0.05


def test_a_clip_depends_only_on_its_seed_and_index(tmp_path):
    videos = []
    for clip_count, seed in [(1, 0), (2, 0), (1, 1)]:
        directory = tmp_path / f"{clip_count}-{seed}"
        generate_clips(directory, clip_count, 3, seed)
        videos += [path.read_bytes() for path in sorted(directory.glob("*/video.mp4"))]
    assert videos[0] == videos[1]
    assert len(set(videos)) == 3


def test_the_target_stays_in_the_frame_and_moves_smoothly_through_every_pattern(tmp_path):
    generate_clips(tmp_path, 1, CYCLE_FRAMES * PATTERN_COUNT + 2, seed=0)
    (sequence,) = load_dataset(tmp_path)
    assert (sequence.boxes > 0).all()
    assert (sequence.boxes[:, :2] + sequence.boxes[:, 2:] < FRAME_SIZE).all()
    assert np.abs(np.diff(sequence.boxes, axis=0)).max() < 8
