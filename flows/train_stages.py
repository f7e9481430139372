"""The pipeline as a Prefect flow: `python -m flows.train_stages` runs it once."""

from contextlib import closing
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.states import Completed

from flows.states import fail_on_bad_input, is_transient, wait_for_tasks
from updatenet.pipeline.editing import update_params
from updatenet.pipeline.executor import Executor
from updatenet.pipeline.graph import StageNode, lock_workspace, read_stage_graph
from updatenet.pipeline.template import require_current_workspace
from updatenet.support.errors import handle_cli_errors
from updatenet.support.files import read_json

WORKSPACE = Path(__file__).resolve().parents[1]


@task(
    task_run_name="{stage.name}",
    cache_policy=NO_CACHE,  # DVC knows what is up to date
    retries=2,
    retry_delay_seconds=[2, 30],
    retry_condition_fn=is_transient,
)
@fail_on_bad_input
def run_stage(executor: Executor, stage: StageNode) -> Any:
    has_run = executor.run_stage(stage, get_run_logger().info)
    return Completed(name="Completed" if has_run else "UpToDate")


@flow(name="train-stages")
@fail_on_bad_input
def train_stages(
    stages: int | None = None,
    overrides: dict[str, Any] | None = None,
    workspace: str | None = None,
    gpu_limit: int = 1,
    cpu_limit: int = 2,
) -> None:
    """Bring the workspace up to date, with a task for each stage. Independent stages run at once.

    Args:
        stages: K. Like `overrides`, it is written to params.yaml, where `dvc repro` finds it.
        overrides: dotted keys of params.yaml with their values, such as {"train.epochs": 10}.
        workspace: the workspace's directory, if not the one that holds this flow.
        gpu_limit: the number of stages that run at once on each GPU.
        cpu_limit: the number of stages that run at once without a GPU.
    """
    directory = Path(workspace).absolute() if workspace else WORKSPACE
    changes = (overrides or {}) | ({} if stages is None else {"stages": stages})
    with lock_workspace(directory), closing(Executor(directory, gpu_limit, cpu_limit)) as executor:
        require_current_workspace(directory)
        update_params(directory / "params.yaml", changes)
        futures: dict[str, PrefectFuture[Any]] = {}
        for stage in read_stage_graph(directory):
            upstream = [futures[name] for name in stage.upstream]
            futures[stage.name] = run_stage.submit(
                executor, stage, return_state=False, wait_for=upstream
            )
        wait_for_tasks(futures.values())
        files = sorted((directory / "metrics" / "tests").glob("*.json"))
        rows = [{"test set": file.stem, **read_json(file)} for file in files]
        create_table_artifact(
            rows, key="metrics", description="The chosen rule's gain, and each score"
        )


if __name__ == "__main__":
    with handle_cli_errors():
        train_stages()
