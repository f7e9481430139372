"""`updatenet link` on workspaces from other versions.

released/workspace-0.2.0.tar.xz is a workspace in which that release ran `dvc repro`, without
its report, git history and library links. expected.json has the SHA-256 of every row and every
checkpoint tensor, as that release read them.
"""

import hashlib
import json
import shutil

import pytest

from tests.helpers import ROOT, run_cli
from tests.workspaces import commit, edit_workspace, run, run_repro
from updatenet import open_store
from updatenet.pipeline.merging import merge_file
from updatenet.pipeline.params import load_params, read_yaml
from updatenet.pipeline.template import TEMPLATE_RECORD, read_template_files
from updatenet.rules import load_rule
from updatenet.trackers import load_tracker

OUTDATED = "error: this workspace was created by another version of updatenet; run `updatenet link`"


@pytest.fixture
def released_workspace(tmp_path):
    """The released workspace, after the package that it links to was upgraded in place."""
    shutil.unpack_archive(ROOT / "tests/released/workspace-0.2.0.tar.xz", tmp_path, filter="data")
    for name in ("updatenet", "tasks"):
        (tmp_path / "W" / name).symlink_to(ROOT / name)
    run(tmp_path / "W", "git", "init")
    commit(tmp_path / "W")
    return tmp_path / "W"


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def hash_rows(array):
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in array]


def test_stages_stop_until_link_restores_the_outputs_and_then_run(released_workspace):
    workspace = released_workspace
    choice = (workspace / "metrics/choice.json").read_text()
    for command in (["dvc", "repro"], ["dvc", "repro", "-s", "choose"], ["flows.train_stages"]):
        output = run(workspace, *command, fails=True)
        assert OUTDATED in output and "Traceback" not in output
    assert not (workspace / "models/best.pt").exists()

    assert run_cli("link", workspace).code == 0
    for name, text in read_template_files().items():
        assert name in ("params.yaml", ".gitignore") or (workspace / name).read_text() == text
    assert (workspace / "metrics/choice.json").read_text() == choice
    expected = json.loads((workspace.parent / "expected.json").read_text())
    for path, arrays in expected["stores"].items():
        for store in (open_store(workspace / path), open_store(workspace / path, "HEAD")):
            assert {name: hash_rows(store[name][:]) for name in arrays} == arrays
    for path, tensors in expected["rules"].items():
        state = load_rule(workspace / path, load_tracker()).state_dict()
        assert {key: hash_rows([value.numpy()]) for key, value in state.items()} == tensors
    assert run_cli("report", workspace).code == 0
    assert "train@s1" in run_repro(workspace, "train@s1")


def test_values_comments_and_edits_survive(released_workspace):
    workspace = released_workspace
    params_path, graph_path = workspace / "params.yaml", workspace / "dvc.yaml"
    replace_text(params_path, "seed: 0\n", "# My note.\nseed: 7 # lucky\n")
    replace_text(params_path, "mirror: 0.35", "mirror: 0.2")  # which anchored never read
    replace_text(params_path, "  momentum: 0.9\n", "")
    replace_text(graph_path, "\nmetrics:", "  mine: # my stage\n    cmd: 'echo a #b'\n\nmetrics:")
    replace_text(graph_path, "  - metrics/train\n", "  - metrics/train\n  - mine.json\n")
    replace_text(graph_path, "- tasks/truth.py\n", "- tasks/truth.py\n      - notes.txt # why\n")
    replace_text(graph_path, "cmd: python -m tasks.choose", "cmd: nice python -m tasks.choose")
    replace_text(workspace / "flows/train_stages.py", "retries=2", "retries=5")
    replace_text(workspace / ".dvcignore", "/scratch/\n", "/scratch/\n*.bak\n")

    result = run_cli("link", workspace)
    assert result.code == 0 and "emptied rule.mirror (0.2)" in result.err
    params, stages = load_params(params_path), read_yaml(graph_path)["stages"]
    assert (params.seed, params.train.epochs, params.rule.kind) == (7, 1, "anchored")
    assert params.rule.get_config() == {"hidden": 8, "rate": 0.03}
    assert "# My note.\nseed: 7 # lucky\n" in params_path.read_text()
    assert read_yaml(params_path)["train"]["momentum"] == 0.9
    assert "  mine: # my stage\n    cmd: 'echo a #b'\n" in graph_path.read_text()
    assert "- notes.txt # why\n" in graph_path.read_text()
    template_deps = read_yaml(ROOT / "dvc.yaml")["stages"]["truth"]["deps"]
    assert stages["truth"]["deps"] == [*template_deps, "notes.txt"]
    assert read_yaml(graph_path)["metrics"] == ["mine.json"]
    assert stages["choose"]["cmd"] == "nice python -m tasks.choose"
    flow = (ROOT / "flows/train_stages.py").read_text().replace("retries=2", "retries=5")
    assert (workspace / "flows/train_stages.py").read_text() == flow
    assert {"*.bak", "/updatenet/support/progress.py"} < {
        *(workspace / ".dvcignore").read_text().split()
    }

    before = params_path.read_text(), graph_path.read_text()
    assert run_cli("link", workspace).out == ""
    assert (params_path.read_text(), graph_path.read_text()) == before


def test_weight_decay_that_was_never_applied_stays_unapplied(released_workspace):
    params_path = released_workspace / "params.yaml"
    replace_text(params_path, "kind: anchored", "kind: auto")
    replace_text(params_path, "weight_decay: 5.0e-4", "weight_decay: 0.1")
    assert "emptied train.weight_decay" in run_cli("link", released_workspace).err
    params = load_params(params_path)
    assert params.rule.get_config() == params.get_objective_config() == {}


def test_a_conflict_keeps_the_users_file_and_names_it(released_workspace):
    path = released_workspace / "flows/serve.py"
    replace_text(path, "START_SECONDS = 180", "START_SECONDS = 999")
    user_text = path.read_text()
    assert "serve.py.orig" in run_cli("link", released_workspace).error
    assert path.with_suffix(".py.orig").read_text() == user_text
    assert path.read_text() == (ROOT / "flows/serve.py").read_text()
    assert run_cli("link", released_workspace).code == 0


def test_invalid_settings_leave_the_workspace_unchanged(released_workspace):
    replace_text(released_workspace / "params.yaml", "epochs: 1", "epochs: x")
    graph = (released_workspace / "dvc.yaml").read_text()
    assert "train.epochs" in run_cli("link", released_workspace).error
    assert (released_workspace / "dvc.yaml").read_text() == graph


def test_a_link_that_dvc_checked_out_is_no_longer_modified(released_workspace, tmp_path):
    dataset = (released_workspace / "data/train").rename(tmp_path / "mine")
    (released_workspace / "data/train").symlink_to(dataset)
    next(dataset.glob("*/groundtruth.txt")).unlink()
    run(released_workspace, "dvc", "checkout", "--force", "data/train")
    dataset.chmod(0o750)
    assert run_cli("link", released_workspace).code == 0
    run(released_workspace, "dvc", "checkout", "--force", "--allow-missing")
    assert dataset.stat().st_mode & 0o777 == 0o750
    assert (released_workspace / "data/train").resolve() == dataset


def test_the_released_paper_preset_gains_the_listing_stage(released_workspace):
    replace_text(released_workspace / ".dvcignore", ".DS_Store\n", ".DS_Store\nimg/\nframes/\n")
    assert run_cli("link", released_workspace).code == 0
    stages = read_yaml(released_workspace / "dvc.yaml")["stages"]
    assert stages["list-frames"]["always_changed"]
    assert "listings/train.txt" in stages["select"]["deps"]


def test_a_recorded_template_is_the_base_of_the_next_upgrade(released_workspace):
    workspace = released_workspace
    run_cli("link", workspace)
    edit_workspace(workspace, {"rule.gate": 0.5, "rule.widths": {"a": [1, 2]}})
    expected = load_params(workspace / "params.yaml")
    for path in (workspace / "params.yaml", workspace / TEMPLATE_RECORD):
        replace_text(path, "  memory_gb: 2 # stores larger than this are streamed", "")
    assert OUTDATED in run(workspace, "tasks.select", fails=True)
    assert run_cli("link", workspace).out == "Updated params.yaml\n"
    assert load_params(workspace / "params.yaml") == expected
    assert "  memory_gb: 2 # stores larger" in (workspace / "params.yaml").read_text()


@pytest.mark.parametrize(
    ("user", "expected", "conflicts"),
    [
        ("a: 3\nb: [x, y]\n", "a: 2\nb: [x, z]\n", ["a"]),
        ("b: [x, y]\n", "b: [x, z]\n", []),
        ("a: 1\nb: [x, y]\nc: |\n  # d\n\n  e\n", "a: 2\nb: [x, z]\nc: |\n  # d\n\n  e\n", []),
        ("a: 1\nb: [y, w] # mine\n# end\n", "a: 2\nb: # mine\n  - z\n  - w\n# end\n", []),
    ],
)
def test_yaml_is_merged_by_structure(user, expected, conflicts):
    merged = merge_file("dvc.yaml", "a: 1\nb: [x, y]\n", user, "a: 2\nb: [x, z]\n")
    assert merged == (expected, conflicts)
