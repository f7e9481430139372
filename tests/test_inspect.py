import shutil

import cv2
import numpy as np
import pytest
import zarr

from tests.helpers import run_cli
from tests.workspaces import commit, edit_workspace, run, run_repro
from updatenet import UpdateNetError, open_store


def test_a_summary_agrees_with_the_table(completed_workspace):
    store = completed_workspace / "stores/s1.zarr"
    summary, table = run_cli("inspect", store, "--json").json, open_store(store).table
    assert (summary["store"]["sequences"], summary["store"]["rows"]) == (3, 72)
    overlaps = table.query("not reset").groupby("sequence", observed=True).overlap.mean()
    for name, statistics in summary["sequences"].items():
        assert abs(statistics["overlap"] - overlaps[name]) < 1e-4
    assert "accumulated_error" in run_cli("inspect", store).out
    assert (
        run_cli("inspect", completed_workspace / "stores/truth.zarr", "--json").json["store"][
            "kind"
        ]
        == "truth"
    )


def test_a_changed_parameter_shows_against_the_last_commit(workspace, tmp_path):
    store = workspace / "stores/s1.zarr"
    before, templates = (
        run_cli("inspect", store, "--json").json,
        open_store(store)["accumulated"][30:40],
    )
    edit_workspace(workspace, {"extract.linear_rate": 0.5})
    run_repro(workspace, "train@s1")
    commit(workspace)
    assert "metrics/train/s1.json" in run(workspace, "dvc", "metrics", "diff", "HEAD~1", "--all")

    changes = run_cli("inspect", store, "--against", "HEAD~1", "--json").json
    old, new = changes["store"]["accumulated_error"]
    assert old == before["store"]["accumulated_error"] > new
    assert "rule" in changes["store"] and "data" not in changes["store"]
    assert set(changes["sequences"]) == set(before["sequences"])
    assert "no difference" in run_cli("inspect", store, "--against", store).out

    name, image_path = next(iter(before["sequences"])), tmp_path / "a.png"
    assert (
        run_cli(
            "inspect", store, "--against", "HEAD~1", "--sequence", name, "--out", image_path
        ).code
        == 0
    )
    # The figure has a curve for each store, in the first two colors of matplotlib's cycle.
    image = cv2.imread(str(image_path))
    for color in ((180, 119, 31), (14, 127, 255)):
        assert (image == color).all(axis=2).sum() > 30
    assert name in run_cli("inspect", store, "--sequence", "x").error

    shutil.rmtree(workspace / "stores")
    assert (open_store(store, "HEAD~1")["accumulated"][30:40] == templates).all()
    assert "nonsense" in run_cli("inspect", store, "--rev", "nonsense").error
    shutil.rmtree(workspace / ".dvc/cache")
    assert "no cache or remote" in run_cli("inspect", store, "--rev", "HEAD").error


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
def test_a_store_gives_its_values_or_an_error_but_never_zeros(workspace, pipeline):
    path = workspace / "stores/s1.zarr"
    expected = open_store(path)["current"][:]
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        store, committed_store = open_store(path), open_store(path, "HEAD")
        np.testing.assert_array_equal(committed_store["current"][:], expected)
        np.testing.assert_array_equal(committed_store["current"][[3, 40]], expected[[3, 40]])
        assert committed_store.table.equals(store.table)
        assert sorted(committed_store.group) == sorted(store.group)

        shutil.rmtree(path / "current/c")
        shutil.rmtree(workspace / ".dvc/cache")
        for opened_store in (store, committed_store):
            with pytest.raises(UpdateNetError, match=r"damaged|no cache or remote"):
                opened_store["current"][:]


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_a_figure_replaces_only_an_earlier_figure(completed_workspace, tmp_path, suffix):
    store, path = completed_workspace / "stores/truth.zarr", tmp_path / f"a.{suffix}"
    first, second, *_ = open_store(store).attributes["sequences"]
    assert run_cli("inspect", store, "--sequence", first, "--out", path).code == 0
    assert run_cli("inspect", store, "--sequence", second, "--out", path).code == 0
    path.write_text("mine")
    assert "not written by" in run_cli("inspect", store, "--sequence", first, "--out", path).error
    assert path.read_text() == "mine"
