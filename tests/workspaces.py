"""Real workspaces, small enough to run in seconds."""

import re
import shutil
import subprocess
import sys
import time

from tests.helpers import run_cli
from updatenet.data.generated import generate_clips
from updatenet.pipeline.editing import edit_params
from updatenet.pipeline.environment import build_stage_environment
from updatenet.pipeline.params import read_yaml
from updatenet.trackers import DEMO_WEIGHTS

SMALL = [
    "hardware.device=cpu",
    "rule.kind=discriminant",  # each trained form of a learned rule takes seconds to compile
    "multi_start={starts: 1, frames: 23}",
    "train.epochs=2",
    "train.compare_epochs=[]",
    "choose.linear_rates=[0.05]",
    "choose.folds=2",
    "export.enabled=false",
    "tests={test: {path: data/test, protocol: multi-start, benchmark: auto}}",
]


def make_workspace(
    root, clips=3, frames=24, stages=1, settings=(), weights=DEMO_WEIGHTS, family="auto"
):
    """A workspace in root/W whose datasets are outside it."""
    options = [f"--set={setting}" for setting in (*SMALL, *settings)]
    options += ["--weights", weights, "--tracker", family]
    for seed, split in enumerate(["train", "val", "test"]):
        generate_clips(root / "my data" / split, clips if split == "train" else 2, frames, seed)
        options += [f"--{split}", root / "my data" / split]
    result = run_cli("init", root / "W", "--stages", stages, *options)
    assert result.code == 0, result.err
    return root / "W"


def copy_workspace(workspace, root):
    return shutil.copytree(workspace, root / "W", symlinks=True)


def start(directory, *command, env=None, **options):
    command = [sys.executable, "-m", *command] if command[0] != "git" else command
    environment = build_stage_environment() | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    return subprocess.Popen(command, cwd=directory, env=environment, text=True, **options)


def run(directory, *command, fails=False, env=None):
    process = start(directory, *map(str, command), env=env)
    output = process.communicate()[0]
    assert bool(process.returncode) == fails, output
    return output


def parse_stage_names(output, hidden=("fingerprint",)):
    return [name for name in re.findall(r"Running stage '(.+)'", output) if name not in hidden]


def run_repro(workspace, *targets, **options):
    """Run `dvc repro`, and return the names of the stages that ran."""
    return parse_stage_names(run(workspace, "dvc", "repro", *targets), **options)


def commit(workspace):
    run(workspace, "git", "add", "--all")
    run(workspace, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Run")


def edit_workspace(workspace, changes):
    (workspace / "params.yaml").write_text(edit_params(workspace / "params.yaml", changes))


def read_output_hashes(workspace, kinds=("stores", "models", "metrics", "plots")):
    stages = read_yaml(workspace / "dvc.lock")["stages"].values()
    outputs = [output for stage in stages for output in stage["outs"]]
    return {output["path"]: output["md5"] for output in outputs if output["path"].startswith(kinds)}


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.02)
    return value
