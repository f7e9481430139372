"""`updatenet export`: its graphs reproduce the engine, and its runtime.py needs no torch."""

import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from tests.helpers import get_shared_path, run_cli
from updatenet import Tracker
from updatenet.export import writer
from updatenet.export.parity import compare_with_engine
from updatenet.export.tuning import tune_tracker
from updatenet.rules import Rule, load_rule
from updatenet.trackers import load_tracker

# Tracks in a process that can import only the three packages.
SCRIPT = """
import json, sys

class Blocker:
    def find_spec(self, name, *_):
        allowed = {*sys.stdlib_module_names, "numpy", "cv2", "onnxruntime", "runtime"}
        if name.partition(".")[0] not in allowed:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Blocker())
directory, video, box = sys.argv[1:]
sys.path.insert(0, directory)
import cv2, runtime

video, box = cv2.VideoCapture(video), json.loads(box)
single, multi, frame = runtime.Tracker(directory), runtime.MultiTracker(directory), video.read()[1]
single.init(frame, box)
assert [multi.add(frame, (5, 5, 30, 30)), multi.add(frame, box)] == [1, 2]
for _ in range(6):
    frame = video.read()[1]
    rows = [*single.update(frame), single.presence], [*multi.update(frame)[2], multi.presence[2]]
    print(json.dumps(rows))
"""


class Eager(Rule):
    def forward(self, memory, evidence):
        return memory


class Branching(Rule):
    exportable = True

    def forward(self, memory, evidence):
        return {"template": evidence.current} if evidence.confidence.item() > 0.5 else memory


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "é"
    assert run_cli("export", "--update=auto", "--out", directory).code == 0
    return directory


def test_the_runtime_gives_the_librarys_boxes_with_only_three_packages(export_directory, sequences):
    sequence, tracker = sequences[1], Tracker(None, "auto", device="cpu", precision="fp32")
    first, *frames = sequence.frames.read(range(7))
    tracker.init(first, sequence.boxes[0])
    arguments = export_directory, str(sequence.frames), str(sequence.boxes[0].tolist())
    output = subprocess.check_output([sys.executable, "-I", "-c", SCRIPT, *arguments], text=True)
    for frame, line in zip(frames, output.splitlines(), strict=True):
        expected = [*tracker.update(frame), tracker.presence]
        np.testing.assert_allclose(json.loads(line), [expected, expected], atol=0.01)


def test_the_comparison_detects_a_changed_graph(export_directory, sequences, tmp_path):
    tracker, directory = load_tracker(), shutil.copytree(export_directory, tmp_path / "copy")
    arguments = tracker, load_rule("auto", tracker), directory, sequences[:1], 8
    metrics = compare_with_engine(*arguments)
    assert metrics["step_count"] == 7 and metrics["median_step_difference_px"] < 1e-3
    assert metrics["export_mean_iou"] == pytest.approx(metrics["engine_mean_iou"], abs=0.005)
    model = onnx.load(directory / "locate.onnx")
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:  # the convolutions' weights
            flipped = onnx.numpy_helper.to_array(tensor)[..., ::-1]
            tensor.CopyFrom(onnx.numpy_helper.from_array(flipped, tensor.name))
    onnx.save(model, directory / "locate.onnx")
    assert compare_with_engine(*arguments)["median_step_difference_px"] > 0.1


def test_the_manifest_describes_every_file_and_none_names_this_machine(export_directory):
    manifest = json.loads((export_directory / "manifest.json").read_text())
    assert set(manifest["graphs"]) == {path.name for path in export_directory.glob("*.onnx")}
    locate = manifest["graphs"]["locate.onnx"]
    assert locate["inputs"]["in.crops"] == {"dtype": "uint8", "shape": [1, 3, 255, 255, 3]}
    assert locate["outputs"]["out.result"]["shape"] == [1, 7]
    assert not any(b"site-packages" in path.read_bytes() for path in export_directory.glob("*.*"))


def test_the_runtime_has_no_undefined_name(export_directory):
    command = "ruff", "check", "--isolated", "--no-cache", "--select=F", "--target-version=py310"
    subprocess.run([sys.executable, "-m", *command, export_directory / "runtime.py"], check=True)


def test_the_runtime_names_a_missing_or_damaged_file(export_directory, tmp_path):
    runtime = runpy.run_path(str(export_directory / "runtime.py"))
    with pytest.raises(runtime["UpdateNetError"], match=r"manifest\.json: missing or damaged"):
        runtime["Tracker"](tmp_path)
    directory = shutil.copytree(export_directory, tmp_path / "copy")
    (directory / "start.onnx").write_bytes(b"damaged")
    with pytest.raises(runtime["UpdateNetError"], match=r"start\.onnx: cannot be loaded"):
        runtime["Tracker"](directory)


def test_a_failed_export_names_its_cause_and_changes_nothing(tmp_path, monkeypatch):
    def get_error(update):
        return run_cli("export", "--update", update, "--out", tmp_path).error

    (tmp_path / "runtime.py").write_text("mine")
    assert "would overwrite runtime.py" in get_error("auto")
    assert "the rule Eager is not exportable" in get_error(f"{__name__}:Eager")
    monkeypatch.setattr(writer, "find_spec", lambda name: name != "onnxscript")
    assert "needs onnxscript; run `pip install 'updatenet[export]'`" in get_error("auto")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.long
def test_a_rule_that_reads_a_tensor_on_the_host_is_refused(tmp_path):
    result = run_cli("export", "--update", f"{__name__}:Branching", "--out", tmp_path / "o")
    assert "cannot export update.onnx" in result.error and not (tmp_path / "o").exists()


@pytest.mark.parametrize("weights", ["nanotrackv3.pth", "object_tracking_vittrack_2023sep.onnx"])
def test_tuning_keeps_the_features(weights):
    tracker = load_tracker(get_shared_path(f"weights/{weights}"))
    crops = torch.rand(2, 3, tracker.exemplar_size, tracker.exemplar_size) * 255
    expected = tracker.embed(crops)
    torch.testing.assert_close(tune_tracker(tracker).embed(crops), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("weights", "update"),
    [
        ("FDSiamfc_15.pth", "none"),
        ("FDSiamfc_15.pth", "learned-discriminant"),
        ("nanotrackv2.pth", "learned-calibrated"),
        ("nanotrackv3.pth", "auto"),
        ("object_tracking_vittrack_2023sep.onnx", "auto"),
    ],
)
def test_each_family_exports_with_its_calibration(weights, update, sequences, tmp_path):
    tracker = load_tracker(get_shared_path(f"weights/{weights}"))
    rule = load_rule(update, tracker)
    torch.manual_seed(0)
    for parameter in rule.parameters():  # untrained, the networks' outputs are zero
        parameter.data += 0.02 * torch.randn_like(parameter)
    writer.write_export(tracker, rule, tmp_path)
    metrics = compare_with_engine(tracker, rule, tmp_path, sequences, 12)
    assert metrics["median_step_difference_px"] < 1e-3
    assert metrics["export_mean_iou"] == pytest.approx(metrics["engine_mean_iou"], abs=0.005)
