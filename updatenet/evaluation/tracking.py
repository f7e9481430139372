"""Tracking a dataset with several rules, resuming from cached tracks."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from updatenet.data.sequence import VideoSequence, hash_frames
from updatenet.engine import Job, Observer, Track
from updatenet.engine.base import BaseEngine
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.support import fingerprints
from updatenet.support.files import write_atomically

Tracks = dict[str, list[list[Track]]]  # by the rule's name: the runs on each sequence
_CacheFiles = dict[str, Path]  # for one sequence, by the rule's identity
_COLUMNS = ("boxes", "status", "scores", "confidence", "seconds", "presence")


def track_dataset(
    engine: BaseEngine,
    sequences: list[VideoSequence],
    rules: Mapping[str, Any],
    protocol: EvaluationProtocol,
    cache: Path | None = None,
    label: str | None = None,
) -> Tracks:
    """Return each rule's tracks. Equal rules are tracked once.

    Args:
        engine: runs the tracker.
        sequences: the dataset.
        rules: of the type that `engine` takes, by name.
        protocol: the runs on each sequence.
        cache: a directory of tracks, each named by a hash of all that it depends on. An engine
            that uses a cluster needs one.
        label: of the progress bar.
    """
    identities = {name: engine.get_rule_hashes(rule).identity for name, rule in rules.items()}
    distinct = {identities[name]: rule for name, rule in rules.items()}
    cache_files = _list_cache_files(cache, engine, sequences, list(distinct), protocol)
    results, writers, jobs = [], [], []
    for sequence, files in zip(sequences, cache_files, strict=True):
        cached = {key: tracks for key, file in files.items() if (tracks := _read_tracks(file))}
        missing = [key for key in distinct if key not in cached]
        runs = [run for key in missing for run in protocol.list_runs(sequence, distinct[key])]
        results.append(cached)
        writers.append(_TrackWriter(missing, files))
        jobs.append(Job(sequence, runs, writers[-1]))
    engine.run(jobs, label)
    for result, writer in zip(results, writers, strict=True):
        result |= writer.load_tracks()
    return {name: [result[key] for result in results] for name, key in identities.items()}


def identify_sequences(sequences: list[VideoSequence]) -> list[tuple[str, str, str]]:
    """Return each sequence's name, and the fingerprints of its frames and of its boxes."""
    return [
        (sequence.name, frame_hash, sequence.boxes_fingerprint)
        for sequence, frame_hash in zip(sequences, hash_frames(sequences), strict=True)
    ]


def compute_frame_rate(tracks: list[list[Track]]) -> float:
    seconds = np.concatenate([track.seconds for runs in tracks for track in runs])
    return float(np.count_nonzero(seconds) / seconds.sum()) if seconds.any() else float("nan")


class TrackCollector(Observer):
    tracks: list[Track]

    def finish(self, tracks: list[Track]) -> None:
        self.tracks = tracks


def _list_cache_files(
    cache: Path | None,
    engine: BaseEngine,
    sequences: list[VideoSequence],
    identities: list[str],
    protocol: EvaluationProtocol,
) -> list[_CacheFiles]:
    if cache is None:
        return [{} for _ in sequences]
    setup = engine.fingerprint, asdict(protocol)
    return [
        {key: cache / f"{fingerprints.hash_json(setup, key, content)}.npz" for key in identities}
        for content in identify_sequences(sequences)
    ]


class _TrackWriter(Observer):
    """Splits a job's tracks among the rules `identities`, and saves those that have a file."""

    def __init__(self, identities: list[str], files: _CacheFiles) -> None:
        self._identities, self._files = identities, files
        self._tracks: dict[str, list[Track]] = {}

    def finish(self, tracks: list[Track]) -> None:
        groups = batched(tracks, len(tracks) // len(self._identities))
        self._tracks = dict(zip(self._identities, map(list, groups), strict=True))
        for key, group in self._tracks.items():
            if key in self._files:
                _write_tracks(self._files[key], group)

    def load_tracks(self) -> dict[str, list[Track]]:
        """Return the tracks by identity. On a cluster, a copy of this observer received them."""
        return self._tracks or {key: _require_tracks(self._files[key]) for key in self._identities}


def _write_tracks(file: Path, tracks: list[Track]) -> None:
    spans = [(track.first, len(track.boxes)) for track in tracks]
    columns = {
        name: np.concatenate([getattr(track, name) for track in tracks]) for name in _COLUMNS
    }
    with write_atomically(file) as path:
        np.savez(path, allow_pickle=False, spans=spans, **columns)


def _require_tracks(file: Path) -> list[Track]:
    if (tracks := _read_tracks(file)) is None:
        raise OSError(f"{file} was not written; do all workers share this storage?")
    return tracks


def _read_tracks(file: Path) -> list[Track] | None:
    """Return None if the file is missing or damaged, so that it is tracked again."""
    try:
        with file.open("rb") as stream, np.load(stream) as arrays:
            first_frames, lengths = arrays["spans"].T
            columns = [np.split(arrays[name], lengths.cumsum()[:-1]) for name in _COLUMNS]
    except (FileNotFoundError, BadZipFile, EOFError, ValueError, KeyError):
        return None
    rows = zip(first_frames.tolist(), *columns, strict=True)
    return [Track(*fields, presence=presence) for *fields, presence in rows]
