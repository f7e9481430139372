"""Scheduling, on DVC graphs of shell commands."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing

import psutil
import pytest
from dvc.repo import Repo

from tests.helpers import ROOT
from tests.workspaces import edit_workspace, wait_until
from updatenet.pipeline import slots
from updatenet.pipeline.executor import Executor
from updatenet.pipeline.graph import read_stage_graph
from updatenet.pipeline.params import load_params
from updatenet.support.errors import UpdateNetError


@pytest.fixture
def create_graph(tmp_path, monkeypatch):
    """Return a function that writes a stage for each command, whose output has the stage's name."""
    monkeypatch.setattr(slots, "count_gpus", lambda: 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # where the GPUs' locks are
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    Repo.init(str(tmp_path), no_scm=True).close()
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text())

    def write_stages(**commands):
        stages = {
            name: {"cmd": command, "outs": [name], "params": ["hardware"]}
            for name, command in commands.items()
        }
        (tmp_path / "dvc.yaml").write_text(json.dumps({"stages": stages}))
        return read_stage_graph(tmp_path)

    return write_stages


def test_each_gpu_runs_one_stage_and_dvc_lock_has_them_all(create_graph, tmp_path):
    # Each command waits until both GPUs have been used, and fails if its own is in use.
    command = (
        "G=$CUDA_VISIBLE_DEVICES; mkdir busy$G && touch used$G && "
        "timeout 60 sh -c 'until [ -e used4 -a -e used7 ]; do sleep 0.1; done' && "
        "sleep 0.5 && rmdir busy$G && touch "
    )
    stages = create_graph(**{name: command + name for name in "abc"})
    lines = []
    with closing(Executor(tmp_path, 1, 8)) as executor, ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda stage: executor.run_stage(stage, lines.append), stages))
    assert sum(line.startswith("Waiting: the concurrency limit") for line in lines) == 1
    assert not any(stage.has_changed for stage in read_stage_graph(tmp_path))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [("GPU 4", "4"), ("GPU 7", "7")] * 2),
        ({"hardware.device": "cuda:1"}, [("GPU 7", None)] * 2),
        ({"resources.cluster": "local"}, [("GPU 4, 7", None)] * 2),
        ({"hardware.device": "cpu"}, []),
    ],
)
def test_gpu_slots_follow_the_settings(create_graph, tmp_path, changes, expected):
    edit_workspace(tmp_path, changes)
    actual = slots.list_gpu_slots(load_params(tmp_path / "params.yaml"), 2)
    assert [(s.device, s.environment.get("CUDA_VISIBLE_DEVICES")) for s in actual] == expected


def test_a_process_starts_only_for_a_stage_whose_inputs_may_have_changed(create_graph, tmp_path):
    stages = {
        "a": {"cmd": "touch a", "outs": ["a"], "always_changed": True},
        "b": {"cmd": "touch b", "outs": ["b"], "deps": ["a"]},
        "c": {"cmd": "touch c", "outs": ["c"], "deps": ["b"]},
    }
    (tmp_path / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    with chdir(tmp_path), Repo() as repository:
        repository.reproduce()
    executor, lines = Executor(tmp_path, 1, 1), []
    actual = [executor.run_stage(stage, lines.append) for stage in read_stage_graph(tmp_path)]
    assert actual == [True, False, False] and lines.count("Starting on the CPU") == 2


def test_the_exit_code_decides_and_not_the_output(create_graph, tmp_path):
    failing, refusing = create_graph(a="echo error: exited with 2; exit 3", b="echo no; exit 2")
    with closing(Executor(tmp_path, 1, 1)) as executor:
        with pytest.raises(OSError, match="exited with 3"):
            executor.run_stage(failing, print)
        with pytest.raises(UpdateNetError, match=r"^no$"):
            executor.run_stage(refusing, print)


def test_stages_die_with_a_killed_scheduler_and_then_run_again(create_graph, tmp_path):
    (stage,) = create_graph(a="[ -e started ] || { touch started; sleep 600; }; touch a")
    code = (
        "from pathlib import Path; from updatenet.pipeline import executor, graph; "
        f"path = Path({str(tmp_path)!r}); "
        "executor.Executor(path, 1, 1).run_stage(graph.read_stage_graph(path)[0], print)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as scheduler:
        wait_until((tmp_path / "started").exists)
        children = psutil.Process(scheduler.pid).children(recursive=True)
        scheduler.kill()
    assert not psutil.wait_procs(children, 30)[1]
    with closing(Executor(tmp_path, 1, 1)) as executor:
        assert executor.run_stage(stage, print)
