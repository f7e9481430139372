"""A figure of one sequence in a store."""

from pathlib import Path

import numpy as np
from matplotlib.figure import FigureBase

from updatenet.report.pictures import draw_channels, select_changing_channels
from updatenet.report.style import apply_style, create_figure, truncate_label
from updatenet.store.format import TEMPLATES
from updatenet.store.reader import Store
from updatenet.store.summary import MEAN_COLUMNS, get_sequence_slices
from updatenet.support.errors import UpdateNetError, format_truncated_list, validate_choice
from updatenet.support.files import write_atomically

FRAME_COUNT = 3
# Stored in the metadata, by which a later run recognizes a file that it may replace.
CREATOR = "updatenet-inspect-figure"
CREATOR_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}


def draw_sequence(stores: list[Store], name: str, output_path: Path) -> None:
    """Plot each store's columns over time, above the first store's templates on three frames."""
    suffix = output_path.suffix.lower()
    validate_choice(f"image format for {output_path}", suffix, CREATOR_KEYS)
    if output_path.is_dir() or (output_path.is_file() and not _is_own_output(output_path)):
        raise UpdateNetError(
            f"{output_path}: exists and was not written by `updatenet inspect`; move it or choose "
            "another --out"
        )
    for store in stores:
        if name not in get_sequence_slices(store):
            raise UpdateNetError(
                f"{store.source}: has no {name!r}; it has "
                f"{format_truncated_list(get_sequence_slices(store))}"
            )
    tracked = [store for store in stores if store.attributes["kind"] == "tracked"]
    with apply_style(), write_atomically(output_path) as partial:
        figure = create_figure(7 if tracked else 2, width=11)
        figure.suptitle(f"{truncate_label(name, 60)} in {stores[0].source}")
        template_panel: FigureBase = figure
        if tracked:
            curve_panel, template_panel = figure.subfigures(
                2, squeeze=False, height_ratios=(2, 1)
            ).flat
            grid = curve_panel.subplots(len(MEAN_COLUMNS), sharex=True)
            for store in tracked:
                table = {
                    key: values[get_sequence_slices(store)[name]]
                    for key, values in store.columns.items()
                }
                for axes, column in zip(grid, MEAN_COLUMNS, strict=True):
                    values = np.where(table["reset"], np.nan, table[column])  # a line per run
                    (line,) = axes.plot(table["frame"] + 1, values, linewidth=1, label=store.source)
                    axes.set_ylabel(column.replace("_", "\n"))
                resets = table["frame"][table["reset"]] + 1
                grid[0].plot(resets, np.zeros(len(resets)), "^", color=line.get_color())
            grid[-1].set_xlabel("Frame (triangles mark starts and resets)")
            grid[-1].legend()

        store, rows = stores[0], get_sequence_slices(stores[0])[name]
        row_indices = np.linspace(rows.start, rows.stop - 1, FRAME_COUNT).astype(int)
        arrays = {key: store[key][row_indices] for key in TEMPLATES[store.attributes["kind"]]}
        channels = select_changing_channels(list(arrays.values())[-1])
        for index, panel in enumerate(
            template_panel.subfigures(1, FRAME_COUNT, squeeze=False).flat
        ):
            panel.suptitle(f"frame {store.columns['frame'][row_indices[index]] + 1}")
            draw_channels(panel, {key: array[index] for key, array in arrays.items()}, channels, {})
        figure.savefig(partial, dpi=110, metadata={CREATOR_KEYS[suffix]: CREATOR})


def _is_own_output(path: Path) -> bool:
    return path.stat().st_size == 0 or CREATOR.encode() in path.read_bytes()
