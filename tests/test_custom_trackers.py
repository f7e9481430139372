"""A user's tracker: several feature levels, its own crop sizes, and a failed export."""

import shutil

import numpy as np
import pytest
import torch

from examples.three_level_tracker import ThreeLevels
from tests.helpers import ROOT, generate_moving_square
from tests.workspaces import make_workspace, run_repro
from updatenet import Tracker, open_store
from updatenet.rules import Calibrated, load_rule
from updatenet.trackers import load_tracker

FAMILY = "examples.three_level_tracker:ThreeLevels"


class Eager(ThreeLevels):
    exportable = False


class HostReading(ThreeLevels):
    """Declares `exportable`, although several of its compiled functions branch on a value."""

    def embed(self, crops):
        return super().embed(crops if crops.max().item() <= 255 else crops / 257)


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    torch.save(ThreeLevels().state_dict(), tmp_path / "levels.pt")
    return tmp_path / "levels.pt"


def track_square(weights, family, update):
    """Return the tracked boxes and the true ones."""
    (first, *frames), boxes = generate_moving_square(12)
    tracker = Tracker(weights, update, tracker=family, device="cpu", precision="fp32")
    tracker.init(first, boxes[0])
    return np.array([tracker.update(frame) for frame in frames]), boxes[1:]


def test_levels_of_different_sizes_are_packed_and_unpacked(weights):
    tracker = load_tracker(weights, FAMILY)
    assert tracker.spec.levels == ((8, 8, 8), (12, 6, 6), (16, 4, 4))
    assert (tracker.spec.shape, tracker.spec.search_shape) == ((36, 8, 8), (1, 36, 18, 18))
    exemplars, regions = 255 * torch.rand(2, 3, 80, 80), 255 * torch.rand(2, 3, 160, 160)
    search = tuple(level[:, None] for level in tracker.embed(regions))
    expected = tracker.match(search, *tracker.embed(exemplars))

    template = tracker.embed_packed(exemplars)
    template[:, 8:, 6:] = template[:, 20:, :, 4:] = 100  # a rule may write to the padding
    kernels = tracker.prepare_packed(template)
    actual = tracker.match_packed(tracker.embed_packed(regions)[:, None], *kernels)
    torch.testing.assert_close(actual, expected)


def test_compiled_levels_track_like_eager_torch(weights, capsys):
    actual, true_boxes = track_square(weights, FAMILY, "auto")
    assert capsys.readouterr().err == ""
    expected, _ = track_square(weights, f"{__name__}:Eager", "auto")
    np.testing.assert_allclose(actual, expected, atol=0.05)
    np.testing.assert_allclose(actual, true_boxes, atol=3)


def test_a_failed_export_prints_one_line_and_gives_the_same_boxes(weights, capfd):
    actual, _ = track_square(weights, f"{__name__}:HostReading", "linear:0.1")
    output = capfd.readouterr()
    (line,) = (output.out + output.err).splitlines()
    assert line.startswith("notice: using eager torch")
    expected, _ = track_square(weights, f"{__name__}:Eager", "linear:0.1")
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.long
@pytest.mark.long
def test_the_pipeline_trains_a_rule_for_three_levels(weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(ROOT / "examples/three_level_tracker.py", "levels.py")
    family = "levels:ThreeLevels"
    workspace = make_workspace(
        tmp_path, settings=["rule.kind=calibrated"], weights=weights, family=family
    )
    run_repro(workspace)

    rule = load_rule(workspace / "models/stages/s1.pt", load_tracker(weights, family))
    assert isinstance(rule, Calibrated)
    assert open_store(workspace / "stores/truth.zarr")["truth"].shape[1:] == (36, 8, 8)
    assert rule.offsets.abs().min() > 1e-4
