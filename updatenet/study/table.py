"""A study's table: each row's scores, and its paired difference from the baseline."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.registry import resolve_benchmark
from updatenet.evaluation.result_reader import read_results
from updatenet.evaluation.tables import Record, build_record, describe_record
from updatenet.pipeline.manifest import load_selected
from updatenet.pipeline.params import load_params
from updatenet.pipeline.study_records import (
    METRICS,
    RECORD_DIRECTORY,
    TABLE_DIRECTORY,
    format_latex_table,
    format_study_rows,
)
from updatenet.study.definitions import BASELINE_ROWS, STUDIES, TableRow, Variant
from updatenet.study.planning import Study
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import read_json, remove_path, write_csv, write_json, write_text

_GAIN_SUFFIXES = ("_gain", "_gain_low", "_gain_high")


def write_study_table(study: Study) -> Record:
    """Write studies/NAME.csv, studies/NAME.tex and the record, and remove the scratch space.

    Call it once `run_variant` has returned for every variant.

    Returns:
        The content of metrics/studies/NAME.json, from which the report shows the study.
    """
    record = _build_study_record(study)
    stem = study.workspace / TABLE_DIRECTORY / study.name
    write_csv(stem.with_suffix(".csv"), record["rows"])
    write_text(stem.with_suffix(".tex"), format_latex_table(format_study_rows(record)))
    write_json(study.workspace / RECORD_DIRECTORY / f"{study.name}.json", record)
    remove_path(study.scratch_directory)
    return record


def _build_study_record(study: Study) -> Record:
    definition, first = STUDIES[study.name], study.variants[0]
    rows = [(first, row) for row in BASELINE_ROWS]
    rows += [(variant, row) for variant in study.variants for row in variant.rows]
    rows.sort(key=lambda item: (item[1].stage is not None, item[1].rate or 0))
    paths = {
        f"{variant.name}/{row.result}": _find_results(study, variant, row) for variant, row in rows
    }

    directory = study.scratch_directory / first.name
    params = load_params(directory / "params.yaml")
    test, manifest = params.tests[study.test], directory / f"manifests/tests/{study.test}.json"
    sequences = load_selected(manifest, directory / test.path)
    _, benchmark = resolve_benchmark(sequences, test.protocol, test.benchmark)
    names = dict.fromkeys([f"{first.name}/{definition.baseline}", *paths])
    results = {name: read_results(paths[name], sequences, benchmark) for name in names}
    scores = build_record(Comparison(benchmark, sequences, results))

    columns = [*METRICS, *(metric + suffix for metric in METRICS for suffix in _GAIN_SUFFIXES)]
    table: list[dict[str, Any]] = [
        asdict(row)
        | {"experiment": study.get_experiment_name(variant)}
        | {column: scores["scores"][name].get(column) for column in columns}
        for name, (variant, row) in zip(paths, rows, strict=True)
    ]
    return {
        "name": study.name,
        "title": definition.title,
        "description": f"{params.tracker.weights.name} on {study.test}: {describe_record(scores)}",
        "baseline": definition.baseline,
        "rows": table,
    }


def _find_results(study: Study, variant: Variant, row: TableRow) -> Path:
    directory = study.scratch_directory / variant.name / "results" / study.test
    if not (directory / "scores.json").exists():
        raise UpdateNetError(
            f"{study.get_experiment_name(variant)} has no results; "
            f"run `updatenet study {study.name}`"
        )
    return directory / read_json(directory / "scores.json")["rules"][row.result]["folder"]
