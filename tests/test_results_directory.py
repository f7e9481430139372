"""What `evaluate --out` and `score --out` keep, replace and refuse."""

import json
import shutil

import numpy as np
import pytest
import torch

from tests.helpers import run_cli, write_boxes, write_sequence
from updatenet import UpdateNetError
from updatenet.evaluation.results_directory import MANIFEST_FILE, ResultsDirectory
from updatenet.trackers import DEMO_WEIGHTS


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_results(directory):
    return {
        name: data.decode() for name, data in read_files(directory).items() if name.endswith(".txt")
    }


def publish(directory, weights, files):
    output = ResultsDirectory(
        directory, {"tracker": weights}, frozenset(name.split("/")[0] for name in files)
    )
    output.validate()
    with output.publish() as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def test_rules_accumulate_within_one_setup_only(tmp_path, capsys):
    publish(tmp_path, "A", {"none/a.txt": "1"})
    publish(tmp_path, "A", {"linear/a.txt": "2"})
    publish(tmp_path, "A", {"linear/a.txt": "2"})
    assert read_results(tmp_path) == {"none/a.txt": "1", "linear/a.txt": "2"}
    assert not capsys.readouterr().err
    (tmp_path / "none/notes.txt").write_text("mine")
    publish(tmp_path, "B", {"linear/a.txt": "3"})
    assert read_results(tmp_path) == {
        "linear/a.txt": "3",
        "none/notes.txt": "mine",
        ".superseded/1/none/a.txt": "1",
        ".superseded/1/linear/a.txt": "2",
    }
    assert "another tracker (linear, none)" in capsys.readouterr().err


def test_an_edited_result_is_backed_up(tmp_path):
    publish(tmp_path, "A", {"none/a.txt": "1"})
    (tmp_path / "none/a.txt").write_text("edited")
    publish(tmp_path, "A", {"none/a.txt": "1"})
    assert read_results(tmp_path) == {"none/a.txt": "1", ".superseded/1/none/a.txt": "edited"}


@pytest.mark.parametrize("name", ["scores.json", "curves.csv", "none/a.txt", "none"])
def test_a_foreign_file_is_never_overwritten(tmp_path, name):
    write_boxes(tmp_path / name, ["1,2,3,4"])
    with pytest.raises(UpdateNetError, match="did not write"):
        publish(tmp_path, "A", {"none/a.txt": "1"})
    assert read_files(tmp_path) == {name: b"1,2,3,4\n"}


@pytest.fixture
def dataset(tmp_path):
    write_sequence(tmp_path / "data/a")
    return tmp_path / "data"


def test_evaluate_separates_datasets_and_protocols(dataset, tmp_path):
    output = tmp_path / "output"

    def evaluate(rule, *options):
        assert run_cli("evaluate", dataset, "--out", output, "--update", rule, *options).code == 0
        return sorted(path.name for path in output.glob("[!.]*/"))

    assert evaluate("none") == ["none"]
    manifest = (output / MANIFEST_FILE).read_bytes()
    shutil.rmtree(output)
    assert evaluate("none") == ["none"] and (output / MANIFEST_FILE).read_bytes() == manifest
    assert evaluate("linear:0.1") == ["linear-0.1", "none"]
    assert evaluate("none", "--protocol", "reset") == ["none"]
    write_sequence(dataset / "a", name="{:04d}.png", count=7)
    assert evaluate("linear:0.1", "--protocol", "reset") == ["linear-0.1"]


def test_evaluate_never_compares_across_weights(dataset, tmp_path):
    weights, output = torch.load(DEMO_WEIGHTS, weights_only=True), tmp_path / "output"
    weights["backbone.conv5.0.bias"] += 0.01
    torch.save(weights, tmp_path / "other.pt")
    arguments = "evaluate", dataset, "--out", output
    assert run_cli(*arguments).code == 0
    result = run_cli(*arguments, "--weights", tmp_path / "other.pt", "--update", "linear:0.01")
    assert "another tracker (none)" in result.err
    result = run_cli("score", dataset, output / "none", output / "linear-0.01")
    assert "none: no such results directory" in result.error


def test_evaluate_extends_a_directory_without_a_manifest(dataset, tmp_path):
    """Version 0.2 wrote none, and its scores.json lists only the last run's rules."""
    output = tmp_path / "output"
    arguments = "evaluate", dataset, "--out", output, "--update"
    for rule in ("none", "linear:0.1"):
        run_cli(*arguments, rule)
    shutil.rmtree(output / ".tracks")
    (output / ".tracks").mkdir()
    boxes = np.loadtxt(output / "none/a.txt", delimiter=",")
    np.savez(output / ".tracks/0.npz", boxes=boxes, status=np.full(len(boxes), 3))
    write_boxes(output / "other-tracker/a.txt", ["1,2,3,4"])
    (output / MANIFEST_FILE).unlink()
    expected = read_results(output)
    assert "did not record the setup of none" in run_cli(*arguments, "linear:0.2").err
    assert read_results(output).items() > expected.items()
    assert run_cli(*arguments, "none", "--protocol", "reset").code == 0
    assert sorted(path.name for path in output.glob("[!.]*/")) == ["none", "other-tracker"]


def test_score_replaces_only_its_own_tables(dataset, tmp_path):
    write_boxes(tmp_path / "T/a.txt", ["10,20,20,20"] * 6)
    output = tmp_path / "output"
    arguments = "score", dataset, tmp_path / "T", "--out", output
    assert run_cli(*arguments).code == run_cli(*arguments, "--benchmark", "otb").code == 0

    record = json.loads((output / "scores.json").read_text())  # convert to version 0.2's output
    del record["unscored_sequences"], record["unlabeled_frames"]
    (output / "scores.json").write_text(json.dumps(record))
    (output / ".updatenet-score.json").unlink()
    assert run_cli(*arguments).code == 0

    (output / "curves.csv").write_text("mine")
    expected = read_files(output)
    assert "curves.csv" in run_cli(*arguments).error and read_files(output) == expected
