"""Finding a dataset's sequences and their layouts without reading them."""

from pathlib import Path

from updatenet.data.entries import SequenceEntry
from updatenet.data.layouts import LAYOUTS
from updatenet.data.scanning import scan_dataset
from updatenet.data.splits import select_split

__all__ = ["SequenceEntry", "discover_sequences"]


def discover_sequences(path: Path, split: str | None = None) -> list[SequenceEntry]:
    """Return the sequences of a dataset.

    Args:
        path: a directory or zip archive, of a dataset or of one sequence.
        split: train, val or test, which applies if the dataset has splits; None for all.
    """
    return select_split(path, scan_dataset(path, LAYOUTS.values()), split)
