"""The files that a release wrote still open, with the same values.

Each archive in released/ holds that release's stores of a generated clip, a checkpoint of each kind
of rule, and in expected.pt the templates that the release computed with them. The JSON file beside
it has the rules' fingerprints and the CRC-32 of each stored row, as version 0.2.0 reads them.

The archive of 0.4.0 holds a rollout store and a `learned-discriminant` checkpoint whose weights are
all perturbed. Its JSON file is as 0.4.0 reads them, and its expected.pt also has the refiner's
inputs and outputs. That of 0.6.0 holds the same, without a store. A migration changes such a rule's
fingerprint, so the JSON file also has the current one.
"""

import shutil
import zlib

import numpy as np
import pytest
import torch

from tests.helpers import ROOT
from updatenet import open_store
from updatenet.rules import Evidence, create_rule, hash_rule
from updatenet.rules.checkpoints import read_rule
from updatenet.rules.refinement import Observation
from updatenet.support.files import read_json
from updatenet.trackers import TemplateSpec
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import create_objective
from updatenet.training.stage import open_dataset

SPEC = TemplateSpec(((4, 3, 3),))


@pytest.fixture(params=["0.1.0", "0.2.0", "0.4.0", "0.6.0"])
def release(request, tmp_path):
    """The unpacked archive's directory, and the expected values."""
    archive = ROOT / "tests/released" / f"{request.param}.zip"
    shutil.unpack_archive(archive, tmp_path)
    expected = torch.load(tmp_path / "expected.pt", weights_only=True)
    return tmp_path, expected | read_json(archive.with_suffix(".json"))


def test_every_stored_row_is_unchanged(release):
    directory, expected = release
    for key, array in expected["arrays"].items():
        store_name, array_name = key.split("/")
        rows = open_store(directory / f"{store_name}.zarr")[array_name][:]
        assert (str(rows.dtype), list(rows.shape)) == (array["dtype"], array["shape"]), key
        checksums = [f"{zlib.crc32(row.tobytes()):08x}" for row in rows]
        assert checksums == array["row_checksums"].split(), key


def test_rules_have_the_same_fingerprints_and_templates(release):
    directory, expected = release
    evidence = Evidence(**expected["evidence"])
    for kind, template in expected["templates"].items():
        rule = read_rule(directory / f"{kind}.pt", "tracker", SPEC)
        fingerprints = expected["migrated_fingerprints" if rule.get_refiner() else "fingerprints"]
        assert hash_rule(rule) == fingerprints[kind], kind
        actual = rule(rule.start(evidence.initial), evidence)["template"]
        torch.testing.assert_close(actual, template, rtol=1e-3, atol=1e-4, msg=kind)


@pytest.mark.parametrize("release", ["0.4.0", "0.6.0"], indirect=True)
def test_the_refiner_gives_the_same_boxes_and_presence(release):
    directory, expected = release
    refiner = read_rule(directory / "learned-discriminant.pt", "tracker", SPEC).get_refiner()
    start_patches, start_target = expected["refiner_start"]
    state = refiner.start(start_patches.float(), start_target)
    for inputs, outputs in expected["refiner_steps"]:
        observation = Observation(**{key: value.float() for key, value in inputs.items()})
        changed, refinement = refiner(state, observation)
        state |= changed
        actual = {key: getattr(refinement, key) for key in outputs}
        torch.testing.assert_close(actual, outputs, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kind", ["updatenet", "fusion"])
def test_a_released_workspaces_stores_still_train(engine, tmp_path, kind):
    shutil.unpack_archive(ROOT / "tests/released/workspace-0.2.0.tar.xz", tmp_path, filter="tar")
    stores = (open_store(tmp_path / f"W/stores/{name}.zarr") for name in ("s1", "truth"))
    dataset, rule = open_dataset(*stores, engine.tracker, 1e9), create_rule(kind, engine.spec)
    config = TrainingConfig([(1e-3, 1e-3)], 1, batch_size=1000, optimizer="adam")
    trainer = Trainer(rule, create_objective(rule.objective), config, engine.device_config)
    trainer.train_epoch(dataset)
    assert np.isfinite(trainer.losses).all()
    # Adam's first step moves every parameter with a gradient by the learning rate.
    for before, after in zip(rule.parameters(), trainer.get_rule(0).parameters(), strict=True):
        assert (after - before).abs().max().item() == pytest.approx(1e-3, rel=0.01)
