"""The graph, through real DVC."""

import json
import shutil

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from tests.helpers import run_cli
from tests.workspaces import (
    commit,
    edit_workspace,
    parse_stage_names,
    read_output_hashes,
    run,
    run_repro,
    start,
    wait_until,
)
from updatenet import Tracker, open_store
from updatenet.rules import hash_rule, load_rule
from updatenet.trackers import DEMO_WEIGHTS, load_tracker


def test_a_second_run_does_nothing_and_dvcs_views_work(workspace):
    assert "Data and pipelines are up to date" in run(workspace, "dvc", "repro")
    heading, *rows = run(workspace, "dvc", "metrics", "show").strip().splitlines()
    assert heading.split()[1] == "gain" and len(rows) == 3
    assert rows[-1].startswith("metrics/tests/test.json")
    run(workspace, "dvc", "plots", "show")
    assert "Training loss" in (workspace / "dvc_plots/index.html").read_text()


def test_the_chosen_rule_scores_in_the_cli_as_in_the_pipeline(completed_workspace):
    best = str(completed_workspace / "models/best.pt")
    Tracker(update=best)
    arguments = "--update", best, "--device", "cpu", "--protocol", "multi-start", "--json"
    actual = run_cli("evaluate", completed_workspace / "data/test", *arguments)
    table = json.loads((completed_workspace / "metrics/tests/test.json").read_text())
    assert list(table)[:3] == ["gain", "gain_low", "gain_high"]
    assert list(table)[3:] == ["score_none", "score_linear", "score_s1", "score_best"]
    assert actual.json[best]["mean_iou"] == pytest.approx(table["score_best"], abs=1e-4)


def test_raising_k_runs_only_the_new_stage_from_the_last_ones_best(workspace):
    edit_workspace(workspace, {"stages": 2})
    assert run_repro(workspace, "train@s2") == ["extract@s2", "train@s2"]
    first, second = (
        load_rule(workspace / f"models/stages/{name}.pt", load_tracker()) for name in ("s1", "s2")
    )
    assert open_store(workspace / "stores/s2.zarr").attributes["rule"] == hash_rule(first)
    # A stage is two Adam steps, of sizes 0.1 and 0.02, so only a continuation exceeds 0.12.
    before, after = (parameters_to_vector(rule.parameters()) for rule in (first, second))
    largest = [float(values.abs().max()) for values in (before, after - before, after)]
    assert largest == pytest.approx([0.12, 0.12, 0.24], abs=0.01)


def test_the_papers_rule_runs_through_the_same_graph_without_search_features(workspace):
    edit_workspace(workspace, {"rule.kind": "updatenet", "choose.rule": "last"})
    assert run_repro(workspace, "choose") == ["start", "extract@s1", "train@s1", "choose"]
    assert "search" not in open_store(workspace / "stores/s1.zarr").group
    assert torch.load(workspace / "models/stages/s1.pt", weights_only=True)["kind"] == "updatenet"
    choice = json.loads((workspace / "metrics/choice.json").read_text())
    assert choice == {"rule": "s1", "linear_rate": 0.05}


def test_the_default_rule_trains_its_networks_on_rollouts(workspace):
    edit_workspace(workspace, {"rule.kind": "auto"})
    assert run_repro(workspace, "train@s1") == ["start", "extract@s1", "train@s1"]
    untrained, trained = (
        load_rule(workspace / f"models/stages/{name}.pt", load_tracker()) for name in ("s0", "s1")
    )
    store = open_store(workspace / "stores/s1.zarr")
    assert store.attributes["rule"] == hash_rule(untrained) and store.columns["augmented"].any()
    assert not untrained.refiner.matcher.output.weight.any()
    assert trained.refiner.matcher.output.weight.any()


def test_fine_tuning_starts_from_the_checkpoint_and_compares_it(workspace):
    checkpoint = shutil.copy(workspace / "models/stages/s1.pt", workspace / "trained.pt")
    edit_workspace(workspace, {"train.initial_rule": "trained.pt"})
    assert run_repro(workspace, "choose") == ["start", "extract@s1", "train@s1", "choose"]
    initial, tuned = (
        load_rule(path, load_tracker()) for path in (checkpoint, workspace / "models/stages/s1.pt")
    )
    assert open_store(workspace / "stores/s1.zarr").attributes["rule"] == hash_rule(initial)
    assert tuned.offsets.abs().max() > 0.2  # a stage moves a constant by at most 0.12
    assert "\ninitial," in (workspace / "plots/choice.csv").read_text()
    edit_workspace(workspace, {"rule.kind": "fusion"})
    assert "holds the rule discriminant" in run(workspace, "tasks.start", fails=True)


def test_an_experiment_shows_in_the_diffs(workspace):
    identity = {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    change = "-S", "choose.linear_rates=[0.3]"
    output = run(workspace, "dvc", "exp", "run", "choose", *change, env=identity)
    assert parse_stage_names(output) == ["choose"]
    assert "choose.linear_rates" in run(workspace, "dvc", "params", "diff")
    assert "linear_rate" in run(workspace, "dvc", "metrics", "diff")


def test_a_bad_setting_stops_the_first_stage_that_runs(workspace):
    params = workspace / "params.yaml"
    params.write_text(
        params.read_text().replace("seed: 0", "seed: 1").replace("epochs: 2", "epochs: x")
    )
    output = run(workspace, "dvc", "repro", fails=True)
    assert parse_stage_names(output) == ["select"] and "Traceback" not in output
    assert "error: params.yaml: train.epochs:" in output


def test_a_clone_pulls_everything_and_has_nothing_to_do(workspace, tmp_path):
    run(workspace, "dvc", "remote", "add", "--default", "storage", tmp_path / "remote")
    commit(workspace)
    run(workspace, "dvc", "push")
    run(tmp_path, "git", "clone", workspace, "clone")
    clone, options = tmp_path / "clone", []
    for split in ("train", "val", "test"):
        options += [
            f"--{split}",
            shutil.copytree(workspace / "data" / split, tmp_path / "moved" / split),
        ]
    assert run_cli("link", clone, *options).code == 0
    assert (clone / "data/val").resolve() == tmp_path / "moved/val"
    from_remote = run_cli("inspect", clone / "stores/s1.zarr", "--rev", "HEAD", "--json").json
    run(clone, "dvc", "pull")
    assert "up to date" in run(clone, "dvc", "repro")
    assert from_remote == run_cli("inspect", clone / "stores/s1.zarr", "--json").json


def test_a_changed_annotation_is_refused_by_a_later_stage_and_then_rerun(workspace, tmp_path):
    dataset = shutil.copytree(workspace / "data/test", tmp_path / "test")
    run_cli("link", workspace, "--test", dataset)
    truth = next(dataset.glob("*/groundtruth.txt"))
    truth.write_text("".join(truth.read_text().splitlines(True)[:-1]) + "nan,nan,nan,nan\n")
    output = run(workspace, "dvc", "repro", "--force", "--single-item", "evaluate@test", fails=True)
    assert f"{truth.parent.name} is missing or has changed" in output
    assert run_repro(workspace, "evaluate@test") == ["select-test@test", "evaluate@test"]


def test_replaced_weights_rerun_the_stores_and_invalidate_the_old_rules(workspace):
    weights = torch.load(DEMO_WEIGHTS, weights_only=True)
    weights["backbone.conv5.0.bias"] += 0.1
    torch.save(weights, workspace / "weights" / DEMO_WEIGHTS.name)
    before = read_output_hashes(workspace)
    assert "other tracker weights" in run(workspace, "dvc", "repro", "-s", "extract@s1", fails=True)
    assert run_repro(workspace, "truth") == ["truth"]
    assert read_output_hashes(workspace)["stores/truth.zarr"] != before["stores/truth.zarr"]


def test_a_lost_shard_is_an_error_alone_and_restored_by_repro(workspace):
    shard = workspace / "stores/s1.zarr/current/c/0/0/0/0"
    data = shard.read_bytes()
    shard.unlink()
    assert "missing or cut short" in run(workspace, "tasks.train", "s1", "s0", fails=True)
    run_repro(workspace)
    assert shard.read_bytes() == data


def test_a_setting_edited_mid_stage_publishes_nothing(workspace):
    process = start(workspace, "dvc", "repro", "--force", "--single-item", "extract@s1")
    wait_until(lambda: list(workspace.glob("scratch/extract@s1/*")))
    edit_workspace(workspace, {"extract.restart": False})
    assert "params.yaml changed while extract@s1 ran" in process.communicate()[0]
    assert not (workspace / "stores/s1.zarr").exists()
