"""The `score` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from updatenet.cli import options
from updatenet.support.errors import UpdateNetError

if TYPE_CHECKING:
    from updatenet.evaluation.comparison import Comparison


def score(
    dataset: options.Dataset,
    results: Annotated[
        list[Path], Argument(help="A directory or zip for each tracker; the first is the baseline.")
    ],
    benchmark: options.Benchmark = "auto",
    split: options.Split = "test",
    output_directory: Annotated[
        Path | None, Option("--out", help="Write tables by sequence and attribute here.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Score any tracker's result files, without the images."""
    from updatenet.data.layouts import load_dataset
    from updatenet.evaluation.comparison import Comparison
    from updatenet.evaluation.registry import resolve_benchmark
    from updatenet.evaluation.result_reader import name_results, read_results

    sequences = load_dataset(dataset, split, frames=False)
    _, selected_benchmark = resolve_benchmark(sequences, "auto", benchmark)
    if not any(sequence.is_scorable for sequence in sequences):
        raise UpdateNetError(f"{dataset}: has only first boxes; the benchmark's server scores it")
    runs = {
        name: read_results(path, sequences, selected_benchmark)
        for name, path in name_results(results).items()
    }
    comparison = Comparison(selected_benchmark, sequences, runs)
    comparison.print_warnings()
    if output_directory:
        _write_output(output_directory, comparison)
    options.print_comparison(comparison, str(dataset), as_json)


def _write_output(output_directory: Path, comparison: "Comparison") -> None:
    from updatenet.evaluation.legacy_results import find_score_tables
    from updatenet.evaluation.tables import TABLE_FILES, write_tables
    from updatenet.support.outputs import replace_output_directory

    with replace_output_directory(output_directory, command="score") as staging:
        write_tables(staging, comparison, {})
        legacy_tables = find_score_tables(output_directory)
        if len(legacy_tables) == len(TABLE_FILES):
            for path in legacy_tables:
                path.unlink()
