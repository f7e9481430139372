"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Advance = Callable[[int], None]


@contextmanager
def show_progress(label: str | None, total: int | None) -> Iterator[Advance]:
    """Yield a function that advances the bar. Without a label nothing is drawn."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=label is None or total == 0,
        refresh_per_second=2,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label or "", total=total)
        yield lambda amount: bar.advance(task, amount)
