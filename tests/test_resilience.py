"""Kills, a full disk and lost workers never change a result."""

import json
import os
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from tests.workspaces import (
    copy_workspace,
    edit_workspace,
    make_workspace,
    read_output_hashes,
    run_repro,
    start,
    wait_until,
)
from updatenet import open_store
from updatenet.pipeline.graph import remove_emptied_lock
from updatenet.pipeline.scratch import ABANDONED_SECONDS, open_scratch_directory
from updatenet.support.checkpoints import read_checkpoint

# An extracted sequence, a track and an epoch.
COMPLETED_FILE_PATTERNS = ("*/table.npz", "*.npz", "epoch*.pt")


def list_completed_files(workspace):
    actual = {}
    for pattern in COMPLETED_FILE_PATTERNS:
        for file in workspace.glob(f"scratch/*/*/{pattern}"):
            if file.name.startswith("epoch"):  # an epoch is finished once the trainer is saved
                trainer = file.with_name("trainer.pt")
                epochs = len(read_checkpoint(trainer)["losses"]) if trainer.exists() else 0
                if int(file.name.partition("-")[0].removeprefix("epoch")) > epochs:
                    continue
            if not file.name.startswith(".partial"):
                actual[file] = file.stat().st_mtime_ns
    return actual


def assert_unmodified(completed_files):
    assert all(
        file.stat().st_mtime_ns == modification_time
        for file, modification_time in completed_files.items()
        if file.exists()
    )


def kill_process_group(process, workspace):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    remove_emptied_lock(workspace)  # as the manual says, if the kill truncated DVC's rwlock file


def start_repro(workspace):
    return start(workspace, "dvc", "repro", stdout=subprocess.DEVNULL, start_new_session=True)


def kill_after(workspace, seconds, into_stage=None):
    completed_files, process = list_completed_files(workspace), start_repro(workspace)
    if into_stage:
        wait_until((workspace / "scratch" / into_stage).exists)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(seconds)
    kill_process_group(process, workspace)
    assert_unmodified(completed_files)


def test_a_few_kills_leave_the_hashes_of_a_clean_run(completed_workspace, tmp_path):
    killed, rng = make_workspace(tmp_path), np.random.default_rng(0)
    for stage in ("extract@s1", "train@s1", "choose", "evaluate@test"):
        kill_after(killed, rng.uniform(0.5, 1.5), stage)
    run_repro(killed)
    assert read_output_hashes(killed) == read_output_hashes(completed_workspace)


@pytest.mark.long
def test_twenty_kills_leave_the_hashes_of_a_clean_run(tmp_path):
    settings = ["train.epochs=40", "train.compare_epochs=[1, 10]", "multi_start.frames=100"]
    settings += ["rule.kind=auto", "extract.rollout_frames=400"]
    uninterrupted = make_workspace(
        tmp_path / "whole", clips=16, frames=100, stages=3, settings=settings
    )
    killed = copy_workspace(uninterrupted, tmp_path / "killed")
    start_time = time.monotonic()
    run_repro(uninterrupted)
    for seconds in np.random.default_rng(0).uniform(0.015, 0.1, 20) * (
        time.monotonic() - start_time
    ):
        kill_after(killed, seconds)
    run_repro(killed)
    assert read_output_hashes(killed) == read_output_hashes(uninterrupted)


@pytest.fixture(scope="module")
def extraction_workspaces(tmp_path_factory):
    """A workspace with the inputs of extract@s1, and a copy in which it ran uninterrupted."""
    root = tmp_path_factory.mktemp("ready")
    workspace = make_workspace(root, clips=8, frames=60)
    run_repro(workspace, "truth", "start")
    clean = copy_workspace(workspace, root / "clean")
    run_repro(clean, "extract@s1")
    return workspace, clean


def test_a_killed_extraction_keeps_its_finished_sequences(extraction_workspaces, tmp_path):
    workspace = copy_workspace(extraction_workspaces[0], tmp_path)
    process = start(workspace, "dvc", "repro", "extract@s1", start_new_session=True)
    wait_until(lambda: list(workspace.glob("scratch/extract@s1/*/*/table.npz")))
    kill_process_group(process, workspace)
    completed_files = list_completed_files(workspace)
    assert 0 < len(completed_files) < 8 and not (workspace / "stores/s1.zarr").exists()
    run_repro(workspace, "extract@s1")
    assert list_completed_files(workspace).items() >= completed_files.items()
    assert read_output_hashes(workspace) == read_output_hashes(extraction_workspaces[1])


def test_a_full_disk_gives_a_one_line_error_and_then_resumes(extraction_workspaces, tmp_path):
    def limit_file_size():  # writes past this size fail as they do on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    workspace = copy_workspace(extraction_workspaces[0], tmp_path)
    output = start(
        workspace, "tasks.extract", "s1", "s0", preexec_fn=limit_file_size
    ).communicate()[0]
    assert "error: " in output and "File too large" in output and "Traceback" not in output
    assert not (workspace / "stores/s1.zarr").exists()
    run_repro(workspace, "extract@s1")
    assert read_output_hashes(workspace) == read_output_hashes(extraction_workspaces[1])


def test_dask_workers_give_the_local_result_though_one_is_killed(
    extraction_workspaces, completed_workspace, tmp_path
):
    workspace, other = (
        copy_workspace(extraction_workspaces[0], tmp_path),
        copy_workspace(completed_workspace, tmp_path / "other"),
    )
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        edit_workspace(workspace, {"resources.cluster": cluster.scheduler_address})
        process = start(workspace, "dvc", "repro", "extract@s1")
        wait_until(lambda: list(workspace.glob("scratch/extract@s1/*/*/table.npz")))
        workers, pids = cluster.scheduler.workers, client.run(os.getpid)
        busy_workers = wait_until(
            lambda: [name for name, item in list(workers.items()) if item.processing], 20
        )
        os.kill(pids[busy_workers[0]], signal.SIGKILL)
        output = process.communicate()[0]
        assert process.returncode == 0, output
    actual, expected = (
        open_store(item / "stores/s1.zarr") for item in (workspace, extraction_workspaces[1])
    )
    np.testing.assert_allclose(actual["box"][:], expected["box"][:], atol=0.01)
    # This column is computed from the truth store, which the workers must read too.
    np.testing.assert_allclose(
        actual["current_error"][:], expected["current_error"][:], rtol=0.01, atol=0.01
    )

    edit_workspace(other, {"resources.cluster": "local"})
    run_repro(other, "--force", "--single-item", "evaluate@test")
    actual, expected = (
        json.loads((item / "metrics/tests/test.json").read_text())
        for item in (other, completed_workspace)
    )
    assert actual == pytest.approx(expected, abs=1e-3)


def test_a_second_run_of_a_stage_waits_for_the_first(extraction_workspaces, tmp_path, monkeypatch):
    workspace = copy_workspace(extraction_workspaces[0], tmp_path)
    monkeypatch.chdir(workspace)
    with open_scratch_directory("select", "x"):
        second = start(workspace, "tasks.select")
        assert "Waiting for another run of select" in second.stdout.readline()
        assert second.poll() is None
    second.communicate()
    assert second.returncode == 0


def test_outdated_published_and_abandoned_scratch_is_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/outdated", "b/abandoned", "c/resumable"):
        (tmp_path / "scratch" / name).mkdir(parents=True)
    os.utime(tmp_path / "scratch/b/abandoned", (0, time.time() - ABANDONED_SECONDS - 60))
    for stage in ("d", "a"):
        with open_scratch_directory(stage, "new"):
            pass
    remaining = {
        str(path.relative_to(tmp_path / "scratch")) for path in tmp_path.glob("scratch/*/*")
    }
    assert remaining == {"a/new", "c/resumable"}


def test_the_scratch_of_a_running_stage_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_scratch_directory("a", "x"):
        pass
    with open_scratch_directory("a", "x") as resumed, open_scratch_directory("b", "x"):
        assert resumed.exists()
