"""Commands that create and link a workspace."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from updatenet.cli import options
from updatenet.support.limits import MAX_STAGES

Data = Annotated[
    Path | None, Option(help="One dataset, to split by video into train, val and test.")
]
Train = Annotated[Path | None, Option(help="The dataset to train on.")]
Val = Annotated[Path | None, Option(help="The dataset to select the rule on.")]
Tests = Annotated[
    list[str] | None,
    Option("--test", help="A dataset to report on, as PATH or NAME=PATH. Repeats."),
]


def init(
    directory: Annotated[Path, Argument(help="A new or empty directory.")],
    preset: Annotated[str, Option(help="demo (the default settings) or paper.")] = "demo",
    data: Data = None,
    train: Train = None,
    val: Val = None,
    tests: Tests = None,
    weights: options.Weights = None,
    family: options.Family = "auto",
    stages: Annotated[
        int | None, Option(min=1, max=MAX_STAGES, help="K. Default: 3; the demo has 1.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", help="KEY=VALUE in params.yaml. Repeats.")
    ] = None,
) -> None:
    """Create a git and DVC workspace, ready for `dvc repro`."""
    from updatenet.pipeline.datasets import parse_datasets
    from updatenet.pipeline.workspace import create_workspace

    datasets = parse_datasets(train, val, tests or [], data)
    missing_options = create_workspace(
        directory, preset, datasets, weights, family, stages, overrides or []
    )
    print(f"Created {directory}. Next: cd {shlex.quote(str(directory))} && dvc repro")
    if missing_options:
        print(f"First link its datasets: updatenet link {' '.join(missing_options)}")


def link(
    directory: Annotated[Path, Argument(help="A workspace.")] = Path(),
    data: Data = None,
    train: Train = None,
    val: Val = None,
    tests: Tests = None,
) -> None:
    """Upgrade a workspace, and link it to this installation and to its datasets."""
    from updatenet.pipeline.datasets import parse_datasets
    from updatenet.pipeline.workspace import link_workspace

    link_workspace(directory, parse_datasets(train, val, tests or [], data))
