"""The TraX server, the VOT toolkit's result files, and its long-term scores."""

import json
import os
import shlex
import struct
import subprocess
import sys

import numpy as np
import pytest
from trax import FileImage, Polygon, Rectangle
from trax.client import Client

from tests.helpers import ROOT, generate_moving_square, run_cli, write_boxes, write_frames
from updatenet import Tracker
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory
from updatenet.evaluation.presence import collect_presence, compute_auroc, compute_calibration_error

FRAMES, BOXES = generate_moving_square(6)
SERVER_COMMAND = [sys.executable, "-m", "updatenet", "trax", "--device=cpu", "--precision=fp32"]


def write_vot_dataset(directory, frames=FRAMES, boxes=BOXES):
    write_frames(directory / "a/color", frames, "{:08d}.png")
    write_boxes(directory / "a/groundtruth.txt", boxes)
    (directory / "a/sequence").write_text("channels.color=color/%08d.png\nformat=default\nfps=30\n")
    (directory / "list.txt").write_text("a\n")
    return directory


def write_binary_result(path, regions):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<hI", 1, len(regions)) + b"".join(regions))


def pack_code(code):
    return struct.pack("<BI", 0, code)


def pack_box(box):
    return struct.pack("<B4f", 1, *box)


def test_the_server_gives_the_boxes_and_presence_of_the_tracker(tmp_path):
    write_frames(tmp_path, FRAMES)
    images = [{"color": FileImage.create(str(path))} for path in sorted(tmp_path.iterdir())]
    tracker = Tracker(device="cpu", precision="fp32")
    polygon = Polygon.create([(10, 20), (30, 20), (30, 40), (10, 40)])
    with subprocess.Popen(SERVER_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        client = Client(stream=(server.stdin.fileno(), server.stdout.fileno()), log=lambda _: None)
        for region, box in [
            (Rectangle.create(*BOXES[0]), BOXES[0]),
            (polygon, (9.5, 19.5, 21, 21)),
        ]:
            client.initialize(images[0], [(region, {})], {})
            tracker.init(FRAMES[0], box)
            for image, frame in zip(images[1:], FRAMES[1:], strict=True):
                ((actual, properties),), _ = client.frame(image, {}, [])
                assert actual.bounds() == pytest.approx(tracker.update(frame), abs=1e-2)
                assert float(properties["confidence"]) == pytest.approx(tracker.presence, abs=1e-3)
        client.quit()
        assert server.wait(60) == 0


def test_binary_results_are_scored_and_damaged_ones_rejected(tmp_path):
    dataset = write_vot_dataset(tmp_path / "data")
    polygon = struct.pack("<BH6f", 2, 3, 12, 20, 32, 20, 20, 40)
    mask = struct.pack("<BhhHHH2H", 3, 14, 20, 20, 20, 2, 0, 400)
    regions = [pack_code(1), polygon, mask, *map(pack_box, BOXES[3:])]
    write_binary_result(tmp_path / "one-pass/unsupervised/a/a_001.bin", regions)
    result = run_cli("score", dataset, tmp_path / "one-pass", "--benchmark=plain", "--json")
    assert result.json["one-pass"]["mean_iou"] == 1

    file = tmp_path / "reset/baseline/a/a_001.bin"
    write_binary_result(file, [*regions[:4], pack_code(2), pack_code(0)])
    assert run_cli("score", dataset, tmp_path / "reset", "--json").json["reset"]["failures"] == 1
    file.write_bytes(file.read_bytes()[:-1])
    assert "a_001.bin, frame 6: damaged" in run_cli("score", dataset, tmp_path / "reset").error
    file.rename(file.with_name("a_00000000.bin"))
    assert "multistart experiment" in run_cli("score", dataset, tmp_path / "reset").error


def test_long_term_scores_are_at_the_best_threshold(tmp_path):
    truth = BOXES.copy()
    truth[3:5] = np.nan
    dataset = write_vot_dataset(tmp_path / "VOT2020-LT", boxes=truth)
    boxes = BOXES.copy()
    boxes[2, 2] = 10  # an overlap of 0.5
    write_binary_result(
        tmp_path / "t/longterm/a/a_001.bin", [pack_code(1), *map(pack_box, boxes[1:])]
    )

    def score_results():
        scores = run_cli("score", dataset, tmp_path / "t", "--json").json["t"]
        return scores["tracking_precision"], scores["tracking_recall"], scores["f_score"]

    assert score_results() == pytest.approx((2.5 / 6, 2.5 / 4, 0.5), abs=1e-6)
    file = tmp_path / "t/longterm/a/a_001_confidence.value"
    file.write_text("\n0.9\n0.6\n0.2\n0.4\n0.8\n")
    assert score_results() == pytest.approx((2.5 / 3, 2.5 / 4, 5 / 7), abs=1e-6)
    file.write_text("\n0.9\nhigh\n")
    assert "line 3: expected a number" in run_cli("score", dataset, tmp_path / "t").error


def test_long_term_results_are_scored_as_they_were_evaluated(tmp_path):
    dataset, options = write_vot_dataset(tmp_path / "data"), ["--benchmark=VOT-LT", "--json"]
    tracked = run_cli("evaluate", dataset, "--out", tmp_path, *options).json["none"]
    scored = run_cli("score", dataset, tmp_path / "none", *options).json["none"]
    assert scored.items() <= tracked.items() and scored["f_score"] > 0.6
    assert np.loadtxt(tmp_path / "none/longterm/a/a_001_confidence.value").min() > 0
    assert "tracking_recall" in run_cli("score", dataset, tmp_path / "none", options[0]).out


def test_presence_is_scored_on_labeled_tracked_frames():
    truth = BOXES.copy()
    truth[3] = np.nan
    sequence = VideoSequence("a", "a", truth, unlabeled=np.arange(6) == 5)
    boxes, status = BOXES.copy(), np.int8([Status.STARTED] + [Status.TRACKED] * 5)
    boxes[4, 0] += 19
    run = Trajectory(0, boxes, status, presence=np.array([1, 0.95, 0.55, 0.55, 0.15, 0.9]))
    presence, is_on_target = collect_presence([sequence], [[run]])
    assert is_on_target.tolist() == [True, True, False, False]
    assert compute_auroc(presence, is_on_target) == 3.5 / 4
    assert compute_calibration_error(presence, is_on_target) == pytest.approx(0.3 / 4)
    assert np.isnan(compute_auroc(presence[:2], is_on_target[:2]))


@pytest.mark.long
@pytest.mark.skipif("VOT_PYTHON" not in os.environ, reason="needs a Python with vot-toolkit")
def test_the_toolkit_runs_the_server_and_agrees_on_the_scores(tmp_path, sequences):
    frames = np.concatenate([list(sequence.frames.read()) for sequence in sequences[:2]])
    boxes = np.concatenate([sequences[0].boxes, np.full((len(sequences[1]), 4), np.nan)])
    dataset = write_vot_dataset(tmp_path / "sequences", frames, boxes)
    (tmp_path / "config.yaml").write_text("{registry: [./trackers.ini], stack: stack.yaml}")
    (tmp_path / "stack.yaml").write_text(
        "{title: t, experiments: {longterm: {type: unsupervised}}}"
    )
    (tmp_path / "trackers.ini").write_text(
        f"[ours]\nprotocol = trax\ntimeout = 300\ncommand = {shlex.join(SERVER_COMMAND)}\n"
    )
    command = [
        os.environ["VOT_PYTHON"],
        ROOT / "tests/vot_toolkit.py",
        tmp_path,
        "ours",
        "longterm",
    ]
    expected = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    result = run_cli("score", dataset, tmp_path / "results/ours", "--benchmark=vot-lt", "--json")
    assert {name: result.json["ours"][name] for name in expected} == pytest.approx(
        expected, abs=1e-6
    )
