"""The report's section for a study that `updatenet study` has completed."""

from matplotlib.figure import Figure

from updatenet.evaluation.comparison import Row
from updatenet.evaluation.tables import Record, get_gain
from updatenet.pipeline.study_records import format_study_rows
from updatenet.report.section import Section
from updatenet.report.style import BASELINE_COLOR, CHOSEN_COLOR, create_figure, truncate_label


def build_study_section(record: Record) -> Section:
    """Return the table and the plot of `record`, from `write_study_table`."""
    name, baseline = f"study-{record['name']}", record["baseline"]
    experiments = ", ".join(dict.fromkeys(row["experiment"] for row in record["rows"]))
    note = (
        f"{record['description']}. Robustness is failures per 100 frames. From `updatenet study "
        f"{record['name']}`, with the settings of that run; its DVC experiments are {experiments}."
    )
    caption = f"EAO gain over {baseline}, with 95% intervals paired by sequence"
    return Section(
        f"Study: {record['title']}",
        note,
        {name: ("Each variant", format_study_rows(record))},
        {name: (caption, _plot_intervals(record))},
    )


def _plot_intervals(record: Record) -> Figure:
    rows = record["rows"]
    figure = create_figure(0.9 + 0.3 * len(rows))
    axes = figure.subplots()
    axes.axvline(0, color="#444", linewidth=0.8)
    for index, row in enumerate(rows):
        color = CHOSEN_COLOR if row["stage"] else BASELINE_COLOR
        gain, low, high = get_gain(row, "eao")
        if low is not None:
            axes.plot([100 * low, 100 * high], [index, index], color=color)
        if gain is not None or row["result"] == record["baseline"]:
            axes.plot(100 * (gain or 0), index, "o", color=color)
    axes.set_yticks(range(len(rows)), list(map(_format_label, rows)))
    axes.set(xlabel="EAO gain (points)", ylim=(len(rows) - 0.5, -0.5))
    return figure


def _format_label(row: Row) -> str:
    if row["stage"] is None:
        return row["update"] if row["rate"] is None else f"{row['update']} {row['rate']}"
    name = f"skip {row['skip']}" if row["skip"] else truncate_label(row["update"])
    return f"{name}, K = {row['stage']}"
