"""The `study` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def study(
    name: Annotated[str, Argument(help="skip, stages, fusion, rate or table1.")],
    test: Annotated[
        str | None,
        Option(help="A test set's name. Default: VOT2018, or the first with the reset protocol."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", help="KEY=VALUE of params.yaml, for this study only. Repeats."),
    ] = None,
) -> None:
    """Run one of the paper's studies in this workspace, as DVC experiments and one table."""
    from updatenet.pipeline.editing import parse_overrides
    from updatenet.pipeline.graph import lock_workspace
    from updatenet.pipeline.study_records import TABLE_DIRECTORY, format_study_rows
    from updatenet.study import plan_study, prepare_study, run_variant, write_study_table
    from updatenet.support.tables import print_rows

    def print_line(line: str) -> None:
        print(f"  {line}", flush=True)

    plan = plan_study(Path(), name, test, parse_overrides(overrides or []))
    with lock_workspace(plan.workspace):
        print(f"Study {name}, on the test set {plan.test}", flush=True)
        prepare_study(plan, print_line)
        for index, variant in enumerate(plan.variants, start=1):
            experiment = plan.get_experiment_name(variant)
            print(f"Experiment {index} of {len(plan.variants)}: {experiment}", flush=True)
            run_variant(plan, variant, print_line)
        record = write_study_table(plan)
    print(f"\n{record['title']}. {record['description']}")
    print_rows(format_study_rows(record))
    from updatenet.report.page import write_study_page  # imports torch and matplotlib

    write_study_page(record, plan.workspace)
    print(f"\nWrote {TABLE_DIRECTORY / name}.csv, .tex and .html; see also `dvc exp show`.")
