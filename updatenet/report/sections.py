"""The report's sections on scores, selection and training."""

from collections.abc import Iterator
from pathlib import Path

from updatenet.evaluation.comparison import get_attribute_metric
from updatenet.evaluation.statistics import Difference
from updatenet.evaluation.tables import GAIN, describe_record, format_difference, format_score_rows
from updatenet.report import charts
from updatenet.report.analysis import build_analysis_section
from updatenet.report.data import METRIC_NAMES, ReportData, TestSet, read_rows
from updatenet.report.section import Section
from updatenet.report.style import LineStyles, assign_styles

CAPTIONS = {
    "success": "Success plot",
    "precision": "Precision plot",
    "normalized_precision": "Normalized precision plot",
    "eao": "EAO curve; the score is its mean over the shaded lengths",
    "f_score": "F-score; the score is its maximum",
    "tracking_precision": "Tracking precision; the score is its value at the maximum F-score",
    "tracking_recall": "Tracking recall; the score is its value at the maximum F-score",
}


def iter_sections(report_data: ReportData) -> Iterator[Section]:
    names = [name for test in report_data.tests for name in test.record["scores"]]
    names += ["linear", *report_data.params.stages]
    styles = assign_styles(names, report_data.selection.rule)
    for test in report_data.tests:
        yield _build_score_section(report_data, test, styles)
    yield _build_training_section(report_data, styles)
    if report_data.primary_test_set:
        yield build_analysis_section(report_data, report_data.primary_test_set, styles)


def _build_score_section(report_data: ReportData, test: TestSet, styles: LineStyles) -> Section:
    record, name, analyzed_rule = test.record, test.name, report_data.analyzed_rule
    section = Section(test.title, f"{describe_record(record)}.")
    section.emphasized_rows = "none", report_data.selection.rule
    if not test.is_scored:
        section.note += f" The labels are private; the files for the server are in results/{name}."
        return section
    section.tables[f"{name}-scores"] = "Scores", format_score_rows(record)
    metric = get_attribute_metric(record["headline"])
    attributes = [
        {
            "attribute": row["attribute"],
            "sequences": f"{row['sequences']:.0f}",
            GAIN: format_difference(Difference(row[f"{metric}_gain"], row["low"], row["high"])),
        }
        for row in test.per_attribute
        if row["name"] == analyzed_rule
    ]
    if attributes:
        caption = (
            f"{analyzed_rule} against no update by attribute: {METRIC_NAMES.get(metric, metric)}"
        )
        section.tables[f"{name}-attributes"] = caption, attributes
    # `best` repeats the selected rule, which the figures draw under its own name.
    record = record | {
        "scores": {key: row for key, row in record["scores"].items() if key != "best"}
    }
    for curve in dict.fromkeys(row["curve"] for row in test.curves):
        chart = charts.plot_curves(test.curves, curve, record, styles)
        section.figures[f"{name}-{curve}"] = CAPTIONS[curve], chart
    if record["eao_lengths"]:
        section.figures[f"{name}-ranking"] = "EAO ranking", charts.plot_eao_ranking(record, styles)
        section.figures[f"{name}-speed"] = (
            "EAO against speed",
            charts.plot_eao_against_speed(record, styles),
        )
    else:
        gains = test.compute_gains(analyzed_rule)
        section.figures[f"{name}-gains"] = (
            f"{analyzed_rule} against no update: better on "
            f"{sum(gain > 0 for gain in gains.values())} of {len(gains)} sequences",
            charts.plot_gains(gains, styles[analyzed_rule]["color"]),
        )
    return section


def _build_training_section(report_data: ReportData, styles: LineStyles) -> Section:
    selection, stages = report_data.selection, report_data.params.stages
    section = Section("Training and choice", "Candidates were not compared: choose.rule is last.")
    if candidates := selection.candidates:
        section.note = (
            "Candidates are compared by tracking held-out sequences, from the simplest down. One "
            "is chosen if one-sided paired t tests find it better than both none and the choice "
            "so far. These tests are more lenient than the 95% interval. A count of further "
            "sequences assumes that the gain and its spread persist."
        )
        section.tables["choice"] = "Each candidate, on held-out sequences", selection.format_rows()
        section.emphasized_rows = "none", selection.candidate_name
        # A dropped candidate's own mean covers other sequences; its paired gain is comparable.
        gains = {row["name"]: row["gain"] for row in candidates}
        sweep = charts.plot_rate_sweep(gains, report_data.analyzed_rule, styles)
        section.figures["rates"] = "The linear rule at each update rate", sweep
    for directory, column, label, caption in [
        ("loss", "loss", "Loss", "Training loss"),
        ("candidates", "mean_iou", "Mean overlap on val", "Each stage's candidates"),
    ]:
        rows = {stage: read_rows(Path(f"plots/{directory}/{stage}.csv")) for stage in stages}
        if any(rows.values()):
            section.figures[directory] = caption, charts.plot_epochs(rows, column, label, styles)
    return section
