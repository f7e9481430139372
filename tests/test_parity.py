"""One step at a time against the authors' own code: whole trajectories are chaotic."""

import numpy as np
import pytest
import torch

from benchmarks import baseline
from tests.helpers import get_shared_path
from tests.stepping import Stepper
from updatenet.data.layouts import load_dataset
from updatenet.engine import Engine, resolve_device_config
from updatenet.rules import load_rule
from updatenet.trackers import load_tracker

NARROW = "golden/dasiamrpn_random_narrow.pth"
WEIGHTS = {
    "siamfc_alexnet": "weights/siamfc_alexnet.pth",
    "fdsiamfc_30": "weights/FDSiamfc_30.pth",
    "nanotrackv2": "weights/nanotrackv2.pth",
    "nanotrackv3": "weights/nanotrackv3.pth",
    "dasiamrpn": NARROW,
    "dasiamrpn_updatenet": NARROW,
}
SEQUENCES = {"bag": "native/vot/bag", "Crossing": "native/otb/Crossing"}


def build_engine(prefix, config):
    return Engine(load_tracker(get_shared_path(WEIGHTS[prefix])), config, 1)


def replay_reference(engine, prefix, name, box=None, suffix=""):
    """Return each step's box error, score error and template, from the reference's last state."""
    path = get_shared_path(f"golden/{prefix}_{name}{suffix}.csv")
    golden = np.loadtxt(path, delimiter=",", skiprows=1)
    (sequence,) = load_dataset(get_shared_path(SEQUENCES[name]))
    first, *frames = sequence.frames.read(range(60))
    rule = "none"
    if "updatenet" in prefix:
        rule = get_shared_path("golden/updatenet_random_narrow.pth.tar")
    box = sequence.boxes[0] if box is None else box
    stepper = Stepper(engine, load_rule(rule, engine.tracker), first, box)
    assert stepper.get_array("target").tolist() == pytest.approx(golden[0, [6, 7, 3, 4]], abs=1e-3)
    boxes, scores, templates = [], [], []
    for before, after, frame in zip(golden, golden[1:], frames, strict=False):
        stepper.set_target(before[[6, 7, 3, 4]])
        result = stepper.step(frame)
        boxes.append(np.abs(result[:4] - after[1:5]).max())
        scores.append(abs(result[4] - after[5]))
        templates.append(stepper.get_array("state.template"))
    return np.array(boxes), np.array(scores), templates


@pytest.mark.parametrize("prefix", WEIGHTS)
def test_fp32_steps_match(prefix):
    engine = build_engine(prefix, resolve_device_config("cpu", "fp32"))
    for name in SEQUENCES:
        boxes, scores, _ = replay_reference(engine, prefix, name)
        assert np.median(boxes) < 1e-3
        assert np.quantile(boxes, 0.95) < 0.01
        assert np.median(scores) < 1e-3


@pytest.mark.parametrize("prefix", ["fdsiamfc_30", "nanotrackv3", "dasiamrpn_updatenet"])
def test_batched_steps_match(prefix):
    engine = build_engine(prefix, resolve_device_config("cpu", "fp32", compiled=False))
    assert np.median(replay_reference(engine, prefix, "Crossing")[0]) < 1e-3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("prefix", ["fdsiamfc_30", "nanotrackv2", "nanotrackv3", "dasiamrpn"])
def test_default_precision_stays_within_half_a_pixel(prefix, device):
    engine = build_engine(prefix, resolve_device_config(device))
    assert np.median(replay_reference(engine, prefix, "bag")[0]) < 0.5


def test_bf16_can_be_selected_on_any_processor(capsys):
    engine = build_engine("fdsiamfc_30", resolve_device_config("cpu", "bf16"))
    assert np.median(replay_reference(engine, "fdsiamfc_30", "bag")[0]) < 0.5
    assert "eager" not in capsys.readouterr().err


def test_dasiamrpn_searches_wider_for_a_small_target():
    engine = build_engine("dasiamrpn", resolve_device_config("cpu", "fp32"))
    boxes, _, _ = replay_reference(
        engine, "dasiamrpn", "Crossing", np.array([206.0, 160, 13, 25]), "_small"
    )
    assert np.median(boxes) < 1e-3


def test_updatenet_accumulates_the_authors_templates():
    engine = build_engine("dasiamrpn", resolve_device_config("cpu", "fp32"))
    _, _, templates = replay_reference(engine, "dasiamrpn_updatenet", "bag")
    golden = np.load(get_shared_path("golden/dasiamrpn_updatenet.npz"))
    for frame in (1, 2, 59):
        expected = golden[f"accumulated_{frame}"]
        np.testing.assert_allclose(templates[frame - 1].ravel(), expected.ravel(), atol=1e-3)


@pytest.mark.parametrize("prefix", ["fdsiamfc_30", "dasiamrpn_updatenet"])
@torch.no_grad()
def test_the_benchmarks_baseline_does_the_same_work(prefix):
    golden = np.loadtxt(get_shared_path(f"golden/{prefix}_bag.csv"), delimiter=",", skiprows=1)[
        :, [6, 7, 3, 4]
    ]
    (sequence,) = load_dataset(get_shared_path(SEQUENCES["bag"]))
    kind, rule = baseline.SiamFC, None
    if "updatenet" in prefix:
        kind, rule = baseline.DaSiamRPN, get_shared_path("golden/updatenet_random_narrow.pth.tar")
    tracker, (first, *rest) = (
        kind(get_shared_path(WEIGHTS[prefix]), rule, "cpu"),
        sequence.frames.read(range(8)),
    )
    tracker.init(first, sequence.boxes[0])
    for frame, expected in zip(rest, golden[1:], strict=False):
        tracker.update(frame)
        assert [*tracker.center, *tracker.size] == pytest.approx(expected, abs=0.01)
