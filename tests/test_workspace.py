"""How `init` and `link` connect a workspace to the user's datasets and code."""

import json
import os
import pkgutil
import shutil
import stat
import sys

import pytest
from distributed import Client, LocalCluster

from tests.helpers import run_cli, write_sequence
from tests.workspaces import edit_workspace, run, run_repro
from updatenet.data.generated import generate_clips
from updatenet.pipeline.params import load_params, read_yaml
from updatenet.pipeline.plugin_sources import link_plugin_sources, share_plugins_with_cluster
from updatenet.pipeline.template import TEMPLATE

RULE_SOURCE = """
from updatenet.rules import Anchored

class Mine(Anchored):
    pass
"""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    for seed, name in enumerate("ABCD", start=11):
        generate_clips(root / name, 2, 4, seed)
    return root


@pytest.fixture(scope="module")
def new_demo_workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("demo") / "W"
    clips = {"train": 1, "val": 2, "test": 3}
    settings = [
        f"--set=generate.{name}={{clips: 1, frames: 3, seed: {clips[name]}}}" for name in clips
    ]
    settings.append("--set=tests.test-reset={path: data/test, protocol: reset, benchmark: vot}")
    assert run_cli("init", workspace, *settings).code == 0
    return workspace


@pytest.fixture
def demo_workspace(new_demo_workspace, tmp_path):
    return shutil.copytree(new_demo_workspace, tmp_path / "W", symlinks=True)


def read_tree(root):
    paths = [root, *root.rglob("*")]
    return {
        path: (stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes())
        for path in paths
    }


def get_test_targets(workspace):
    tests = load_params(workspace / "params.yaml").tests
    return {name: (workspace / test.path).resolve().name for name, test in tests.items()}


def test_linked_data_replaces_the_demo_clips_and_dvc_never_modifies_it(
    demo_workspace, datasets, tmp_path
):
    workspace, mine = demo_workspace, shutil.copytree(datasets / "A", tmp_path / "mine")
    run_repro(workspace, "select")
    before = read_tree(mine)
    assert run_cli("link", workspace, "--train", mine).code == 0
    run(workspace, "dvc", "checkout", "--force", "--allow-missing")  # what `dvc pull` ends with
    assert run_repro(workspace, "select") == ["select"]
    manifest = json.loads((workspace / "manifests/train.json").read_text())
    assert set(manifest["sequences"]) == {path.name for path in mine.iterdir() if path.is_dir()}
    assert read_tree(mine) == before
    assert "generate@train" not in read_yaml(workspace / "dvc.lock")["stages"]


def test_linked_training_data_ends_the_demos_overrides(datasets, tmp_path):
    workspace = tmp_path / "W"
    assert run_cli("init", workspace, "--set", "train.batch_size=24").code == 0
    assert not load_params(workspace / "params.yaml").export.enabled
    assert run_cli("link", workspace, "--train", datasets / "A").code == 0
    params, defaults = (load_params(root / "params.yaml") for root in (workspace, TEMPLATE))
    for section in ("stages", "tests", "multi_start", "choose", "evaluate", "export"):
        assert getattr(params, section) == getattr(defaults, section), section
    assert params.train.batch_size == 24


def test_one_dataset_replaces_the_demo_clips_and_survives_another_link(demo_workspace, datasets):
    assert "has 2 of the 3" in run_cli("link", demo_workspace, "--data", datasets / "A").error
    assert not (demo_workspace / "data/all").is_symlink()
    generate_clips(demo_workspace.parent / "mine", 3, 4, seed=1)
    assert run_cli("link", demo_workspace, "--data", demo_workspace.parent / "mine").code == 0
    assert run_cli("link", demo_workspace).code == 0
    assert get_test_targets(demo_workspace) == {"test": "mine", "test-reset": "mine"}
    assert not load_params(demo_workspace / "params.yaml").generate
    assert "splits.yaml" in read_yaml(demo_workspace / "dvc.yaml")["stages"]["select"]["deps"]


def test_a_link_that_dvc_owns_stops_the_pipeline_until_link_releases_it(demo_workspace, datasets):
    workspace, before = demo_workspace, read_tree(datasets)
    (workspace / "data").mkdir()
    for name, target in {"val": "B", "test": "C"}.items():
        (workspace / "data" / name).symlink_to(datasets / target)
    assert "run `updatenet link`" in run(workspace, "dvc", "repro", fails=True)
    assert run_cli("link", workspace).code == 0
    assert list(load_params(workspace / "params.yaml").generate) == ["train"]
    assert read_tree(datasets) == before


def test_link_refuses_to_replace_a_directory_that_dvc_did_not_generate(demo_workspace, datasets):
    write_sequence(demo_workspace / "data/train/mine")
    params = (demo_workspace / "params.yaml").read_text()
    assert "not a symbolic link" in run_cli("link", demo_workspace, "--train", datasets / "A").error
    assert (demo_workspace / "data/train/mine/groundtruth.txt").exists()
    assert (demo_workspace / "params.yaml").read_text() == params


def test_test_sets_that_share_a_link_are_separated_when_named(demo_workspace, datasets, tmp_path):
    run_cli("link", demo_workspace, "--test", datasets / "A")
    assert get_test_targets(demo_workspace) == {"test": "A", "test-reset": "A"}
    archive = shutil.make_archive(tmp_path / "C", "zip", datasets / "C")
    run_cli("link", demo_workspace, "--test", archive)
    assert get_test_targets(demo_workspace) == {"test": "C.zip", "test-reset": "C.zip"}
    run_cli("link", demo_workspace, "--test", f"Test-Reset={datasets / 'B'}")
    assert get_test_targets(demo_workspace) == {"test": "C.zip", "test-reset": "B"}


def test_init_uses_every_test_set_and_matches_benchmarks_in_any_case(datasets, tmp_path):
    options = ["--train", datasets / "A", "--val", datasets / "B", "--test", datasets / "C"]
    options += ["--test", f"test-reset={datasets / 'D'}", "--test", f"LaSOT={datasets / 'D'}"]
    assert "unique" in run_cli("init", tmp_path, *options, "--test", f"lasot={datasets}").error
    assert run_cli("init", tmp_path, *options).code == 0
    assert get_test_targets(tmp_path) == {"test": "C", "test-reset": "D", "LaSOT": "D"}
    tests = load_params(tmp_path / "params.yaml").tests
    assert [(test.protocol, test.benchmark) for test in tests.values()] == [
        ("multi-start", "auto"),
        ("reset", "vot"),
        ("auto", "lasot"),
    ]


def test_the_paper_preset_detects_replaced_frames_and_zips(tmp_path):
    write_sequence(tmp_path / "train/a", images="img")
    write_sequence(tmp_path / "b", count=5, images="img")
    (tmp_path / "val").mkdir()
    shutil.make_archive(tmp_path / "val/b", "zip", tmp_path, "b")
    workspace = tmp_path / "W"
    options = ["--train", tmp_path / "train", "--val", tmp_path / "val", "--preset", "paper"]
    options += ["--set=data.train.sequences=all", "--set=data.val.sequences=all"]
    assert run_cli("init", workspace, *options).code == 0
    assert run_repro(workspace, "select") == ["list-frames", "select"]
    assert run_repro(workspace, "select") == ["list-frames"]
    dependencies = read_yaml(workspace / "dvc.lock")["stages"]["select"]["deps"]
    assert {item["path"]: item.get("nfiles") for item in dependencies}["data/val"] == 0

    manifests = [workspace / f"manifests/{split}.json" for split in ("train", "val")]
    before = [path.read_text() for path in manifests]
    frame = tmp_path / "train/a/img/0002.png"
    status = frame.stat()
    shutil.copyfile(frame.with_name("0003.png"), frame)
    os.utime(frame, ns=(status.st_atime_ns, status.st_mtime_ns))
    shutil.copyfile(frame, tmp_path / "b/img/0001.png")
    shutil.make_archive(tmp_path / "val/b", "zip", tmp_path, "b")
    assert run_repro(workspace, "select") == ["list-frames", "select"]
    assert all(path.read_text() != text for path, text in zip(manifests, before, strict=True))


def test_init_links_a_rule_from_the_working_directory(tmp_path):
    (tmp_path / "mine.py").write_text(RULE_SOURCE)
    run(tmp_path, "updatenet", "init", "W", "--set", "rule.kind=mine:Mine")
    workspace = tmp_path / "W"
    assert run_repro(workspace, "fingerprint", hidden=()) == ["fingerprint"]
    for name in ("params.yaml", "dvc.lock", "fingerprints/train.json"):
        text = (workspace / name).read_text()
        assert "plugins/mine.py" in text and str(tmp_path) not in text
    assert "mine.py" not in (workspace / "fingerprints/truth.json").read_text()


def test_a_rule_added_to_the_workspace_becomes_a_dependency(demo_workspace):
    workspace = demo_workspace
    edit_workspace(workspace, {"rule.kind": "mine:Mine"})
    assert "mine:Mine: no such module" in run(workspace, "tasks.fingerprint", fails=True)
    (workspace / "mine.py").write_text(RULE_SOURCE)
    run_repro(workspace, "fingerprint")
    before = (workspace / "fingerprints/train.json").read_text()
    (workspace / "mine.py").write_text(f"{RULE_SOURCE}    gain = 2\n")
    run_repro(workspace, "fingerprint")
    assert (workspace / "fingerprints/train.json").read_text() != before
    assert str(load_params(workspace / "params.yaml").rule.code) == "mine.py"


@pytest.mark.parametrize(
    ("files", "family", "code", "expected"),
    [
        (["net.py"], "net:Net", "net.py", "plugins/net.py"),
        (["models/__init__.py", "models/a.py"], "models.a:Net", None, "plugins/models"),
        (["nets/a.py", "nets/data.bin"], "nets.a:Net", None, "plugins/nets/a.py"),
    ],
)
def test_an_external_source_is_linked(
    demo_workspace, tmp_path, monkeypatch, files, family, code, expected
):
    for path in (tmp_path / "source" / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (demo_workspace / "models").mkdir()  # an output directory, with a package's name
    monkeypatch.chdir(tmp_path if code else tmp_path / "source")
    changes = {"tracker.code": str(tmp_path / "source" / code)} if code else {}
    edit_workspace(demo_workspace, {"tracker.family": family, **changes})
    assert str(link_plugin_sources(demo_workspace).tracker.code) == expected
    assert (demo_workspace / expected).resolve().is_relative_to(tmp_path / "source")


def test_a_running_cluster_imports_the_current_version_of_a_plugin(demo_workspace, monkeypatch):
    monkeypatch.chdir(demo_workspace)
    monkeypatch.setattr(sys, "path", list(sys.path))  # the scheduler is in this process
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **addresses) as cluster, Client(cluster) as client:
        (demo_workspace / "plugins").mkdir()
        changes = {"rule.kind": "mine:Mine", "resources.cluster": cluster.scheduler_address}
        edit_workspace(demo_workspace, changes)
        for version in (1, 22):
            (demo_workspace / "plugins/mine.py").write_text(f"Mine = {version}\n")
            share_plugins_with_cluster(link_plugin_sources(demo_workspace))
            assert client.submit(pkgutil.resolve_name, "mine:Mine", pure=False).result() == version
