"""A user's rule in the pipeline, and the settings that a rule or an objective does not read."""

import shutil

import numpy as np
import pytest
import torch

from examples.recurrent_rule import Gru
from tests.helpers import ROOT, generate_moving_square, run_cli, write_frames
from tests.workspaces import edit_workspace, make_workspace, run, run_repro
from updatenet import UpdateNetError, open_store
from updatenet.pipeline.params import validate_params
from updatenet.pipeline.rule_settings import list_unread_settings, validate_rule_settings
from updatenet.pipeline.tracking import (
    create_configured_rule,
)
from updatenet.rules.checkpoints import read_rule
from updatenet.rules.registry import RULES
from updatenet.support.files import read_json
from updatenet.trackers import load_tracker


@pytest.fixture(scope="module")
def recurrent_workspace(tmp_path_factory):
    workspace = make_workspace(tmp_path_factory.mktemp("recurrent"), stages=2)
    shutil.copy(ROOT / "examples/recurrent_rule.py", workspace / "mine.py")
    changes = {"rule.kind": "mine:Gru", "rule.code": "mine.py", "rule.hidden": 4}
    edit_workspace(workspace, changes | {"train.weight_decay": 0})
    run_repro(workspace)
    return workspace


def test_a_recurrent_rule_trains_through_every_stage(recurrent_workspace):
    tracker, models = load_tracker(), recurrent_workspace / "models"
    untrained, first, second = (
        read_rule(models / f"{name}.pt", tracker.fingerprint, tracker.spec, Gru)
        for name in ("untrained", "stages/s1", "stages/s2")
    )
    assert (first.recurrent.weight - untrained.recurrent.weight).abs().max() > 1e-4
    assert (second.recurrent.weight - first.recurrent.weight).abs().max() > 1e-5
    assert "s2" in (recurrent_workspace / "report/index.html").read_text()
    assert read_json(recurrent_workspace / "metrics/choice.json")["rule"]

    # Stage 2 stores the hidden state that stage 1's rule computed each template from.
    store = open_store(recurrent_workspace / "stores/s2.zarr")
    table = store.table.query("has_state")
    hidden = torch.tensor(store["state_hidden"][:])
    assert hidden.shape == (len(store.table.query("not reset")), 4, 6, 6)
    assert hidden.abs().max() > 0.1
    initial = open_store(recurrent_workspace / "stores/truth.zarr")["truth"][:][table.initial]
    expected = torch.tensor(initial) + first.output(hidden)
    actual = torch.tensor(store["accumulated"][:][table.index]).float()
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0.01)


def test_its_checkpoint_tracks_only_when_the_class_is_named(recurrent_workspace, tmp_path):
    checkpoint, output = "models/stages/s2.pt", tmp_path / "boxes.txt"
    write_frames(tmp_path / "frames", generate_moving_square(6)[0])
    command = "track", tmp_path / "frames", "--box", "10,20,20,20", "--out", output, "--update"
    assert "mine:Gru=" in run_cli(*command, recurrent_workspace / checkpoint).error
    run(recurrent_workspace, "updatenet", *command, f"mine:Gru={checkpoint}")
    assert np.loadtxt(output, delimiter=",")[-1] == pytest.approx([20, 20, 20, 20], abs=3)


def test_choose_reuses_the_tracks_of_train(recurrent_workspace):
    # On val: none, linear, untrained, s1 and s2; the same on train; on test also the control.
    tracks = list(recurrent_workspace.glob("scratch/tracks/*/*.npz"))
    assert len(tracks) == 2 * 5 + 3 * 5 + 2 * 6


@pytest.mark.long
def test_a_dask_worker_extracts_the_same_store(recurrent_workspace, tmp_path):
    workspace = shutil.copytree(recurrent_workspace, tmp_path / "W", symlinks=True)
    edit_workspace(workspace, {"resources.cluster": "local"})
    run(workspace, "tasks.extract", "s2", "s1")
    actual, expected = (
        open_store(root / "stores/s2.zarr")["state_hidden"][:]
        for root in (workspace, recurrent_workspace)
    )
    torch.testing.assert_close(actual, expected)


class WithoutTemplate(Gru):
    def start(self, initial):
        return {"hidden": initial}


class LosingState(Gru):
    def forward(self, memory, evidence):
        return {"template": evidence.current}


def build_params(values):
    if ":" in values.get("rule", {}).get("kind", ""):
        values["rule"]["code"] = __file__
    return validate_params(values, ROOT / "params.yaml")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"rule": {"mirror": 0.1, "every": 2}, "extract": {"search_every": 4}}, []),
        ({"rule": {"hidden": 8}, "train": {"loss": "distance"}}, ["rule.hidden", "train.loss"]),
        ({"train": {"objective": "template", "loss": "distance"}}, []),
        (
            {"rule": {"kind": "updatenet", "hiden": 8}, "extract": {"search_every": 4}},
            ["rule.hiden", "extract.search_every"],
        ),
    ],
)
def test_unread_settings_are_listed_and_rejected(engine, values, expected):
    assert list_unread_settings(build_params(values), engine.tracker) == expected
    if expected:
        with pytest.raises(UpdateNetError, match=rf"params\.yaml: {', '.join(expected)}: not read"):
            validate_rule_settings(build_params(values), engine.tracker)


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        ({}, "learned-discriminant"),
        ({"objective": "joint"}, "learned-discriminant"),
        ({"objective": "tracking"}, "discriminant"),
        ({"constant_rates": [[0.2, 0.1]]}, "discriminant"),
    ],
)
def test_auto_is_learned_unless_a_setting_selects_another_objective(engine, train, expected):
    rule = create_configured_rule(build_params({"train": train}), engine.tracker)
    assert type(rule) is RULES[expected]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rule": {"rate": 2}}, "rate is 2; expected 0 to 1"),
        ({"rule": {"kind": "linear"}}, "linear has no parameters to train"),
        ({"rule": {"kind": f"{__name__}:WithoutTemplate"}}, "`start` must return .* 'template'"),
        ({"rule": {"kind": f"{__name__}:LosingState"}}, "`forward` returned the shapes"),
        ({"rule": {"kind": "gru"}}, "gru"),
        ({"train": {"objective": "boxes"}}, "boxes"),
        ({"rule": {"kind": "fusion"}, "train": {"objective": "joint"}}, "a rule with a refiner"),
    ],
)
def test_invalid_settings_are_rejected(engine, values, message):
    with pytest.raises(UpdateNetError, match=rf"^params\.yaml: .*{message}"):
        validate_rule_settings(build_params(values), engine.tracker)
