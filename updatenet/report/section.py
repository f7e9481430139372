"""One section of the page."""

from dataclasses import dataclass, field

from matplotlib.figure import Figure

TableRows = list[dict[str, str]]


@dataclass
class Section:
    title: str
    note: str
    # The caption and the content, by file name.
    tables: dict[str, tuple[str, TableRows]] = field(default_factory=dict)
    figures: dict[str, tuple[str, Figure]] = field(default_factory=dict)
    emphasized_rows: tuple[str, ...] = ()  # by their `name` cell
    has_wide_figures: bool = False  # whether a laptop shows two figures in a row, and not three
