"""Tables on standard output."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text


def print_rows(rows: Sequence[Mapping[str, str]]) -> None:
    if rows:
        table = Table(*map(escape, rows[0]), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row.values()))
        Console(width=1000).print(table)
