"""Formatting a comparison as a JSON record, a printed table and CSV files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from updatenet.evaluation.comparison import Comparison, Row, round_metric
from updatenet.evaluation.statistics import Difference
from updatenet.support.files import write_csv, write_json

Record = dict[str, Any]  # the content of scores.json
RECORD_FILE = "scores.json"
TABLE_FILES = (RECORD_FILE, "per_sequence.csv", "per_attribute.csv", "curves.csv")
GAIN = "gain in points [95% interval]"
_COLUMNS_BY_HEADLINE = {
    "mean_iou": ("mean_iou", "success", "precision"),
    "success": ("success", "precision", "normalized_precision", "mean_iou"),
    "ao": ("ao", "sr50", "sr75"),
    "eao": ("eao", "accuracy", "robustness", "mean_iou"),
    "f_score": ("f_score", "tracking_precision", "tracking_recall", "mean_iou"),
}


def format_points(gain: float | None, low: float | None, high: float | None) -> str:
    text = "n/a" if gain is None else f"{100 * gain:+.1f}"
    return text if low is None or high is None else f"{text} [{100 * low:+.1f}, {100 * high:+.1f}]"


def format_difference(difference: Difference) -> str:
    return format_points(*map(round_metric, difference))


def get_gain(scores: Row, metric: str) -> tuple[Any, Any, Any]:
    return scores[f"{metric}_gain"], scores[f"{metric}_gain_low"], scores[f"{metric}_gain_high"]


def build_record(comparison: Comparison) -> Record:
    """Return the content of scores.json. Counts exclude unscored sequences, unless all are."""
    scored = comparison.scored_sequences
    sequences = scored or comparison.sequences
    return {
        "benchmark": comparison.benchmark.name,
        "headline": comparison.benchmark.headline,
        "eao_lengths": comparison.benchmark.eao_lengths,
        "sequences": len(sequences),
        "frames": sum(map(len, sequences)),
        "absent_frames": sum(int(sequence.absent.sum()) for sequence in scored),
        "unlabeled_frames": sum(int((~sequence.labeled).sum()) for sequence in scored),
        "unscored_sequences": comparison.unscored_names,
        "scores": comparison.summarize(),
    }


def describe_record(record: Record) -> str:
    lengths, unlabeled_count = record["eao_lengths"], record.get("unlabeled_frames")
    unlabeled = f", {unlabeled_count} unlabeled" if unlabeled_count else ""
    return (
        f"{record['sequences']} sequences, {record['frames']} frames "
        f"({record['absent_frames']} without the target{unlabeled}), {record['benchmark']} measures"
        + (f", EAO over lengths {lengths[0]} to {lengths[1]}" if lengths else "")
    )


def format_score_rows(record: Record) -> list[dict[str, str]]:
    """Return the table's cells; no rows if the labels are private."""
    headline, all_scores = record["headline"], record["scores"]
    rows: list[dict[str, str]] = []
    for name, scores in all_scores.items():
        if headline not in scores:
            continue
        row = {"name": name}
        for metric in _COLUMNS_BY_HEADLINE[headline]:
            row[metric] = "n/a" if scores[metric] is None else f"{scores[metric]:.4f}"
            if metric == headline and len(all_scores) > 1:
                row[GAIN] = format_points(*get_gain(scores, headline)) if rows else "baseline"
        if any("fps" in metrics for metrics in all_scores.values()):
            row["fps"] = f"{scores['fps']:.0f}" if scores.get("fps") else "n/a"
        rows.append(row)
    return rows


def print_table(record: Record, title: str) -> None:
    from updatenet.support.tables import print_rows  # imports rich, which --json does not need

    print(f"{title}: {describe_record(record)}")
    print_rows(rows := format_score_rows(record))
    if not rows:
        print("The labels are private; the benchmark's server scores the results.")


def write_tables(directory: Path, comparison: Comparison, provenance: Record) -> None:
    """Write `TABLE_FILES` to `directory`, with the keys of `provenance` added to scores.json."""
    write_json(directory / RECORD_FILE, provenance | build_record(comparison))
    tables = (
        comparison.build_sequence_rows(),
        comparison.build_attribute_rows(),
        comparison.compute_curves(),
    )
    for name, rows in zip(TABLE_FILES[1:], tables, strict=True):
        write_csv(directory / name, rows)


def build_headline_metrics(comparison: Comparison, chosen: str, stages: Iterable[str]) -> Row:
    """Return reproducible metrics, named so that DVC sorts the gain first.

    Args:
        comparison: includes the rules `none` and `linear`.
        chosen: the rule whose gain and interval are returned.
        stages: further rules whose headline score is returned, if `comparison` includes them.
    """
    if not comparison.scores:
        return {"sequences": len(comparison.sequences)}
    headline, summary = comparison.benchmark.headline, comparison.summarize()
    gain = dict(
        zip(("gain", "gain_low", "gain_high"), get_gain(summary[chosen], headline), strict=True)
    )
    names = "none", "linear", *stages, chosen
    values = gain | {f"score_{name}": summary[name][headline] for name in names if name in summary}
    return {key: value and round(value, 4) for key, value in values.items()}


def build_headline_curves(comparison: Comparison) -> list[Row]:
    """Return the success or EAO curve, with a column for each name."""
    rows: dict[float, Row] = {}
    for name, scores in comparison.scores.items():
        for x, y in zip(*next(iter(scores.compute_curves().values())), strict=True):
            rows.setdefault(x, {"x": round_metric(x)})[name] = round_metric(y)
    return list(rows.values())
