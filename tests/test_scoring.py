import csv
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import ROOT, get_shared_path, run_cli, write_boxes, write_sequence
from updatenet.data.boxes import boxes_to_polygons
from updatenet.evaluation.pixel_overlap import compute_pixel_overlap

ARCHIVES = {
    "vot2018": "vot2018",
    "otb100": "otb",
    "lasot": "lasot",
    "trackingnet-dummy": "trackingnet",
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_official_scores_are_reproduced(scores, name):
    expected = json.loads(get_shared_path("scores/expected.json").read_text())
    directories = [scores / name / "results" / tracker for tracker in expected[name]]
    result = run_cli(
        "score", scores / name / "dataset", *directories, "--benchmark", ARCHIVES[name], "--json"
    )
    for tracker, metrics in expected[name].items():
        actual = {metric: result.json[tracker][metric] for metric in metrics}
        assert actual == pytest.approx(metrics, abs=expected["tolerance"])
    assert ("a9jgDU5THOU_0.txt is missing" in result.err) == (name == "trackingnet-dummy")


def rasterize_polygon(polygon, width, height):
    """Rasterize `polygon` row by row, as the specification does."""
    points = [int(math.copysign(math.floor(abs(value) + 0.5), value)) for value in polygon]
    corners, covered = list(zip(points[::2], points[1::2], strict=True)), set()
    for row in range(height):
        columns = [
            int(x1 + (row - y1) * (x2 - x1) / (y2 - y1))
            for (x1, y1), (x2, y2) in zip(corners, corners[-1:] + corners, strict=False)
            if y1 != y2 and min(y1, y2) <= row <= max(y1, y2)
        ]
        if len(set(columns)) > 1:
            covered |= {
                (row, x) for x in range(max(min(columns), 0), min(max(columns), width - 1) + 1)
            }
    return covered


def test_pixel_overlap_counts_the_pixels():
    rng = np.random.default_rng(0)
    boxes = boxes_to_polygons(
        np.hstack([rng.uniform(-8, 25, (300, 2)), rng.uniform(10, 30, (300, 2))])
    )
    rotations = np.exp(1j * rng.uniform(0, 7, (300, 1)))
    rotated = ((boxes[::-1].copy().view(complex) - (20 + 15j)) * rotations + (20 + 15j)).view(float)
    actual = compute_pixel_overlap(boxes, rotated, (40, 30))
    pairs = [
        (rasterize_polygon(a, 40, 30), rasterize_polygon(b, 40, 30))
        for a, b in zip(boxes, rotated, strict=True)
    ]
    expected = np.array([len(a & b) / max(len(a | b), 1) for a, b in pairs])
    assert (actual > 0).sum() > 150
    np.testing.assert_allclose(actual[actual > 0], expected[actual > 0])
    assert expected[actual == 0].max() < 0.05  # hulls that only touch count as no overlap


def test_eao_matches_a_closed_form(tmp_path):
    """50 exact frames, a failure, then 345 frames that overlap by a third."""
    write_boxes(tmp_path / "data/a/groundtruth.txt", ["10,10,9,9"] * 402)
    (tmp_path / "data/a/sequence").write_text("width=100\nheight=100\n")
    rows = [1, *["10,10,9,9"] * 50, 2, 0, 0, 0, 0, 1, *["15,10,9,9"] * 345]
    write_boxes(tmp_path / "T/baseline/a/a_001.txt", rows)
    for benchmark, lengths in [("vot2018", range(100, 357)), ("vot2016", range(108, 372))]:
        curve = [(50 / (n - 1) + 1 / 3) / 2 if n <= 346 else 50 / (n - 1) for n in lengths]
        arguments = "score", tmp_path / "data", tmp_path / "T", "--benchmark", benchmark
        actual = run_cli(*arguments, "--json").json["T"]
        assert actual["eao"] == pytest.approx(np.mean(curve), abs=1e-6)
        assert actual["accuracy"] == pytest.approx((41 + 336 / 3) / (41 + 336), abs=1e-6)
        assert actual["robustness"] == pytest.approx(100 / 402, abs=1e-6)
        assert f"lengths {lengths[0]} to {lengths[-1]}" in run_cli(*arguments).out


@pytest.fixture
def scoring_directory(tmp_path):
    for name in ("a", "b", "=1+1"):
        boxes = write_sequence(tmp_path / "data" / name)
        write_boxes(tmp_path / "exact" / f"{name}.txt", boxes)
        write_boxes(
            tmp_path / "shifted" / f"{name}.txt", boxes + np.array([10 * (name != "a"), 0, 0, 0])
        )
    (tmp_path / "data/b/attributes.txt").write_text("night; rain\n")
    return tmp_path


def test_differences_are_paired_and_tables_are_written(scoring_directory):
    actual = run_cli(
        "score",
        scoring_directory / "data",
        scoring_directory / "exact",
        scoring_directory / "shifted",
        "--json",
        "--out",
        scoring_directory / "output",
    ).json
    assert actual["exact"]["success"] == pytest.approx(20 / 21, abs=1e-6)
    gains = [actual["shifted"][f"mean_iou_gain{suffix}"] for suffix in ("", "_low", "_high")]
    assert gains == pytest.approx(-4 / 9 + 4.30265 * np.array([0, -2, 2]) / 9, abs=1e-5)
    assert actual["shifted"]["precision_gain_low"] == actual["shifted"]["precision_gain_high"] == 0

    def read_table(name, key):
        rows = csv.DictReader((scoring_directory / "output" / name).read_text().splitlines())
        return {row[key]: float(row["mean_iou"]) for row in rows if row["name"] == "shifted"}

    third = pytest.approx(1 / 3, abs=1e-6)
    assert read_table("per_sequence.csv", "sequence") == {"a": 1, "b": third, "'=1+1": third}
    assert read_table("per_attribute.csv", "attribute")["rain"] == third


def test_missing_and_short_results_are_listed_not_scored(scoring_directory):
    (scoring_directory / "shifted/a.txt").unlink()
    write_boxes(scoring_directory / "shifted/b.txt", ["1,2,3,4"] * 2)
    error = run_cli("score", scoring_directory / "data", scoring_directory / "shifted").error
    assert "a.txt is missing" in error and "b.txt has 2 lines for 6 frames" in error
    assert (
        "missing"
        in run_cli(
            "score",
            scoring_directory / "data",
            scoring_directory / "data",
            "--benchmark",
            "trackingnet",
        ).error
    )


def test_third_parties_file_names_and_separators_are_read(scoring_directory):
    (scoring_directory / "exact/B.txt").write_text(
        (scoring_directory / "exact/b.txt").read_text().replace(",", " ")
    )
    (scoring_directory / "exact/b.txt").unlink()
    assert (
        run_cli("score", scoring_directory / "data", scoring_directory / "exact", "--json").json[
            "exact"
        ]["mean_iou"]
        == 1
    )


def test_a_wrong_benchmark_is_explained(scoring_directory):
    arguments = "score", scoring_directory / "data", scoring_directory / "exact", "--benchmark"
    assert "vot2018, vot2019" in run_cli(*arguments, "vot2O18").error
    assert "not a reset-protocol result" in run_cli(*arguments, "vot2018").error


def test_scoring_imports_no_tracking_code(scoring_directory):
    code = (
        "import atexit, sys; from updatenet.cli import main;"
        "atexit.register(lambda: print({'torch', 'updatenet.engine'} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", code, "score", "data", "exact", "--out", "output"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output(command, cwd=scoring_directory, env=environment, text=True)
    assert output.endswith("set()\n")
