"""The section that shows what the update does to boxes and templates."""

from collections.abc import Mapping

import numpy as np

from updatenet.data.boxes import Floats
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.pipeline.plugin_sources import add_plugin_import_roots
from updatenet.pipeline.tracking import build_engine, load_workspace_rule
from updatenet.report import pictures
from updatenet.report.boxes import plot_frame_strip
from updatenet.report.data import ReportData, TestSet
from updatenet.report.replay import TemplateRecording, record_templates, track_extreme_run
from updatenet.report.section import Section
from updatenet.report.style import LineStyles
from updatenet.rules import Rule

AVERAGED_SEQUENCE_COUNT = 6


def build_analysis_section(report_data: ReportData, test: TestSet, styles: LineStyles) -> Section:
    """Track a few sequences of `test` again with the analyzed rule, and draw them."""
    params, rule_name = report_data.params, report_data.analyzed_rule
    status = "chosen" if rule_name == report_data.selection.rule else "not chosen"
    section = Section(
        "What the update does",
        f"The rule {rule_name} ({status}), on {test.title}. "
        "Templates show the channels that change most, each on its own color scale.",
        has_wide_figures=True,
    )
    gains = test.compute_gains(rule_name)
    if not (ranked := list(gains)):
        return section
    add_plugin_import_roots(params)
    engine, sequence_list = build_engine(
        params, f"manifests/tests/{test.name}.json", params.tests[test.name].path, local=True
    )
    sequences = {sequence.name: sequence for sequence in sequence_list}
    rules = {
        name: load_workspace_rule(params, engine.tracker, report_data.get_checkpoint_path(name))
        for name in dict.fromkeys(["linear", rule_name])
    }

    extremes = {"best": ranked[-1], "worst": ranked[0]}
    protocol = EvaluationProtocol(**test.record["protocol"])
    for extreme, name in extremes.items():
        frames, boxes = track_extreme_run(
            engine, sequences[name], protocol, rule_name, rules[rule_name], extreme == "best"
        )
        section.figures[f"strip-{extreme}"] = (
            f"Its {extreme} sequence: {name}, {100 * gains[name]:+.1f} points",
            plot_frame_strip(sequences[name], frames, boxes),
        )

    ranks = np.linspace(0, len(ranked) - 1, AVERAGED_SEQUENCE_COUNT)
    recordings = {
        name: record_templates(engine, sequences[name], rules)
        for name in dict.fromkeys(ranked[round(rank)] for rank in ranks)
    }
    for extreme, name in extremes.items():
        recording = recordings[name]
        truth = recording.templates["truth"]
        channels = pictures.select_changing_channels(truth[np.isfinite(truth[:, 0, 0, 0])])
        last = {key: templates[-1] for key, templates in recording.templates.items()}
        section.figures[f"templates-{extreme}"] = (
            f"Templates and responses: {name}, frame {recording.frames[-1] + 1}",
            pictures.plot_templates(last, recording.last_response, channels),
        )

    rates = {name: _compute_change_rates(value, rules) for name, value in recordings.items()}
    panels = {name: rates[name] for name in extremes.values()}
    panels[f"Mean of {len(rates)} sequences"] = _average_curves(list(rates.values()))
    section.figures["change-rate"] = (
        "The template's change between frames, relative to its magnitude. In a gap, the "
        "template is frozen or the target is absent",
        pictures.plot_change_rates(panels, styles),
    )
    return section


def _compute_change_rates(
    recording: TemplateRecording, rules: Mapping[str, Rule]
) -> dict[str, Floats]:
    return {
        name: pictures.compute_change_rate(
            templates,
            rules[name].every if name in rules else 1,
            recording.labeled | (name in rules),
        )
        for name, templates in recording.templates.items()
    }


def _average_curves(sequences: list[dict[str, Floats]]) -> dict[str, Floats]:
    """Return each name's mean over `sequences`, on the frames that all have, ignoring NaN."""
    length = min(len(curves["truth"]) for curves in sequences)
    return {
        name: np.ma.masked_invalid([curves[name][:length] for curves in sequences]).mean(axis=0)
        for name in sequences[0]
    }
