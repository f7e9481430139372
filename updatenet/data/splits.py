"""Selecting the sequences of a dataset's train, val or test split."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from updatenet.data.entries import SequenceEntry
from updatenet.support.errors import UpdateNetError, format_truncated_list, print_warning

SPLITS = ("train", "val", "test")
_SPLIT_DIRECTORY = re.compile(r"(train|val|test)(ing|id|idation)?([-_ ]?(data|set|split))?")


def parse_split_name(directory_name: str) -> str | None:
    """Return the split that a directory such as `Train`, `val_data` or `testing` names."""
    match = _SPLIT_DIRECTORY.fullmatch(directory_name.lower())
    return match[1] if match else None


def select_split(
    path: Path, entries: list[SequenceEntry], split: str | None
) -> list[SequenceEntry]:
    """Return the `entries` of the dataset at `path` that are in `split`; all for None."""
    if len({entry.split or entry.official_split for entry in entries}) > 1:
        entries = [replace(entry, split=entry.split or entry.official_split) for entry in entries]
    if split and any(entry.split for entry in entries):
        entries = _filter_entries(path, entries, split)
    counts = Counter((entry.name, entry.split) for entry in entries)
    if duplicates := [name for (name, _), count in counts.items() if count > 1]:
        raise UpdateNetError(
            f"{path}: several sequences are named {format_truncated_list(duplicates)}; rename them"
        )
    return entries


def _filter_entries(path: Path, entries: list[SequenceEntry], split: str) -> list[SequenceEntry]:
    splits = {entry.split for entry in entries}
    if split == "val" and split not in splits and "train" in splits:  # as in LaSOT and TrackingNet
        split = "train"
    if split == "test" and len(splits) == 1:  # scoring the only split leaks no test data
        return entries
    split_names = format_truncated_list(sorted(filter(None, splits)))
    unassigned = [entry for entry in entries if entry.split is None]
    if split in splits:
        if unassigned:
            names = ", ".join(entry.name for entry in unassigned)
            print_warning(f"{path}: skipped {names} (in none of the splits {split_names})")
        return [entry for entry in entries if entry.split == split]
    if not unassigned:
        raise UpdateNetError(
            f"{path}: has no {split} split, only {split_names}; name that split's directory"
        )
    print_warning(f"{path}: has no {split} split; using the sequences outside {split_names}")
    return unassigned
