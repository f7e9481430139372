"""Figures that show templates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure, FigureBase
from numpy.typing import NDArray

from updatenet.data.boxes import Floats, Mask
from updatenet.report.style import LineStyles, add_legend, create_figure, truncate_label

Array = NDArray[Any]
CHANNEL_COUNT = 4


def select_changing_channels(templates: Array) -> list[int]:
    """Return the channels of (frames, C, H, W) `templates` that change most between frames."""
    change = np.abs(np.diff(templates.astype(np.float32), axis=0)).sum(axis=(0, 2, 3))
    return np.argsort(-change, kind="stable")[:CHANNEL_COUNT].tolist()


def draw_channels(
    panel: FigureBase,
    templates: Mapping[str, Array],
    channels: list[int],
    responses: Mapping[str, Array],
) -> None:
    """Draw a row for each (C, H, W) template. A channel has one color scale in all rows."""
    grid = panel.subplots(len(templates), len(channels) + bool(responses), squeeze=False)
    stack = np.array(list(templates.values()), np.float32)
    for row, name, template in zip(grid, templates, stack, strict=True):
        for axes, channel in zip(row, channels, strict=False):
            axes.imshow(
                template[channel], vmin=stack[:, channel].min(), vmax=stack[:, channel].max()
            )
        if responses:
            row[-1].imshow(responses[name], cmap="magma")
        row[0].set_ylabel(name, fontsize=9)
    for axes, title in zip(
        grid[0], [*(f"ch. {channel}" for channel in channels), "response"], strict=False
    ):
        axes.set_title(title, fontsize=9)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)


def plot_templates(
    templates: Mapping[str, Array], responses: Mapping[str, Array], channels: list[int]
) -> Figure:
    figure = create_figure(2.8)
    # Min-max normalize each channel, since rules can output templates of different magnitudes.
    normalized = {
        name: (template - template.min((1, 2), keepdims=True))
        / (np.ptp(template, (1, 2), keepdims=True) + 1e-12)
        for name, template in templates.items()
    }
    draw_channels(figure, normalized, channels, responses)
    return figure


def compute_change_rate(templates: Array, every: int, is_known: Mask) -> Floats:
    """Return the mean absolute difference of consecutive templates, over their mean magnitude.

    Args:
        templates: (N, C, H, W).
        every: an update that is applied once in this many frames is averaged over them.
        is_known: (N,); the change between two keyframes is likewise averaged over the frames
            between them, where this is false.
    """
    known = np.flatnonzero(is_known)
    changes = np.abs(np.diff(templates[known], axis=0)).mean(axis=(1, 2, 3))
    gaps, rates = np.diff(known), np.full(len(templates) - 1, np.nan)
    rates[known[0] : known[-1]] = np.repeat(changes / gaps, gaps) / np.nanmean(np.abs(templates))
    return np.repeat(rates[::every] / every, every)[: len(rates)]


def plot_change_rates(panels: Mapping[str, Mapping[str, Floats]], styles: LineStyles) -> Figure:
    figure = create_figure(0.9 + 1.35 * len(panels))
    grid = figure.subplots(len(panels), squeeze=False, sharex=True)[:, 0]
    for axes, (title, rates) in zip(grid, panels.items(), strict=True):
        for name, rate in rates.items():
            axes.plot(np.arange(2, len(rate) + 2), rate, label=name, **styles[name])
        axes.set(title=truncate_label(title, 40), ylabel="Change rate")
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    grid[-1].set_xlabel("Frame of the run")
    add_legend(figure)
    return figure
