"""The deployment, against a real Prefect server on loopback."""

import json
import re
import shutil
import socket
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.workspaces import (
    copy_workspace,
    edit_workspace,
    read_output_hashes,
    run,
    run_repro,
    start,
    wait_until,
)

TWO_TEST_SETS = {
    name: {"path": "data/test", "protocol": protocol, "benchmark": "auto"}
    for name, protocol in {"test": "multi-start", "other": "one-pass"}.items()
}


class PrefectService:
    def __init__(self, workspace, home):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.workspace, self.api = workspace, f"http://127.0.0.1:{self.port}/api"
        self.client = httpx.Client(trust_env=False, timeout=60)
        self.env = {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": self.api,
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        }

    def run_prefect(self, *command, **options):
        return run(self.workspace, "prefect", *command, env=self.env, **options)

    def query_api(self, resource, **conditions):
        time.sleep(0.1)  # callers poll, and the server shares their cores
        try:
            return self.client.post(f"{self.api}/{resource}/filter", json=conditions).json()
        except httpx.TransportError:
            return []

    def start_run(self, flow="train-stages", **parameters):
        output = self.run_prefect(
            "deployment", "run", f"{flow}/{flow}", "--params", json.dumps(parameters)
        )
        return {"flow_runs": {"id": {"any_": [re.search(r"UUID: (\S+)", output)[1]]}}}

    def wait_for_state(self, run_filter):
        def get_finished_run():
            (actual,) = self.query_api("flow_runs", **run_filter)
            return (
                actual["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and actual
            )

        return wait_until(get_finished_run, 300)["state"]

    def wait_for_tasks(self, run_filter, count):
        def get_finished_tasks():
            actual = [
                task for task in self.query_api("task_runs", **run_filter) if task["end_time"]
            ]
            return len(actual) >= count and {task["name"]: task for task in actual}

        return wait_until(get_finished_tasks)


@contextmanager
def run_in_background(workspace, *command, env):
    with (workspace.parent / f"{command[0]}.log").open("w") as log:
        process = start(workspace, *command, env=env, stdout=log)
    try:
        yield
    finally:
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait(60)
        assert not psutil.wait_procs(children, 30)[1], f"a process outlived {command}"


@pytest.fixture(scope="module")
def service(completed_workspace, tmp_path_factory):
    root = tmp_path_factory.mktemp("service")
    service = PrefectService(copy_workspace(completed_workspace, root), root / "home")
    command = "flows.serve", "--port", str(service.port)
    with run_in_background(service.workspace, *command, env=service.env):
        wait_until(lambda: len(service.query_api("deployments")) == 2)
        yield service


def find_stage_processes(*arguments):
    """Return the descendants of this process that run `python -m ARGUMENTS...`."""
    time.sleep(0.1)  # callers poll, and listing processes is costly
    return [
        process
        for process in psutil.Process().children(recursive=True)
        if get_command_line(process)[2 : 2 + len(arguments)] == list(arguments)
    ]


def get_command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def wait_for_overlap(*arguments):
    """Suspend a stage until a second one runs too, which in a serial flow it never would."""
    first = wait_until(lambda: find_stage_processes(*arguments), 300)[0]
    first.suspend()
    try:
        wait_until(lambda: len(find_stage_processes(*arguments)) == 2)
    finally:
        first.resume()


def test_test_sets_overlap_and_dvc_repro_finds_the_work_done(service):
    (service.workspace / ".dvc/tmp/rwlock").write_text("")  # as a kill can leave it
    overrides = {"choose.linear_rates": [0.1], "tests": TWO_TEST_SETS}
    run_filter = service.start_run(stages=2, overrides=overrides)
    wait_for_overlap("tasks.evaluate")
    assert service.wait_for_state(run_filter)["type"] == "COMPLETED"
    states = {
        name: task["state_name"] for name, task in service.wait_for_tasks(run_filter, 16).items()
    }
    expected_stages = {"extract@s2", "train@s2", "choose", "evaluate@test", "report"}
    expected_stages |= {"select-test@other", "evaluate@other"}
    assert states.pop("export") in ("Completed", "UpToDate")  # the chosen rule may be the same
    assert states == {
        name: "Completed" if name in expected_stages else "UpToDate" for name in states
    }
    assert run_repro(service.workspace) == []
    (table,) = service.query_api("artifacts", **run_filter)
    assert {"gain", "score_linear"} < set(json.loads(table["data"])[0])
    assert wait_until(
        lambda: [log for log in service.query_api("logs") if "best.pt is" in log["message"]]
    )


@pytest.mark.long
def test_a_concurrent_run_has_the_hashes_of_a_serial_one(service, completed_workspace, tmp_path):
    serial, concurrent = (copy_workspace(completed_workspace, tmp_path / name) for name in "ab")
    for workspace in (serial, concurrent):
        edit_workspace(workspace, {"tests": TWO_TEST_SETS})
    run_repro(serial, "evaluate@other")  # `dvc repro` has already run the other stages
    (concurrent / "dvc.lock").unlink()
    for name in (".dvc/cache", "scratch"):
        shutil.rmtree(concurrent / name)
    run_filter = service.start_run(workspace=str(concurrent))
    wait_for_overlap("tasks.evaluate")
    assert service.wait_for_state(run_filter)["type"] == "COMPLETED"
    assert run_repro(concurrent) == []
    # results/ and report/ also hold frame rates, which no two runs share.
    kinds = "fingerprints", "manifests", "stores", "models", "metrics", "plots", "export"
    assert read_output_hashes(concurrent, kinds) == read_output_hashes(serial, kinds)
    assert read_result_files(concurrent) == read_result_files(serial) != {}


def read_result_files(workspace):
    return {
        path.relative_to(workspace): path.read_bytes()
        for path in workspace.glob("results/*/**/*")
        if path.suffix in (".txt", ".csv") and "time" not in path.name + path.parent.name
    }


@pytest.mark.long
def test_a_studys_variants_overlap(service, workspace):
    run_filter = service.start_run(
        "study", name="fusion", workspace=str(workspace), overrides={"rule.hidden": 8}
    )
    wait_for_overlap("tasks.train")
    assert service.wait_for_state(run_filter)["type"] == "COMPLETED"
    expected_tasks = {"fusion-shared", "fusion-fusion", "fusion-updatenet"}
    assert set(service.wait_for_tasks(run_filter, 3)) == expected_tasks
    (table,) = service.query_api("artifacts", **run_filter)
    assert [row["update"] for row in json.loads(table["data"])][2:] == ["fusion", "updatenet"]
    assert (workspace / "studies/fusion.csv").exists()


def test_a_killed_stage_is_retried_and_a_canceled_one_is_terminated(service):
    run_filter = service.start_run(
        overrides={"choose.linear_rates": [n / 100 for n in range(1, 61)]}
    )
    (first,) = wait_until(lambda: find_stage_processes("tasks.choose"))
    first.kill()
    (second,) = wait_until(lambda: [p for p in find_stage_processes("tasks.choose") if p != first])
    second.suspend()  # so that it cannot finish by itself
    service.run_prefect("flow-run", "cancel", run_filter["flow_runs"]["id"]["any_"][0])
    assert service.wait_for_state(run_filter)["type"] == "CANCELLED"
    wait_until(lambda: not get_command_line(second), 30)


def test_bad_input_fails_at_once(service):
    before = (service.workspace / "params.yaml").read_text()
    assert (
        "train.epoch: unknown key"
        in service.wait_for_state(service.start_run(overrides={"train.epoch": 1}))["message"]
    )
    assert (service.workspace / "params.yaml").read_text() == before
    assert (
        "unknown study" in service.wait_for_state(service.start_run("study", name="x"))["message"]
    )
    run_filter = service.start_run(overrides={"data.train.sequences": 99})
    assert "data.train.sequences is 99" in service.wait_for_state(run_filter)["message"]
    assert wait_until(lambda: service.wait_for_tasks(run_filter, 2).get("select"))["run_count"] == 1


def test_a_worker_runs_the_deployment_of_prefect_yaml(service, workspace):
    env = service.env | {"UPDATENET_WORKSPACE": str(workspace), "PREFECT_WORKER_QUERY_SECONDS": "1"}
    service.run_prefect("work-pool", "create", "updatenet", "--type", "process")
    run(workspace, "prefect", "--no-prompt", "deploy", "--all", env=env)
    shutil.rmtree(workspace / "manifests/tests")
    deployments = service.query_api("deployments")
    assert [deployment["work_pool_name"] for deployment in deployments] == ["updatenet"] * 2
    run_filter = service.start_run()
    command = "prefect", "worker", "start", "--pool", "updatenet", "--run-once"
    (elsewhere := workspace.parent / "elsewhere").mkdir()
    run(elsewhere, *command, env=env)
    assert service.wait_for_state(run_filter)["type"] == "COMPLETED"
    (flow_run,) = service.query_api("flow_runs", **run_filter)
    assert flow_run["work_pool_name"] == "updatenet"
    assert (workspace / "manifests/tests/test.json").exists()
