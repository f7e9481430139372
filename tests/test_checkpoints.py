import os

import pytest
import torch

from tests.helpers import ROOT, get_shared_path, run_cli
from updatenet import UpdateNetError
from updatenet.rules import (
    Anchored,
    Calibrated,
    Discriminant,
    Fusion,
    Linear,
    NoUpdate,
    UpdateNet,
    hash_rule,
    load_rule,
    save_rule,
)
from updatenet.rules.checkpoints import read_rule
from updatenet.trackers import DEMO_WEIGHTS, TemplateSpec, load_tracker

SPEC = TemplateSpec(((8, 6, 6),))


def load_demo_weights():
    return torch.load(DEMO_WEIGHTS, weights_only=True)


def save_content(path, content):
    torch.save(content, path)
    return path


def test_prefixed_and_nested_weights_are_the_same_tracker(tmp_path):
    wrapped = {"state_dict": {f"module.{key}": value for key, value in load_demo_weights().items()}}
    assert (
        load_tracker(save_content(tmp_path / "w.pth", wrapped)).fingerprint
        == load_tracker().fingerprint
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: w.pop("backbone.conv3.0.bias"), r"backbone\.conv3\.0\.bias.* is missing"),
        (lambda w: w.update(extra=torch.ones(1)), "keys unknown to siamfc: extra"),
        (
            lambda w: w.update({"backbone.conv3.0.weight": torch.ones(48, 7, 3, 3)}),
            r"conv3\.0\.weight has shape \(48, 7, 3, 3\)",
        ),
        (lambda w: w["backbone.conv1.0.bias"].fill_(torch.nan), "NaN"),
        (lambda w: (w.clear(), w.update(fc=torch.ones(1))), "not SiamFC, DaSiamRPN"),
    ],
)
def test_weights_are_matched_strictly(tmp_path, change, cause):
    weights = load_demo_weights()
    change(weights)
    with pytest.raises(UpdateNetError, match=rf"w\.pth: .*{cause}"):
        load_tracker(save_content(tmp_path / "w.pth", weights))


def test_a_missing_or_truncated_file_says_what_to_do(tmp_path):
    with pytest.raises(UpdateNetError, match="where to get weights"):
        load_tracker(tmp_path / "w.pth")
    (tmp_path / "w.pth").write_bytes(DEMO_WEIGHTS.read_bytes()[:5000])
    with pytest.raises(UpdateNetError, match="damaged"):
        load_tracker(tmp_path / "w.pth")


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UpdateNetError, match="holds code"):
        load_tracker(save_content(tmp_path / "w.pth", {"x": Payload()}))
    named = {"format": "updatenet-rule", "version": 1, "tracker": "t", "kind": "os:getcwd"}
    with pytest.raises(UpdateNetError, match="a checkpoint cannot import code"):
        read_rule(save_content(tmp_path / "r.pt", named), "t", SPEC)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "rule",
    [
        NoUpdate(),
        Linear(rate=0.2),
        Fusion(rate=0.1, every=3),
        UpdateNet(SPEC, hidden=4, skip="current"),
        Anchored(SPEC, hidden=4, rate=0.1, share=0.2, gate=0.3),
        Discriminant(rate=0.1, mirror=0.4, every=2),
        Calibrated(rate=0.1, calibration=3),
    ],
)
def test_a_rule_round_trips_and_loads_only_for_its_tracker(tmp_path, rule):
    save_rule(tmp_path / "r.pt", rule, "one")
    loaded = read_rule(tmp_path / "r.pt", "one", SPEC)
    assert hash_rule(loaded) == hash_rule(rule)
    assert (loaded.config, loaded.every, loaded.transforms) == (
        rule.config,
        rule.every,
        rule.transforms,
    )
    torch.testing.assert_close(loaded.state_dict(), rule.state_dict(), rtol=0, atol=0)
    with pytest.raises(UpdateNetError, match=r"r\.pt: trained for other tracker weights"):
        read_rule(tmp_path / "r.pt", "two", SPEC)


def test_the_update_interval_is_part_of_the_fingerprint():
    assert len({hash_rule(Discriminant(every=every)) for every in (None, 4, 2)}) == 2


def test_the_authors_checkpoint_loads_for_512_channels_only():
    path = get_shared_path("weights/updatenet_dasiamrpn_vot2018.pth.tar")
    assert read_rule(path, "any", TemplateSpec(((512, 6, 6),))).get_settings() == {
        "channels": 512,
        "hidden": 192,
        "skip": "initial",
    }
    with pytest.raises(UpdateNetError, match="512 channels, but this tracker's have 38"):
        read_rule(path, "any", TemplateSpec(((38, 6, 6),)))
    with pytest.raises(UpdateNetError, match="holds an update rule"):
        load_tracker(path)


@pytest.mark.parametrize(
    "name", ["linear:", "linear:x", "linear:2", "missing.pt", DEMO_WEIGHTS, "os:path"]
)
def test_a_bad_rule_is_named(engine, name):
    with pytest.raises(UpdateNetError) as error:
        load_rule(name, engine.tracker)
    assert str(name) in str(error.value)


def test_a_users_tracker_and_rule_plug_in(clips, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    weights = save_content(tmp_path / "w.pt", {"filters": torch.eye(3)[..., None, None]})
    rule = "examples.custom:WhenSure"
    options = "--weights", weights, "--tracker", "examples.custom:Pixels"
    scores = run_cli(
        "evaluate", clips, *options, "--update", "none", "--update", rule, "--json"
    ).json
    assert scores[rule]["mean_iou"] > 0.5
    assert scores[rule]["mean_iou"] != scores["none"]["mean_iou"]
