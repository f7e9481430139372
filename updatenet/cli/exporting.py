"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from updatenet.cli import options


def export(
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the graphs and runtime.py.")
    ],
    weights: options.Weights = None,
    update: options.Update = "none",
    family: options.Family = "auto",
) -> None:
    """Write a tracker and its rule as ONNX graphs, with a runtime.py that needs no torch."""
    from updatenet.export.writer import write_export
    from updatenet.rules import load_rule
    from updatenet.support.outputs import replace_output_directory
    from updatenet.trackers import load_tracker

    tracker = load_tracker(weights, family)
    rule = load_rule(update, tracker)
    options.print_demo_notice(weights)
    with replace_output_directory(output_directory, "export") as staging_directory:
        write_export(tracker, rule, staging_directory)
    print(
        f"Exported to {output_directory}. With its runtime.py, call "
        f"Tracker({str(output_directory)!r})."
    )
