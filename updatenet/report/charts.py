"""Charts of scores and of training."""

from collections import defaultdict
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from updatenet.evaluation.comparison import Row
from updatenet.evaluation.tables import Record
from updatenet.report.style import (
    LineStyles,
    add_legend,
    create_figure,
    style_label,
    truncate_label,
)

_THRESHOLD_RANK = "Fraction of frames above the confidence threshold"
AXIS_LABELS = {
    "success": ("Overlap threshold", "Fraction of frames above it"),
    "precision": ("Center error threshold (pixels)", "Fraction of frames within it"),
    "normalized_precision": ("Normalized center error threshold", "Fraction of frames within it"),
    "eao": ("Sequence length (frames)", "Expected average overlap"),
    "f_score": (_THRESHOLD_RANK, "F-score"),
    "tracking_precision": (_THRESHOLD_RANK, "Mean overlap of reported frames"),
    "tracking_recall": (_THRESHOLD_RANK, "Mean overlap of frames with the target"),
}
MAX_BAR_COUNT = 16
MARKERS = "osD^vP<X>"


def plot_curves(rows: list[Row], curve: str, record: Record, styles: LineStyles) -> Figure:
    figure = create_figure(3.9)
    axes, scores, lengths = figure.subplots(), record["scores"], record["eao_lengths"]
    limit = 1.25 * lengths[1] if lengths else float("inf")
    for name in sorted(scores, key=lambda name: -scores[name][curve]):
        points = [
            (row["x"], row["y"])
            for row in rows
            if (row["name"], row["curve"]) == (name, curve) and row["x"] <= limit
        ]
        label = f"{truncate_label(name, 14)} {scores[name][curve]:.3f}"
        axes.plot(*zip(*points, strict=True), label=label, **styles[name])
    if lengths:
        axes.axvspan(*lengths, color="#000", alpha=0.06, linewidth=0)
    axes.set(xlabel=AXIS_LABELS[curve][0], ylabel=AXIS_LABELS[curve][1], ylim=(0, 1.01))
    add_legend(figure)
    return figure


def plot_eao_ranking(record: Record, styles: LineStyles) -> Figure:
    ranked = sorted(record["scores"].items(), key=lambda item: item[1]["eao"])
    figure = create_figure(1 + 0.3 * len(ranked))
    axes = figure.subplots()
    axes.set_yticks(range(len(ranked)), [truncate_label(name) for name, _ in ranked])
    for index, (name, scores) in enumerate(ranked):
        style = styles[name]
        bars = axes.barh(index, scores["eao"], color=style["color"], alpha=style["alpha"] ** 4)
        for text in (*axes.bar_label(bars, fmt="%.3f", padding=3), axes.get_yticklabels()[index]):
            style_label(text, style["linewidth"])
    axes.set(xlabel="Expected average overlap")
    axes.margins(x=0.18)
    return figure


def plot_eao_against_speed(record: Record, styles: LineStyles) -> Figure:
    figure = create_figure(3.9)
    axes = figure.subplots()
    for (name, scores), marker in zip(record["scores"].items(), cycle(MARKERS)):
        if scores.get("fps"):
            style: dict[str, Any] = styles[name] | {"linestyle": "none", "marker": marker}
            size, label = 3 + 3 * style["linewidth"], truncate_label(name, 14)
            axes.plot(scores["fps"], scores["eao"], markersize=size, label=label, **style)
    axes.set(xlabel="Frames per second", ylabel="Expected average overlap")
    axes.margins(0.15)
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
    add_legend(figure)
    return figure


def plot_gains(gains: dict[str, float], color: str) -> Figure:
    bars = list(gains.items())
    if len(bars) > MAX_BAR_COUNT:
        bars = [
            *bars[: MAX_BAR_COUNT // 2],
            (f"({len(bars) - MAX_BAR_COUNT} more)", 0),
            *bars[-MAX_BAR_COUNT // 2 :],
        ]
    figure = create_figure(0.9 + 0.21 * len(bars))
    axes = figure.subplots()
    names, values = [truncate_label(name) for name, _ in bars], [100 * gain for _, gain in bars]
    axes.barh(range(len(bars)), values, color=color, tick_label=names)
    axes.axvline(0, color="#444", linewidth=0.8)
    axes.set(xlabel="Gain in mean overlap (points)")
    axes.margins(y=0.02)
    return figure


def plot_rate_sweep(gains: dict[str, float], rule: str, styles: LineStyles) -> Figure:
    """Plot the gain of each `linear:RATE` in `gains`, with lines at none's and at `rule`'s."""
    figure = create_figure()
    axes = figure.subplots()
    points = {0.0: 0.0} | {
        float(name.removeprefix("linear:")): 100 * gain
        for name, gain in gains.items()
        if name.startswith("linear:")
    }
    style: dict[str, Any] = styles["linear"] | {"linestyle": "-", "marker": "o", "alpha": 1}
    axes.plot(list(points), list(points.values()), label="linear", **style)
    for name in filter(gains.__contains__, ("none", rule)):
        axes.axhline(100 * gains[name], label=name, **styles[name])
    axes.set(xlabel="Linear update rate", ylabel="Gain in mean overlap (points)")
    add_legend(figure)
    return figure


def plot_epochs(
    stages: dict[str, list[Row]], column: str, label: str, styles: LineStyles
) -> Figure:
    """Plot `column` against the epoch, with a line for each stage and schedule."""
    figure = create_figure()
    axes = figure.subplots()
    for (stage, rows), marker in zip(stages.items(), cycle(MARKERS)):
        schedules = defaultdict(list)
        for row in rows:
            schedules[row["schedule"]].append((row["epoch"], row[column]))
        style: dict[str, Any] = styles[stage] | {"marker": marker, "markersize": 5}
        for index, points in enumerate(schedules.values()):
            axes.plot(*zip(*points, strict=True), label=None if index else stage, **style)
    axes.set(xlabel="Epoch", ylabel=label)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    add_legend(figure)
    return figure
