"""Writing result files and submission archives."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from updatenet.data.boxes import has_area
from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.base import Benchmark
from updatenet.evaluation.result_text import format_boxes
from updatenet.support.errors import UpdateNetError

if TYPE_CHECKING:
    from updatenet.engine import Track

SequenceTracks = Sequence[tuple[VideoSequence, Sequence["Track"]]]


def get_directory_names(rule_names: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """Map each rule to a portable directory name that differs from the others and `reserved`."""
    used_names, directory_names = set(reserved), {}
    for rule_name in rule_names:
        stem = re.sub(r"\.(pth\.tar|pth|pt)$", "", Path(rule_name).name)
        name = re.sub(r"[^\w.-]+", "-", stem).lstrip(".") or "rule"
        while name.lower() in used_names:
            name += "_"
        used_names.add(name.lower())
        directory_names[rule_name] = name
    return directory_names


def _format_files(
    results: SequenceTracks, protocol: str, benchmark: Benchmark
) -> Iterator[tuple[str, str]]:
    """Yield the relative path and the text of each result file."""
    for sequence, tracks in results:
        for track in tracks:
            if protocol == "multi-start":
                path = f"multi-start/{sequence.name}/from-{track.first + 1}.txt"
                yield path, format_boxes(sequence, track)
            else:
                yield from benchmark.format_result(sequence, track, track.seconds).items()


def write_results(
    directory: Path, results: SequenceTracks, protocol: str, benchmark: Benchmark
) -> None:
    """Write one rule's `results` to a staging `directory`, in the format of `benchmark`."""
    for name, text in _format_files(results, protocol, benchmark):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8", newline="\n")


def write_submission(path: Path, results: SequenceTracks, benchmark: Benchmark) -> None:
    """Validate and zip `results`: servers allow few attempts and accept an incomplete archive."""
    if len(results) != benchmark.submission_size:
        raise UpdateNetError(
            f"{path.name} was not written: {benchmark.name}'s test set has "
            f"{benchmark.submission_size} sequences, and this one has {len(results)}"
        )
    for sequence, (track,) in results:
        if len(track.boxes) != len(sequence) or not has_area(track.boxes).all():
            raise UpdateNetError(f"{path.name} was not written: {sequence.name} lacks boxes")
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in _format_files(results, "one-pass", benchmark):
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
