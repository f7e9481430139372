"""The pipeline's `export` stage."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.exports import create_objects, write_cvat
from tests.helpers import run_cli
from tests.test_export import SCRIPT
from tests.workspaces import SMALL, edit_workspace, run, run_repro
from updatenet.data.boxes import compute_iou
from updatenet.support.files import read_json


def test_a_missing_extra_is_explained_and_does_not_fail_the_stage(workspace):
    assert "export.enabled is false" in (workspace / "export/NOT_EXPORTED.txt").read_text()
    edit_workspace(workspace, {"export.enabled": True})
    script = "import sys; sys.modules['onnxruntime'] = None; import tasks.export as e; e.main()"
    (workspace / "without_extra.py").write_text(script)
    assert "needs onnxruntime; run `pip install" in run(workspace, "without_extra")
    assert "needs onnxruntime" in (workspace / "export/NOT_EXPORTED.txt").read_text()
    assert read_json(workspace / "metrics/export.json") == {"exported": False}


@pytest.mark.long
def test_a_cvat_export_becomes_a_tracker_that_runs_without_torch(tmp_path, sequences):
    for seed in range(5):
        write_cvat(tmp_path / f"data/{seed:03d}", create_objects(24), seed)
    workspace = tmp_path / "W"
    settings = [f"--set={item}" for item in SMALL if not item.startswith(("export.", "tests="))]
    result = run_cli("init", workspace, "--data", tmp_path / "data", "--stages=1", *settings)
    assert result.code == 0, result.err
    run_repro(workspace, "export")
    metrics = read_json(workspace / "metrics/export.json")
    assert metrics["exported"] and metrics["median_step_difference_px"] < 0.1
    boxes = sequences[1].boxes
    arguments = workspace / "export", str(sequences[1].frames), str(boxes[0].tolist())
    output = subprocess.check_output([sys.executable, "-I", "-c", SCRIPT, *arguments], text=True)
    actual = np.array([json.loads(line)[0][:4] for line in output.splitlines()])
    assert compute_iou(actual, boxes[1:7]).mean() > 0.5
