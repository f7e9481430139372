"""One of the paper's studies as a Prefect flow: `python -m flows.study NAME` runs it once."""

from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from flows.states import fail_on_bad_input, is_transient, wait_for_tasks
from flows.train_stages import WORKSPACE
from updatenet.pipeline.editing import parse_params
from updatenet.pipeline.executor import Executor
from updatenet.pipeline.graph import lock_workspace
from updatenet.study import (
    STUDY_NAMES,
    Study,
    Variant,
    format_study_rows,
    plan_study,
    prepare_study,
    run_variant,
    write_study_table,
)
from updatenet.support.errors import handle_cli_errors


@task(
    cache_policy=NO_CACHE, retries=2, retry_delay_seconds=[2, 30], retry_condition_fn=is_transient
)
@fail_on_bad_input
def run_experiment(executor: Executor, study: Study, variant: Variant | None) -> None:
    """Run `variant`, or without one the stages that all variants share."""
    log = get_run_logger().info
    with executor.acquire_slot(log) as slot:
        if variant is None:
            prepare_study(study, log, slot.environment, executor.canceled)
        else:
            run_variant(study, variant, log, slot.environment, executor.canceled)


@flow(name="study", flow_run_name="study-{name}")
@fail_on_bad_input
def run_study(
    name: str,
    test: str | None = None,
    overrides: dict[str, Any] | None = None,
    workspace: str | None = None,
    gpu_limit: int = 1,
    cpu_limit: int = 2,
) -> None:
    """Do what `updatenet study` does, with a task for each variant. The variants run at once.

    Args:
        name: skip, stages, fusion, rate or table1.
        test: a test set's name; by default VOT2018, or the first with the reset protocol.
        overrides: dotted keys of params.yaml with their values, for this study only.
        workspace: the workspace's directory, if not the one that holds this flow.
        gpu_limit: the number of variants that run at once on each GPU.
        cpu_limit: the number of variants that run at once without a GPU.
    """
    directory = Path(workspace).absolute() if workspace else WORKSPACE
    with lock_workspace(directory):
        study = plan_study(directory, name, test, overrides)
        params = parse_params(study.params_texts[study.variants[0].name], directory / "params.yaml")
        with closing(Executor(directory, gpu_limit, cpu_limit, params)) as executor:
            prepare = run_experiment.with_options(task_run_name=f"{name}-shared")
            futures = [prepare.submit(executor, study, None)]
            for variant in study.variants:
                run = run_experiment.with_options(task_run_name=study.get_experiment_name(variant))
                futures.append(
                    run.submit(executor, study, variant, return_state=False, wait_for=futures[:1])
                )
            wait_for_tasks(futures)
        record = write_study_table(study)
    description = f"{record['title']}. {record['description']}"
    create_table_artifact(format_study_rows(record), key=f"study-{name}", description=description)
    from updatenet.report.page import write_study_page  # imports torch and matplotlib

    write_study_page(record, directory)
    get_run_logger().info("Wrote studies/%s.csv, .tex and .html", name)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=STUDY_NAMES)
    with handle_cli_errors():
        run_study(parser.parse_args().name)
