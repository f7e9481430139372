import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from got10k.datasets import OTB
from got10k.experiments import ExperimentGOT10k, ExperimentOTB

from examples.got10k_adapter import UpdateNetTracker
from tests.helpers import (
    generate_moving_square,
    get_shared_path,
    run_cli,
    write_boxes,
    write_frames,
    write_sequence,
)
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.rules import NoUpdate
from updatenet.trackers import DEMO_WEIGHTS


def test_multi_start_spreads_four_runs_over_present_frames(sequences):
    boxes = np.ones((351, 4))
    sequence = replace(sequences[0], annotation=boxes)
    spans = [(run.first, run.last) for run in EvaluationProtocol().list_runs(sequence, NoUpdate())]
    assert spans == [(0, 200), (100, 300), (200, 350), (300, 350)]
    sequence = replace(sequence, hidden=np.arange(351) < 150)
    assert [run.first for run in EvaluationProtocol().list_runs(sequence, NoUpdate())] == [
        150,
        200,
        250,
        300,
    ]
    sequence = replace(sequences[0], annotation=boxes[:30])
    assert [run.first for run in EvaluationProtocol().list_runs(sequence, NoUpdate())] == [0]


def test_scoring_multi_start_files_points_to_their_scores(tmp_path):
    write_sequence(tmp_path / "data/a", 14)
    run_cli("evaluate", tmp_path / "data", "--protocol", "multi-start", "--out", tmp_path)
    result = run_cli("score", tmp_path / "data", tmp_path / "none")
    assert result.code and "contains multi-start results" in result.err
    assert (tmp_path / "scores.json").is_file()


def test_the_reset_protocol_writes_vots_codes(tmp_path):
    boxes = write_sequence(tmp_path / "data/a", 14)
    boxes[3] = 70, 50, 10, 10
    write_boxes(tmp_path / "data/a/groundtruth.txt", boxes)
    actual = run_cli(
        "evaluate", tmp_path / "data", "--protocol", "reset", "--out", tmp_path, "--json"
    ).json
    lines = (tmp_path / "none/baseline/a/a_001.txt").read_text().split()
    assert "".join("b" if "," in line else line for line in lines) == "1bb200001bbbbb"
    assert actual["none"]["failures"] == 1


def test_a_rerun_reuses_only_valid_cached_tracks(clips, tmp_path):
    data, output = shutil.copytree(clips, tmp_path / "data"), tmp_path / "out"

    def count_new_tracks(*options):
        before = {file: file.stat().st_mtime_ns for file in output.glob(".tracks/*")}
        assert run_cli("evaluate", data, "--out", output, *options).code == 0
        return sum(before.get(file) != file.stat().st_mtime_ns for file in output.glob(".tracks/*"))

    assert count_new_tracks() == 3
    (result, *_), (cached, *_) = sorted(output.glob("none/*")), output.glob(".tracks/*")
    text = result.read_text()
    result.unlink()
    cached.write_bytes(cached.read_bytes()[:100])
    assert count_new_tracks() == 1 and result.read_text() == text
    assert count_new_tracks("--update", "none", "--update", "linear:0.1") == 3
    assert count_new_tracks("--protocol", "reset") == 3

    truth = next(data.glob("*/groundtruth.txt"))
    truth.write_text("100,100,40,40\n" + truth.read_text().partition("\n")[2])
    assert count_new_tracks() == 1
    weights = torch.load(DEMO_WEIGHTS, weights_only=True)
    weights["backbone.conv5.0.bias"] += 0.01
    torch.save(weights, tmp_path / "w.pt")
    recorded = json.loads((output / "scores.json").read_text())["tracker"]
    assert count_new_tracks("--weights", tmp_path / "w.pt") == 3
    assert json.loads((output / "scores.json").read_text())["tracker"] != recorded


@pytest.mark.parametrize("benchmark", ["trackingnet", "got10k"])
def test_a_submission_is_written_only_for_the_whole_test_set(tmp_path, benchmark):
    frames, boxes = generate_moving_square(2)
    data, output, expected = tmp_path / "TEST", tmp_path / "out", set()

    def add_sequence(number):
        if benchmark == "got10k":
            name = f"GOT-10k_Test_{number:06d}"
            images, truth = data / name, data / name / "groundtruth.txt"
            expected.update({f"{name}/{name}_001.txt", f"{name}/{name}_time.txt"})
        else:
            images, truth = data / f"frames/-v{number}", data / f"anno/-v{number}.txt"
            expected.add(truth.name)
        write_frames(images, frames, "{}.jpg")
        write_boxes(truth, boxes[:1])

    add_sequence(0)
    assert "give --out" in run_cli("evaluate", data).error
    assert "none.zip was not written" in run_cli("evaluate", data, "--out", output).err
    assert not (output / "none.zip").exists()
    for number in range(BENCHMARKS[benchmark].submission_size):
        add_sequence(number)
    assert run_cli("evaluate", data, "--out", output).code == 0
    with zipfile.ZipFile(output / "none.zip") as archive:
        assert set(archive.namelist()) == expected
        assert all(len(archive.read(name).split()) == 2 for name in expected)


def test_the_got10k_package_gives_our_otb_results_the_same_scores(tmp_path, monkeypatch):
    root, names = get_shared_path("native/otb"), ["Crossing", "Diving", "Dog"]
    weights = get_shared_path("weights/nanotrackv2.pth")
    actual = run_cli(
        "evaluate", root, "--weights", weights, "--out", tmp_path / "OTB2015", "--json"
    ).json["none"]
    monkeypatch.setattr(OTB, "_download", lambda *_: None)
    monkeypatch.setitem(OTB._OTB__version_dict, 2015, names)
    monkeypatch.setattr(ExperimentOTB, "plot_curves", lambda *_: None)
    expected = ExperimentOTB(str(root), 2015, str(tmp_path), str(tmp_path)).report(["none"])["none"]
    assert expected["overall"]["success_score"] == pytest.approx(actual["success"], abs=1e-6)
    assert expected["overall"]["precision_score"] == pytest.approx(actual["precision"], abs=1e-6)


def test_the_tracker_runs_in_a_got10k_experiment_with_the_same_scores(
    sequences, tmp_path, monkeypatch
):
    names = [f"GOT-10k_Val_00000{number}" for number in range(2)]
    for name, sequence in zip(names, sequences, strict=False):
        directory = tmp_path / "data/val" / name
        write_frames(directory, sequence.frames.read(range(20)), "{:08d}.jpg")
        write_boxes(directory / "groundtruth.txt", [*sequence.boxes[:19], (-30, 100, 400, 200)])
        for label in ("cover", "absence", "cut_by_image"):
            write_boxes(directory / f"{label}.label", [8] * 5 + [0] + [8] * 14)
        (directory / "meta_info.ini").write_text("[METAINFO]\nresolution: (320, 240)\n")
    write_boxes(tmp_path / "data/val/list.txt", names)
    monkeypatch.setattr(ExperimentGOT10k, "plot_curves", lambda *_: None)
    experiment = ExperimentGOT10k(str(tmp_path / "data"), "val", str(tmp_path), str(tmp_path))
    experiment.run(UpdateNetTracker("adapter", None, "linear:0.1"))
    actual = run_cli(
        "evaluate",
        tmp_path / "data",
        "--update",
        "linear:0.1",
        "--out",
        tmp_path / "GOT-10k",
        "--json",
    )
    for name, tolerance in [("linear-0.1", 1e-6), ("adapter", 0.01)]:
        expected = experiment.report([name])[name]["overall"]
        assert expected["ao"] == pytest.approx(actual.json["linear:0.1"]["ao"], abs=tolerance)
        assert expected["sr"] == pytest.approx(actual.json["linear:0.1"]["sr50"], abs=tolerance)
