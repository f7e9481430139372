"""Boxes on frames. They differ in line style and luminance, so that no reader depends on hue."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from updatenet.data.boxes import Floats, compute_centers
from updatenet.data.sequence import VideoSequence
from updatenet.report.style import create_figure

BOX_LABELS = {"truth": "ground truth", "none": "no update"}
# Lines get thinner from bottom to top, so that all three are visible where they coincide.
_RULE_STYLE = {"color": "#1478ff", "linewidth": 2.8, "zorder": 3}
_STYLES = {
    "none": {"color": "#ffb000", "linewidth": 1.9, "dashes": (2, 2), "zorder": 4},
    "truth": {"color": "white", "linewidth": 0.7, "zorder": 5},
}
_OUTLINE_WIDTH = 1.0  # points; a black outline separates a line from any background


def _create_line(name: str, xs: Any = (), ys: Any = ()) -> tuple[Line2D, Line2D]:
    """Return the outline and the line of `name`. All outlines are below all lines."""
    style: dict[str, Any] = {"solid_joinstyle": "miter"} | _STYLES.get(name, _RULE_STYLE)
    width = style["linewidth"] + _OUTLINE_WIDTH
    outline: dict[str, Any] = style | {"color": "black", "linewidth": width, "zorder": 2}
    if "dashes" in style:  # in units of the line's width
        outline["dashes"] = [length * style["linewidth"] / width for length in style["dashes"]]
    return Line2D(xs, ys, **outline), Line2D(xs, ys, **style)


def draw_boxes(axes: Axes, boxes: Mapping[str, Floats]) -> None:
    """Draw each (4,) `x, y, w, h` box over the image of `axes`.

    Args:
        boxes: "truth" is thin and white, "none" dashed and amber, any other name thick and blue.
    """
    for name, (x, y, width, height) in boxes.items():
        # `imshow` puts a pixel's center, not its corner, at integer coordinates.
        xs = x - 0.5 + width * np.array([0, 1, 1, 0, 0])
        ys = y - 0.5 + height * np.array([0, 0, 1, 1, 0])
        for line in _create_line(name, xs, ys):
            axes.add_artist(line)


def add_box_legend(figure: Figure, names: list[str]) -> None:
    """Add the legend of `draw_boxes` below `figure`, which has a constrained layout."""
    figure.legend(
        [_create_line(name)[1] for name in names],
        [BOX_LABELS.get(name, name) for name in names],
        loc="outside lower center",
        ncols=len(names),
        columnspacing=1.2,
        frameon=True,
        facecolor="#2b2f36",
        edgecolor="none",
        framealpha=1,
        labelcolor="white",
    )


def plot_frame_strip(
    sequence: VideoSequence, frames: list[int], boxes: Mapping[str, Floats]
) -> Figure:
    """Plot up to six `frames`, each cropped around its boxes.

    Args:
        boxes: (len(frames), 4) for each name; see `draw_boxes`.
    """
    figure = create_figure(3.5)
    grid = figure.subplots(2, 3).flatten()
    for index, (axes, pixels) in enumerate(zip(grid, sequence.frames.read(frames), strict=False)):
        frame_boxes = np.array([rule_boxes[index] for rule_boxes in boxes.values()])
        left, top, side = _compute_crop(frame_boxes, np.array(pixels.shape[1::-1]))
        axes.imshow(pixels[top : top + side, left : left + side, ::-1])
        draw_boxes(axes, dict(zip(boxes, frame_boxes - (left, top, 0, 0), strict=True)))
        axes.set_title(f"frame {frames[index] + 1}", fontsize=9)
    for axes in grid:
        axes.set_axis_off()
    add_box_legend(figure, list(boxes))
    return figure


def _compute_crop(boxes: Floats, frame_size: Floats) -> tuple[int, int, int]:
    """Return the left, top and side of a square around the (N, 4) `boxes`, with a margin."""
    low, high = np.nanmin(boxes[:, :2], axis=0), np.nanmax(boxes[:, :2] + boxes[:, 2:], axis=0)
    side = int(min(1.6 * (high - low).max() + 24, frame_size.max()))
    center = compute_centers(np.concatenate([low, high - low]))
    left, top = (center - side / 2).clip(0, np.maximum(frame_size - side, 0)).astype(int)
    return left, top, side
