import numpy as np
import pytest
import torch

from tests.helpers import get_shared_path
from updatenet.data.layouts import load_dataset
from updatenet.devices import resolve_device_config
from updatenet.engine import Engine
from updatenet.rules import Calibrated, load_rule
from updatenet.runtime.cpu import initialize_target, step_target
from updatenet.runtime.crops import crop_windows
from updatenet.trackers import load_tracker

WEIGHTS = "weights/object_tracking_vittrack_2023sep.onnx"
SEQUENCES = {"bag": "native/vot/bag", "Crossing": "native/otb/Crossing"}


@pytest.fixture(scope="module")
def tracker():
    return load_tracker(get_shared_path(WEIGHTS))


@pytest.fixture(scope="module")
def vittrack_engine(tracker):
    return Engine(tracker, resolve_device_config("cpu", "fp32"))


def read_frames(name, frame_count):
    (sequence,) = load_dataset(get_shared_path(SEQUENCES[name]))
    return list(sequence.frames.read(range(frame_count))), sequence.boxes


def crop_frame(frame, windows, size):
    """Return (1, 3, size, size) BGR pixels."""
    crops = crop_windows(frame, windows.view(1, 1, 3).numpy(), np.zeros((1, 3)), size)
    return torch.from_numpy(crops[0]).permute(0, 3, 1, 2).float()


def crop_inputs(tracker):
    """Return an exemplar and a later search region of `bag`, and the targets of both frames."""
    frames, boxes = read_frames("bag", 3)
    target, truth = tracker.to_target(torch.tensor(boxes[[0, 2]]).float()).chunk(2)
    exemplar = crop_frame(frames[0], tracker.compute_exemplar_window(target), 128)
    search = crop_frame(frames[2], tracker.compute_search_windows(target, 256), 256)
    return exemplar, search, target, truth


def test_maps_match_onnx_runtime(tracker):
    onnxruntime = pytest.importorskip("onnxruntime")
    exemplar, search, _, _ = crop_inputs(tracker)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    inputs = {
        name: ((crop.flip(1) / 255 - mean) / std).contiguous().numpy()
        for name, crop in (("template", exemplar), ("search", search))
    }
    session = onnxruntime.InferenceSession(
        get_shared_path(WEIGHTS), providers=["CPUExecutionProvider"]
    )
    expected = np.concatenate(session.run(None, inputs), 1)

    (outputs,) = tracker.match(tracker.embed(search)[:, None], tracker.embed(exemplar))
    actual = torch.cat([outputs[:, :3].sigmoid().clamp(1e-4, 0.9999), outputs[:, 3:]], 1)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_cpu_form_decodes_the_same_box_at_every_cell(tracker):
    """Near the border, the cell's receptive field includes each layer's zero padding."""
    exemplar, search, target, _ = crop_inputs(tracker)
    features, template = tracker.embed(search)[:, None], tracker.embed(exemplar)
    features, bounds = torch.cat([features, features.flip(4)]), torch.tensor([[1e4, 1e4]] * 2)
    template, target = template.expand(2, -1, -1, -1), target.expand(2, -1) + 500
    original = load_tracker(get_shared_path(WEIGHTS))
    for window in [tracker.window, *torch.eye(256)[[0, 9, 15, 35, 127, 228, 240, 255]]]:
        original.window = window
        actual, expected = (
            original.decode(target, bounds, *network.match(features, template))
            for network in (original.optimize_for_cpu(), original)
        )
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("name", SEQUENCES)
def test_steps_match_opencv(tracker, vittrack_engine, name):
    """OpenCV's state is an integer box, so the boxes agree to about a pixel."""
    golden = np.loadtxt(get_shared_path(f"golden/vittrack_{name}.csv"), delimiter=",", skiprows=1)
    frames, _ = read_frames(name, len(golden))
    program = vittrack_engine.backend.get_program(load_rule("none", tracker), 256)
    state = program.start(initialize_target(program, frames[0], golden[0, 1:5]))
    results = []
    for frame, previous in zip(frames[1:], golden, strict=False):
        target = tracker.to_target(torch.tensor(previous[None, 1:5]).float())
        windows = tracker.compute_search_windows(target, 256)
        inputs = state | {"target": target.numpy(), "windows": windows.numpy()}
        results.append(step_target(program, frame, inputs, 0)["result"][0, :5])
    errors = np.abs(results - golden[1:, 1:])
    assert np.median(errors[:, :4].max(1)) < 1.5
    assert np.quantile(errors[:, :4].max(1), 0.9) < 2.5
    assert np.median(errors[:, 4]) < 0.02


def test_default_rule_compiles_and_matches_eager_torch(tracker, vittrack_engine, capsys):
    rule = load_rule("auto", tracker)
    assert isinstance(rule, Calibrated)
    frames, boxes = read_frames("bag", 1)
    state = initialize_target(vittrack_engine.backend.get_program(rule, 256), frames[0], boxes[0])
    assert "notice" not in capsys.readouterr().err

    eager = load_tracker(get_shared_path(WEIGHTS))
    eager.exportable = False
    program = Engine(eager, vittrack_engine.device_config).backend.get_program(rule, 256)
    expected = initialize_target(program, frames[0], boxes[0])["initial"]
    assert np.abs(state["initial"] - state["current"]).max() > 0.1
    np.testing.assert_allclose(state["initial"].ravel(), expected.ravel(), atol=5e-3)


@pytest.mark.parametrize("method", ["loss", "compute_training_loss"])
def test_loss_is_lowest_at_the_predicted_box(tracker, method):
    compute_loss = getattr(tracker, method)
    exemplar, search, target, _ = crop_inputs(tracker)
    maps = tracker.match(tracker.embed(search)[:, None], tracker.embed(exemplar))
    predicted, _, _ = tracker.decode(target, torch.tensor([[1e4, 1e4]]), *maps)
    expected = compute_loss(target, predicted, *maps)
    for change in 20 * torch.cat([torch.eye(4), -torch.eye(4)]):
        assert compute_loss(target, predicted + change, *maps) > expected + 0.03


@pytest.mark.parametrize(
    ("center", "expected"),
    [((50, 40), [30, 20, 40, 40]), ((5, 75), [0, 55, 25, 25]), ((-60, 200), [0, 70, 10, 10])],
)
def test_boxes_are_clipped_to_the_frame(tracker, center, expected):
    outputs = torch.zeros(1, 5, 16, 16)  # size 0.5 of the 80-pixel window, at the crop's center
    outputs[0, 0, 8, 8] = 9
    target = torch.tensor([[*center, 20.0, 20.0]])
    moved, _, _ = tracker.decode(target, torch.tensor([[100.0, 80.0]]), outputs)
    assert tracker.to_boxes(moved)[0].tolist() == expected


def test_half_precision_stays_within_half_a_pixel(tracker):
    exemplar, search, target, _ = crop_inputs(tracker)
    targets = []
    for dtype in (torch.float32, torch.float16):
        network = load_tracker(get_shared_path(WEIGHTS)).to(dtype)
        features, template = network.embed(search.to(dtype)), network.embed(exemplar.to(dtype))
        (outputs,) = network.match(features[:, None], template)
        targets.append(tracker.decode(target, torch.tensor([[1e4, 1e4]]), outputs.float())[0])
    torch.testing.assert_close(*targets, atol=0.5, rtol=0)
