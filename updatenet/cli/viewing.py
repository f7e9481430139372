"""Commands that display a workspace's outputs."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from updatenet.support.errors import UpdateNetError


def inspect(
    store: Annotated[Path, Argument(help="Such as stores/s1.zarr.")],
    rev: Annotated[str | None, Option(help="Read it at this git revision.")] = None,
    against: Annotated[str | None, Option(help="A git revision, or another store.")] = None,
    sequence: Annotated[str | None, Option(help="Draw this sequence.")] = None,
    output_path: Annotated[
        Path, Option("--out", help="The file that --sequence writes: PNG, PDF or SVG.")
    ] = Path("sequence.png"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Summarize, compare or draw a template store, at any revision."""
    from updatenet.store.reader import open_store
    from updatenet.store.summary import compare_summaries, summarize_store

    primary, other = open_store(store, rev), None
    if against:
        other = (
            open_store(against, rev)
            if against.rstrip("/").endswith(".zarr")
            else open_store(store, against)
        )
    if sequence is not None:
        from updatenet.report.store_figure import draw_sequence

        draw_sequence([primary, *([other] if other else [])], sequence, output_path)
        print(output_path)
        return
    summary = (
        compare_summaries(summarize_store(other), summarize_store(primary))
        if other
        else summarize_store(primary)
    )
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(f"{other.source} -> {primary.source}" if other else primary.source, summary)


def _print_summary(title: str, summary: dict[str, Any]) -> None:
    from updatenet.support.tables import print_rows

    def format_cell(value: Any) -> str:
        if isinstance(value, list):
            return " -> ".join(map(format_cell, value))
        if isinstance(value, dict):
            return " ".join(map(str, value.values()))
        return "-" if value is None else str(value)

    print(title if summary["store"] or summary["sequences"] else f"{title}: no difference")
    for key, value in summary["store"].items():
        print(f"  {key:<18} {format_cell(value)}")
    keys = dict.fromkeys(key for statistics in summary["sequences"].values() for key in statistics)
    print_rows(
        [
            {"sequence": name, **{key: format_cell(statistics.get(key, "")) for key in keys}}
            for name, statistics in summary["sequences"].items()
        ]
    )


def report(
    workspace: Annotated[Path, Argument(help="A workspace where `dvc repro` has run.")] = Path(),
    output_directory: Annotated[
        Path | None, Option("--out", help="Default: the workspace's report/.")
    ] = None,
    results: Annotated[
        list[str] | None,
        Option(help="TEST=DIRECTORY: another tracker's results on a test set. Repeats."),
    ] = None,
    table: Annotated[bool, Option("--table", help="Only print the summary and tables.")] = False,
) -> None:
    """Write the HTML page, with its figures and tables."""
    from updatenet.report.data import ReportData
    from updatenet.support.outputs import replace_output_directory

    if not (workspace / "params.yaml").is_file():
        raise UpdateNetError(f"{workspace}: not a workspace; create one with `updatenet init`")
    default_directory = (workspace / "report").absolute()
    directory = output_directory.absolute() if output_directory else default_directory
    other_results = [
        (test, Path(path).absolute())
        for test, _, path in (text.partition("=") for text in results or [])
    ]
    with contextlib.chdir(workspace):
        report_data = ReportData.read(other_results)
        if not table:
            from updatenet.report.page import replace_stage_report, write_report

            if (
                directory.resolve() == default_directory.resolve()
                and not Path("report").is_symlink()
            ):
                replace_stage_report(report_data, directory)
            else:
                with replace_output_directory(directory, command="report") as staging_directory:
                    write_report(report_data, staging_directory)
    report_data.print_summary()
    if not table:
        print(directory / "index.html")
