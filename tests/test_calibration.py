"""Calibrating the initial template, and the rule that builds on it."""

import numpy as np
import pytest
import torch

from examples.custom import Pixels
from tests.helpers import get_shared_path
from tests.stepping import DEVICES, Stepper, record_runs
from updatenet import Tracker, UpdateNetError
from updatenet.data.boxes import compute_iou
from updatenet.data.layouts import load_dataset
from updatenet.engine import Engine, Run, resolve_device_config
from updatenet.rules import Calibrated, Control, Evidence, NoUpdate, save_rule
from updatenet.rules.transforms import Calibration
from updatenet.rules.transforms.calibration import compute_view_truths, jitter_targets
from updatenet.runtime import clock
from updatenet.runtime.crops import crop_windows
from updatenet.trackers import load_tracker


def load_nanotrack(device="cpu", compiled=True):
    tracker = load_tracker(get_shared_path("weights/nanotrackv2.pth"))
    return Engine(tracker, resolve_device_config(device, "fp32", compiled=compiled))


def test_every_view_shows_the_target_where_its_truth_says():
    frame = np.zeros((300, 400, 3), np.uint8)
    frame[120:150, 200:220] = 255
    frame[120:150, 200:205, 0] = 0  # a mark on the target's left
    tracker, transform = load_tracker(), Calibration(4)
    truth = tracker.to_target(torch.tensor([[200.0, 120, 20, 30]]))
    windows = transform.compute_view_windows(tracker, truth, 255)
    crops = torch.from_numpy(crop_windows(frame, windows.numpy(), np.zeros((1, 3)), 255))
    views = transform.embed_views(crops, lambda crops: crops.movedim(-1, 2))[0, :, :, 1]
    for group, group_windows in enumerate(windows.view(2, 3, 3, 3)[:, :, 1].tolist()):
        truths = compute_view_truths(tracker, jitter_targets(truth)[:, group], truth, 255)
        boxes, is_mark_on_left = tracker.to_boxes(truths[0]).tolist(), []
        for crop, (left, top, side), box in zip(views[group], group_windows, boxes, strict=True):
            rows, columns = (crop[1] > 127).nonzero().T.numpy() * side / 255
            actual = [left + columns.min(), top + rows.min(), np.ptp(columns), np.ptp(rows)]
            assert actual == pytest.approx(box, abs=0.7)
            mark = (crop[1] - crop[0]).sum(0).argmax() * side / 255
            is_mark_on_left.append(mark < columns.mean())
        assert is_mark_on_left == [True, True, False]


@pytest.mark.parametrize("device", DEVICES)
def test_a_calibrated_nanotrack_stays_nearer_the_start_box_on_a_still_frame(device):
    engine, overlaps = load_nanotrack(device), []
    rules = NoUpdate(), Control(Calibrated())
    for path in sorted(get_shared_path("golden").parent.glob("native/*/*/")):
        for sequence in load_dataset(path):
            frame = next(sequence.frames.read([0]))
            for rule in rules:
                stepper = Stepper(engine, rule, frame, sequence.boxes[0])
                results = [stepper.step(frame) for _ in range(8)]
                overlaps.append(compute_iou(results[-1][:4], sequence.boxes[0]))
    plain, calibrated = np.reshape(overlaps, (-1, 2)).mean(0)
    assert calibrated > plain + 0.03


def test_the_exported_gradient_steps_are_those_of_autograd(sequences, capsys):
    frame, box = next(sequences[0].frames.read([0])), sequences[0].boxes[0]
    exported, eager = (
        Stepper(load_nanotrack(compiled=compiled), Calibrated(), frame, box).get_array("initial")
        for compiled in (True, False)
    )
    assert np.linalg.norm(exported - eager) < 1e-3 * np.linalg.norm(eager)
    assert "eager" not in capsys.readouterr().err


def test_the_average_has_one_weight_at_the_center_and_another_at_the_edge():
    rule, initial, current = Calibrated(rate=1), torch.zeros(1, 2, 5, 5), torch.ones(1, 2, 5, 5)
    rule.offsets.data = torch.tensor([20.0, -20])
    template = rule(rule.start(initial), Evidence(initial, current, torch.ones(1)))["template"]
    assert template[0, 1, 2].tolist() == pytest.approx([0, 0.5, 1, 0.5, 0], abs=1e-6)
    assert torch.equal(template, template.transpose(2, 3))


def test_the_stream_the_engine_and_the_control_start_from_one_calibrated_template(
    engine, sequences, tmp_path
):
    rule, sequence = Calibrated(), sequences[0]
    runs = [Run(item, 0, 12) for item in (rule, Control(rule), NoUpdate())]
    recorder = record_runs(engine, sequence, runs, "template")
    calibrated, control, plain = (recorder.arrays["template"][index, 1] for index in range(3))
    assert np.array_equal(calibrated, control)
    assert 0.01 < np.linalg.norm(calibrated - plain) / np.linalg.norm(plain) < 0.5

    save_rule(tmp_path / "rule.pt", rule, engine.tracker.fingerprint)
    first, *frames = sequence.frames.read(range(13))
    with torch.inference_mode():  # as callers often have it
        tracker = Tracker(update=tmp_path / "rule.pt", device="cpu", precision="fp32")
        tracker.init(first, sequence.boxes[0])
        boxes = [tracker.update(frame) for frame in frames]
    np.testing.assert_allclose(boxes, recorder.tracks[0].boxes[1:], atol=1e-3)


def test_rules_that_start_together_share_a_calibration_and_each_count_its_time(
    engine, sequences, monkeypatch
):
    from updatenet.engine.backends import cpu  # needs OpenVINO, unlike the GPU tests here

    elapsed, initialize_target = [0.0], cpu.initialize_target
    monkeypatch.setattr(clock, "get_time", lambda: elapsed[0])

    def initialize_slowly(program, *arguments):
        elapsed[0] += sum(program.layout.iteration_counts) * engine.backend.worker_count
        return initialize_target(program, *arguments)

    monkeypatch.setattr(cpu, "initialize_target", initialize_slowly)
    rules = Calibrated(), NoUpdate(), Calibrated(rate=0.1)
    tracks = record_runs(engine, sequences[0], [Run(rule, 2, 4) for rule in rules]).tracks
    assert [track.seconds.tolist() for track in tracks] == [[0, 4, 0], [0, 0, 0], [0, 4, 0]]
    assert elapsed[0] == 4 * engine.backend.worker_count


def test_a_tracker_without_a_loss_is_refused(sequences):
    engine = Engine(Pixels({"filters": torch.eye(3)[..., None, None]}))
    with pytest.raises(UpdateNetError, match="needs a tracker that defines `loss`"):
        record_runs(engine, sequences[0], [Run(Calibrated(), 0, 2)])
