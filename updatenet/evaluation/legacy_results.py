"""Recognizing the output directories of version 0.2, which have no manifest."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from updatenet.data.boxes import format_box
from updatenet.data.trajectory import Status
from updatenet.evaluation.tables import RECORD_FILE, TABLE_FILES, Record
from updatenet.support.files import read_json

# "setup": {key: value}, "tables": [file], "rules": {directory name: [file]}
Manifest = dict[str, Any]

_SCORE_KEYS = {
    "benchmark",
    "headline",
    "eao_lengths",
    "sequences",
    "frames",
    "absent_frames",
    "scores",
}
_EVALUATE_KEYS = _SCORE_KEYS | {"tracker", "rules", "protocol", "hardware"}
_RESULT_TEXT = re.compile(rb"[-\d.,\nna]+")


def find_score_tables(directory: Path) -> list[Path]:
    """Return the tables that `score --out` of version 0.2 wrote to `directory`."""
    is_own = _read_record(directory).keys() == _SCORE_KEYS
    return [directory / name for name in _list_tables(directory)] if is_own else []


def infer_manifest(directory: Path) -> Manifest:
    """Return the manifest of what `evaluate --out` wrote to `directory`, which may be nothing."""
    record = _read_record(directory)
    has_record = record.keys() >= _EVALUATE_KEYS
    # scores.json lists only the last run's rules; the others are recognized from the track cache.
    recorded_names = {rule["folder"] for rule in record["rules"].values()} if has_record else set()
    last_sizes = _read_last_box_sizes(directory / ".tracks")
    rules = {}
    for child in sorted(directory.glob("[!.]*/")) if has_record or last_sizes else ():
        texts = {path: path.read_bytes() for path in sorted(child.rglob("*.txt")) if path.is_file()}
        files = [path for path, text in texts.items() if _RESULT_TEXT.fullmatch(text)]
        if child.name in recorded_names or any(
            _get_last_size(texts[path]) in last_sizes for path in files
        ):
            files += filter(Path.is_file, [directory / f"{child.name}.zip"])
            rules[child.name] = [path.relative_to(directory).as_posix() for path in files]
    if not has_record:
        return {"setup": {"setup": "unknown"} if rules else {}, "tables": [], "rules": rules}
    setup = {
        "tracker": record["tracker"],
        "protocol": record["protocol"],
        "device": record["hardware"]["device"],
        "precision": record["hardware"]["precision"],
        "dataset size": [record["sequences"], record["frames"]],
    }
    unrecorded = sorted(rules.keys() - recorded_names)
    return {
        "setup": setup,
        "tables": _list_tables(directory),
        "rules": rules,
        "unrecorded": unrecorded,
    }


def _read_record(directory: Path) -> Record:
    try:
        record = read_json(directory / RECORD_FILE)
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def _list_tables(directory: Path) -> list[str]:
    paths = (directory / name for name in TABLE_FILES)
    return [
        path.name
        for path in paths
        if path.name == RECORD_FILE or (path.is_file() and path.read_bytes()[:5] in (b"", b"name,"))
    ]


def _read_last_box_sizes(cache: Path) -> set[bytes]:
    """Return the `w,h` text of the last predicted box of each cached track."""
    sizes: set[bytes] = set()
    for path in cache.glob("*.npz"):
        with suppress(BadZipFile, EOFError, ValueError, KeyError), path.open("rb") as file:
            arrays = np.load(file)
            boxes = arrays["boxes"][arrays["status"] == Status.TRACKED]
            sizes.update(format_box(box[2:]).encode() for box in boxes[-1:] if (box[2:] % 1).any())
    return sizes


def _get_last_size(text: bytes) -> bytes:
    return next((line.split(b",", 2)[-1] for line in text.split()[::-1] if b"," in line), b"")
