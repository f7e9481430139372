"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from updatenet.cli import options
from updatenet.support.errors import UpdateNetError
from updatenet.support.limits import MAX_BATCH_SIZE


def evaluate(
    dataset: options.Dataset,
    weights: options.Weights = None,
    update: Annotated[
        list[str] | None, Option(help=f"{options.RULES}. Repeats; the first is the baseline.")
    ] = None,
    protocol: Annotated[
        str, Option(help="auto (by layout), one-pass, reset or multi-start.")
    ] = "auto",
    benchmark: options.Benchmark = "auto",
    split: options.Split = "test",
    output_directory: Annotated[
        Path | None, Option("--out", help="Keep results and tables here, and resume.")
    ] = None,
    as_json: options.AsJson = False,
    family: options.Family = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    max_batch_size: Annotated[
        int, Option("--lanes", min=1, max=MAX_BATCH_SIZE, help="The most runs in one batch.")
    ] = 64,
) -> None:
    """Track a dataset with each rule, and score the results."""
    from updatenet.data.layouts import load_dataset
    from updatenet.evaluation.registry import resolve_benchmark

    sequences = load_dataset(dataset, split)
    protocol, _ = resolve_benchmark(sequences, protocol, benchmark)
    if output_directory is None and all(sequence.first_box_only for sequence in sequences):
        raise UpdateNetError(
            f"{dataset}: has only first boxes, so no scores; give --out for results"
        )

    from updatenet.devices import resolve_device_config
    from updatenet.engine.loading import load_engine
    from updatenet.evaluation.evaluate import evaluate as evaluate_rules
    from updatenet.evaluation.protocols import EvaluationProtocol

    device_config = resolve_device_config(device, precision, max_batch_size)
    engine, rules = load_engine(weights, family, update or ["none"], device_config, len(sequences))
    options.print_demo_notice(weights)
    comparison = evaluate_rules(
        engine,
        sequences,
        rules,
        EvaluationProtocol(protocol),
        output_directory / ".tracks" if output_directory else None,
        benchmark=benchmark,
        out=output_directory,
        label="evaluate",
    )
    options.print_comparison(
        comparison, f"{dataset}, {protocol}" + ("" if weights else ", demo tracker"), as_json
    )
