"""The style of every figure. Figures are narrow, so that their text is legible on a phone."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, cast

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

FIGURE_WIDTH = 4.4  # inches
# The keyword arguments of a line, by rule name.
LineStyles = dict[str, dict[str, Any]]
# Amber and blue stay distinct under every common color vision deficiency, as in `boxes`.
BASELINE_COLOR, CHOSEN_COLOR = "#e08a00", "#0b5cd5"
BOLD_WIDTH = 2.4
_FAINT_COLORS = ("#3d9c83", "#c27ba6", "#707070", "#8f6f4f", "#7d66ad", "#8a9a3a", "#4f97ad")
_FAINT_DASHES = ("-", (0, (2, 1)), (0, (6, 1, 1.5, 1)))
RC_PARAMS: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # labels are user input
    "svg.hashsalt": "updatenet",
    "savefig.dpi": 200,
}


def apply_style() -> Any:
    return matplotlib.rc_context(RC_PARAMS)


def create_figure(height: float = 3.3, width: float = FIGURE_WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def assign_styles(names: Iterable[str], chosen: str) -> LineStyles:
    """Return the style of each rule in all figures: bold for none and `chosen`, otherwise faint."""
    faint = zip(dict.fromkeys(names), cycle(_FAINT_COLORS), cycle(_FAINT_DASHES))
    styles: LineStyles = {
        name: {"color": color, "linestyle": dashes, "linewidth": 1, "alpha": 0.8, "zorder": 2}
        for name, color, dashes in faint
    }
    bold = {"linewidth": BOLD_WIDTH, "alpha": 1}
    styles[chosen] = bold | {"color": CHOSEN_COLOR, "linestyle": "-", "zorder": 3}
    styles["none"] = bold | {"color": BASELINE_COLOR, "linestyle": (0, (2.5, 1)), "zorder": 4}
    styles["truth"] = {"color": "#444444", "linewidth": 0.8, "alpha": 0.8, "zorder": 1}
    return styles


def add_legend(figure: Figure) -> None:
    """List the first axes' labeled lines below the figure, in bold type where the line is bold."""
    lines, labels = figure.axes[0].get_legend_handles_labels()
    legend = figure.legend(
        lines,
        labels,
        loc="outside lower center",
        ncols=3 if max(map(len, labels), default=0) <= 15 else 2,
        columnspacing=1,
        handletextpad=0.5,
    )
    for text, line in zip(legend.get_texts(), lines, strict=True):
        style_label(text, cast(Line2D, line).get_linewidth())


def style_label(text: Text, line_width: float) -> None:
    """Set the label of a rule whose lines have `line_width` in bold or in gray."""
    text.update({"weight": "bold"} if line_width == BOLD_WIDTH else {"color": "#555555"})


def truncate_label(name: str, max_length: int = 22) -> str:
    return name if len(name) <= max_length else f"{name[: max_length - 1]}…"
