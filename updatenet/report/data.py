"""The report's data, read from the outputs of a completed workspace."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from updatenet.evaluation.comparison import Comparison, Row
from updatenet.evaluation.registry import resolve_benchmark
from updatenet.evaluation.result_reader import name_results, read_results, read_speed
from updatenet.evaluation.statistics import CONFIDENCE, compute_t_quantile, estimate_sample_size
from updatenet.evaluation.tables import Record, build_record, format_points, get_gain, print_table
from updatenet.pipeline.manifest import load_selected
from updatenet.pipeline.params import Params, load_params
from updatenet.report.selection import Selection, format_sequence_count
from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.files import read_json

METRIC_NAMES = {
    "mean_iou": "mean overlap",
    "eao": "EAO",
    "ao": "AO",
    "success": "success",
    "f_score": "the F-score",
}


def read_rows(path: Path) -> list[Row]:
    """Read a file from `write_csv`, parsing numbers and removing its escape of formulas."""

    def parse_cell(key: str, text: str) -> Any:
        if key in ("name", "sequence", "attribute", "curve", "schedule", "reference"):
            return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text
        return float(text or "nan")

    with path.open(encoding="utf-8", newline="") as file:
        return [
            {key: parse_cell(key, text) for key, text in row.items()}
            for row in csv.DictReader(file)
        ]


@dataclass(frozen=True)
class TestSet:
    name: str
    title: str
    record: Record
    curves: list[Row]
    per_sequence: list[Row]
    per_attribute: list[Row]

    @property
    def is_scored(self) -> bool:
        return bool(self.per_sequence)

    def compute_gains(self, rule: str) -> dict[str, float]:
        """Return each sequence's gain in mean overlap over no update, in ascending order."""
        values = {(row["name"], row["sequence"]): row["mean_iou"] for row in self.per_sequence}
        gains = {
            sequence: value - values["none", sequence]
            for (name, sequence), value in values.items()
            if name == rule and not math.isnan(value)
        }
        return dict(sorted(gains.items(), key=lambda item: item[1]))


@dataclass(frozen=True)
class ReportData:
    params: Params
    selection: Selection
    tests: list[TestSet]

    @classmethod
    def read(cls, other_results: list[tuple[str, Path]]) -> "ReportData":
        """Read the working directory. `other_results` has (test set, results directory) pairs."""
        params = load_params()
        for test, _ in other_results:
            validate_choice("test set in --results TEST=DIRECTORY:", test, params.tests)
        choice_path, candidates_path = Path("metrics/choice.json"), Path("plots/choice.csv")
        score_paths = [Path("results", name, "scores.json") for name in params.tests]
        for path in (choice_path, candidates_path, *score_paths):
            if not path.exists():
                raise UpdateNetError(f"{path}: no such file; run `dvc repro` or `dvc pull`")
        choice = read_json(choice_path)
        selection = Selection(choice["rule"], choice["linear_rate"], read_rows(candidates_path))
        tests = [
            _read_test_set(
                params, name, selection.rule, [path for test, path in other_results if test == name]
            )
            for name in params.tests
        ]
        return cls(params, selection, tests)

    @property
    def analyzed_rule(self) -> str:
        """The selected rule. In place of a baseline, the last stage if it was scored."""
        if self.selection.rule not in ("none", "linear"):
            return self.selection.rule
        last_stage = list(self.params.stages)[-1]
        is_scored = any(last_stage in test.record["scores"] for test in self.tests)
        return last_stage if is_scored else "linear"

    @property
    def primary_test_set(self) -> TestSet | None:
        return next((test for test in self.tests if test.is_scored), None)

    def get_checkpoint_path(self, rule: str) -> str:
        if rule == self.selection.rule:
            return "models/best.pt"
        return f"models/stages/{rule}.pt" if rule in self.params.stages else f"models/{rule}.pt"

    def format_summary(self) -> list[str]:
        """Return a paragraph on the selection, and one on its test score if there is one."""
        selection, test = self.selection, self.primary_test_set
        paragraphs = [
            "Chosen without the test data, and saved as models/best.pt: "
            f"{selection.describe_rule()}. {selection.explain()}"
        ]
        if test is not None and selection.rule != "none":
            record = test.record
            gain = get_gain(record["scores"][selection.rule], record["headline"])
            paragraphs.append(
                f"On {test.title}, {record['sequences']} unseen sequences, it changes "
                f"{METRIC_NAMES[record['headline']]} by {format_points(*gain)} points against no "
                f"update (95% paired interval). {_interpret_gain(*gain, record['sequences'])}"
            )
        return paragraphs

    def print_summary(self) -> None:
        """Print the tables in reverse order, so that the first one remains on the screen."""
        print("\n".join(self.format_summary()))
        for test in reversed(self.tests):
            print()
            print_table(test.record, test.title)


def _interpret_gain(gain: float, low: float | None, high: float | None, count: int) -> str:
    if low is None or high is None:
        return "One sequence gives no interval."
    if low > 0 or high < 0:
        return f"It is {'better' if low > 0 else 'worse'} than no update."
    probability = (1 + CONFIDENCE) / 2
    deviation = (high - low) / 2 / compute_t_quantile(probability, count - 1) * math.sqrt(count)
    more_count = max(estimate_sample_size(abs(gain), deviation, probability) - count, 1)
    return (
        "The interval includes zero, so the difference is not significant; at this gain and "
        f"spread, {format_sequence_count(more_count)} more test sequences would decide it."
    )


def _copy_best_results(record: Record, tables: list[list[Row]], name: str) -> None:
    """Add the results of `best` under `name`, which `evaluate` did not score separately."""
    record["scores"][name] = record["scores"]["best"]
    for rows in tables:
        rows += [row | {"name": name} for row in rows if row["name"] == "best"]


def _read_test_set(params: Params, name: str, selected: str, other_results: list[Path]) -> TestSet:
    directory, test = Path("results", name), params.tests[name]
    record = read_json(directory / "scores.json")
    tables = [
        read_rows(directory / f"{table}.csv")
        for table in ("curves", "per_sequence", "per_attribute")
    ]
    protocol = record["protocol"]["name"]
    if "best" in record["scores"] and selected not in record["scores"]:
        _copy_best_results(record, tables, selected)
    if other_results:
        if protocol == "multi-start":
            raise UpdateNetError(f"--results {name}=...: needs a one-pass or reset test set")
        sequences = load_selected(Path(f"manifests/tests/{name}.json"), test.path)
        _, benchmark = resolve_benchmark(sequences, protocol, record["benchmark"])
        paths = {"none": directory / "none"}
        paths |= {
            f"{key} (other)" if key in record["scores"] else key: path
            for key, path in name_results(other_results).items()
        }
        results = {key: read_results(path, sequences, benchmark) for key, path in paths.items()}
        speeds = {
            key: speed for key, path in paths.items() if (speed := read_speed(path, sequences))
        }
        comparison = Comparison(benchmark, sequences, results, speeds)
        other_scores = build_record(comparison)["scores"]
        record["scores"] |= {key: scores for key, scores in other_scores.items() if key != "none"}
        tables[0] += [row for row in comparison.compute_curves() if row["name"] != "none"]
    generated = test.path in {Path("data", split) for split in params.generate}
    demo = " (demo)" if generated or params.tracker.weights.name == "demo-siamfc.pt" else ""
    return TestSet(name, f"{name}{demo}, {protocol}", record, *tables)
