"""Selecting a split's sequences, and recording their content hashes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from updatenet.data.discovery import SequenceEntry, discover_sequences
from updatenet.data.layouts import load_sequence
from updatenet.data.sequence import VideoSequence
from updatenet.data.split_file import find_split_entries
from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.files import read_json
from updatenet.support.progress import show_progress

Manifest = dict[str, Any]


def build_manifest(
    path: Path,
    split: str,
    count: int | str = "all",
    seed: int = 0,
    excluded_names: Collection[str] = (),
) -> Manifest:
    """Return the manifest of a sample that is balanced over categories.

    Args:
        path: The dataset.
        split: "train", "val" or "test".
        count: The number of sequences, or "all".
        seed: For the sample.
        excluded_names: Sequences that a numeric `count` does not sample.
    """
    manifest: Manifest = {"split": split}
    entries = find_split_entries(path, split, seed)
    if entries is None:
        entries = discover_sequences(path, split)
    elif entries[0].split:  # a part of the dataset's own split
        manifest["split"] = entries[0].split
    if isinstance(count, int):
        entries = [entry for entry in entries if entry.name not in excluded_names]
        if count > len(entries):
            raise UpdateNetError(
                f"params.yaml: data.{split}.sequences is {count}, but {path} has {len(entries)} "
                "to sample from; lower it or write all"
            )
        entries = _shuffle_across_categories(entries, np.random.default_rng(seed))[:count]
    sequences = {}
    with show_progress(f"select {split}", len(entries)) as advance:
        for entry in sorted(entries, key=lambda entry: entry.name):
            sequences[entry.name] = {
                "category": entry.category,
                **_describe_sequence(load_sequence(entry)),
            }
            advance(1)
    return manifest | {"sequences": sequences}


def _shuffle_across_categories(
    entries: list[SequenceEntry], rng: np.random.Generator
) -> list[SequenceEntry]:
    """Shuffle `entries` so that every category appears once before any appears twice."""
    categories = defaultdict(list)
    for index in rng.permutation(len(entries)):
        categories[entries[index].category].append(entries[index])
    groups = list(categories.values())
    interleaved = zip_longest(*(groups[index] for index in rng.permutation(len(groups))))
    return [entry for group in interleaved for entry in group if entry]


def _describe_sequence(sequence: VideoSequence) -> dict[str, Any]:
    return {
        "length": len(sequence),
        "labelled": not sequence.first_box_only,
        "frames": sequence.frames.fingerprint,
        "boxes": sequence.boxes_fingerprint,
        "scoring": sequence.scoring_fingerprint,
    }


def require_labels(key: str, manifest: Manifest) -> None:
    """Raise UpdateNetError, naming the setting `key`, if a sequence has only its first box."""
    if unlabeled := [
        name for name, content in manifest["sequences"].items() if not content["labelled"]
    ]:
        raise UpdateNetError(
            f"params.yaml: {key} needs boxes after the first frame, and "
            f"{format_truncated_list(unlabeled)} have only the first; such sequences can only be "
            "a one-pass test set"
        )


def require_disjoint(
    name: str, manifest: Manifest, other_manifests: Mapping[str, Manifest]
) -> None:
    """Raise UpdateNetError if a sequence has another manifest's frames, or its name and boxes."""
    for other, other_manifest in other_manifests.items():
        frames = {content["frames"] for content in other_manifest["sequences"].values()}
        shared_names = [
            sequence
            for sequence, content in manifest["sequences"].items()
            if content["frames"] in frames
            or content["boxes"] == other_manifest["sequences"].get(sequence, {}).get("boxes")
        ]
        if shared_names:
            raise UpdateNetError(
                f"{name} shares video with {other}: {format_truncated_list(shared_names)}; "
                "remove it from one of them"
            )


def load_selected(
    manifest_path: Path, dataset: Path, indices: Iterable[int] | slice = slice(None)
) -> list[VideoSequence]:
    """Load sequences of a manifest, and validate their content hashes, which reads every frame.

    Args:
        manifest_path: The manifest.
        dataset: The dataset that it was selected from.
        indices: The sequences to load, in the manifest's order. By default, all.
    """
    manifest = read_json(manifest_path)
    names = list(manifest["sequences"])
    entries = {
        entry.name: entry for entry in discover_sequences(dataset.absolute(), manifest["split"])
    }
    sequences = []
    for name in names[indices] if isinstance(indices, slice) else map(names.__getitem__, indices):
        sequence = load_sequence(entries[name]) if name in entries else None
        expected = manifest["sequences"][name]
        if sequence is None or not _describe_sequence(sequence).items() <= expected.items():
            raise UpdateNetError(
                f"{dataset}: {name} is missing or has changed since {manifest_path} was written; "
                "run `dvc repro`, or `dvc repro --force --single-item` on the stage that selects it"
            )
        sequences.append(sequence)
    return sequences
