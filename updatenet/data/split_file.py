"""Splitting one dataset by video, and the file that keeps each video in its split."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from updatenet.data.discovery import SequenceEntry, discover_sequences
from updatenet.data.grouping import group_by_video
from updatenet.data.splits import SPLITS
from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.files import write_text
from updatenet.support.fingerprints import hash_json

SPLIT_FILE = "splits.yaml"
SPLIT_WEIGHTS = {"train": 3, "val": 1, "test": 1}
_COMMENT = (
    "# The split of each video of the dataset. You may move a video to another split.\n"
    "# `dvc repro` adds new videos, and never moves a listed one.\n"
)


def update_split_file(workspace: Path, dataset: Path, seed: int) -> dict[str, list[SequenceEntry]]:
    """Assign each unlisted video to a split, and return the sequences of the splits in the file.

    Splits that the dataset itself defines are kept. The others are taken from its training split.

    Args:
        workspace: the directory of `SPLIT_FILE`, which is created if it is missing.
        dataset: relative to `workspace`.
        seed: orders the unlisted videos.
    """
    path, entries = workspace / SPLIT_FILE, discover_sequences(workspace / dataset)
    own_splits = {entry.split for entry in entries}
    splits = list(SPLITS)
    if len(own_splits) > 1:
        splits = [split for split in SPLITS if split == "train" or split not in own_splits]
        entries = discover_sequences(workspace / dataset, "train")
    groups = group_by_video(entries)
    if len(groups) < len(splits):
        raise UpdateNetError(
            f"{(workspace / dataset).resolve()}: has {len(groups)} of the {len(splits)} videos "
            f"that {', '.join(splits)} need, since a video's objects stay in one split; add videos"
        )
    record = _read_record(path) if path.exists() else {}
    listed = {name: split for split in splits for name in record.get(split, ())}
    assignments = _assign_groups(path, groups, listed, splits, seed)
    if empty_splits := [split for split in splits if not assignments[split]]:
        raise UpdateNetError(f"{path}: no video is in {empty_splits[0]}; move one there")
    names = {entry.video_key: split for split in splits for entry in assignments[split]}
    if not names.items() <= listed.items() or record.get("dataset") != dataset.as_posix():
        _write_record(path, dataset, listed | names, splits)  # a removed video may come back
    return assignments


def find_split_entries(dataset: Path, split: str, seed: int) -> list[SequenceEntry] | None:
    """Return the sequences that the working directory's split file gives `split`, if it applies."""
    path = Path(SPLIT_FILE)
    if not path.exists() or Path(_read_record(path)["dataset"]) != dataset:
        return None
    return update_split_file(Path(), dataset, seed).get(split)


def _assign_groups(
    path: Path,
    groups: list[list[SequenceEntry]],
    listed: dict[str, str],
    splits: list[str],
    seed: int,
) -> dict[str, list[SequenceEntry]]:
    """Keep listed videos in their splits, and give each other one to the least filled split."""
    assignments: dict[str, list[SequenceEntry]] = {split: [] for split in splits}
    counts: Counter[str] = Counter()

    def get_order(group: list[SequenceEntry]) -> tuple[bool, str]:
        names = {entry.video_key for entry in group}
        return names.isdisjoint(listed), hash_json(seed, min(names))

    for group in sorted(groups, key=get_order):
        names = sorted({entry.video_key for entry in group})
        candidates = {listed[name] for name in names if name in listed}
        if len(candidates) > 1:
            raise UpdateNetError(
                f"{path}: {format_truncated_list(names)} are one video; list them in one split"
            )
        split = min(candidates or splits, key=lambda name: counts[name] / SPLIT_WEIGHTS[name])
        assignments[split] += group
        counts[split] += 1
    return assignments


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = YAML(typ="base").load(path.read_bytes())  # names such as 007 stay text
    except YAMLError as error:
        raise UpdateNetError(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(record, dict) or not isinstance(record.get("dataset"), str):
        raise UpdateNetError(f"{path}: has no `dataset: PATH`; restore it with `git checkout`")
    lists = {key: value or [] for key, value in record.items() if key != "dataset"}
    for key, names in lists.items():
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if key not in SPLITS or not is_list:
            raise UpdateNetError(
                f"{path}: {key}: expected train, val or test, with a list of names"
            )
    counts = Counter(name for names in lists.values() for name in set(names))
    if duplicates := sorted(name for name, count in counts.items() if count > 1):
        raise UpdateNetError(f"{path}: lists {format_truncated_list(duplicates)} in two splits")
    return record | lists


def _write_record(path: Path, dataset: Path, listed: dict[str, str], splits: list[str]) -> None:
    lists = {split: sorted(name for name in listed if listed[name] == split) for split in splits}
    stream = io.StringIO()
    YAML().dump({"dataset": dataset.as_posix(), **lists}, stream)
    write_text(path, _COMMENT + stream.getvalue())
