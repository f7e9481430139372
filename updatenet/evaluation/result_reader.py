"""Finding and reading any tracker's result files."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory
from updatenet.data.vot_regions import RegionFile
from updatenet.evaluation.benchmarks.base import Benchmark
from updatenet.evaluation.benchmarks.one_pass import create_trajectory
from updatenet.evaluation.benchmarks.reset import ResetBenchmark
from updatenet.support.errors import UpdateNetError, format_truncated_list, print_warning

# The VOT toolkit's experiments, each a directory of a tracker's results, in order of precedence.
_EXPERIMENTS = ("unsupervised", "longterm", "baseline")
_ANCHOR_RESULT = re.compile(r".*_\d{8}\.(txt|bin)")


def name_results(paths: list[Path]) -> dict[str, Path]:
    """Map each tracker's directory name, or its path where names repeat, to its path."""
    names = [Location(path).as_directory().name.removesuffix("_tracking_result") for path in paths]
    return {
        name if names.count(name) == 1 else str(path): path
        for name, path in zip(names, paths, strict=True)
    }


def read_results(
    path: Path, sequences: list[VideoSequence], benchmark: Benchmark
) -> list[list[Trajectory]]:
    """Return the repetitions on each of `sequences`; none for a sequence that cannot be scored.

    Args:
        path: one tracker's results, a directory or a zip archive.
        sequences: the dataset.
        benchmark: defines the file format, and whether missing rows are an error.
    """
    if not path.exists():
        raise UpdateNetError(f"{path}: no such results directory")
    directory = Location(path).as_directory()
    files = _find_result_files(directory, sequences)
    for name in filter(
        None, (benchmark.result_subdirectory, *(() if any(files) else _EXPERIMENTS))
    ):
        subdirectory = directory / name
        if subdirectory.scan_directory() and any(
            nested := _find_result_files(subdirectory, sequences)
        ):
            directory, files = subdirectory, nested
            break
    if not any(files) and "multi-start" in directory.scan_directory():
        raise UpdateNetError(
            f"{directory}: contains multi-start results, whose scores are in the scores.json "
            "beside it; only one-pass and reset results are scored from files"
        )
    results, problems = [], []
    for sequence, repetitions in zip(sequences, files, strict=True):
        runs = []
        for file in repetitions if sequence.is_scorable else ():
            if file.name != f"{sequence.name}.txt" and _ANCHOR_RESULT.fullmatch(file.name):
                raise UpdateNetError(
                    f"{file}: is a run of the VOT toolkit's multistart experiment, which only "
                    "`vot analysis` scores; run a supervised or unsupervised experiment"
                )
            run = benchmark.read_result(RegionFile(file), sequence)
            if len(run.boxes) != len(sequence):
                problems.append(
                    f"{file.name} has {len(run.boxes)} lines for {len(sequence)} frames"
                )
                run = _resize_run(run, len(sequence))
            runs.append(run)
        if sequence.is_scorable and not repetitions:
            suffix = "/" if isinstance(benchmark, ResetBenchmark) else ".txt"
            problems.append(f"{sequence.name}{suffix} is missing")
            runs.append(create_trajectory(np.zeros((len(sequence), 4)) - sequence.offset))
        results.append(runs)
    if problems and not (benchmark.scores_incomplete_results and any(files)):
        raise UpdateNetError(f"{directory}: {format_truncated_list(problems)}; track these again")
    if problems:
        print_warning(
            f"{directory}: {', '.join(problems)}; scored as misses, as on the test server"
        )
    return results


def read_speed(path: Path, sequences: list[VideoSequence]) -> float | None:
    """Return the frames per second in the optional time files of reset-protocol results."""
    root = Location(path).as_directory() / ResetBenchmark.result_subdirectory
    files = [
        root / sequence.name / name
        for sequence in sequences
        for name in (root / sequence.name).list_names()
        if name.endswith(("_time.txt", "_time.value"))
    ]
    seconds = [
        float(text)
        for file in files
        for text in re.findall(r"\d[\d.]*(?:e[-+]?\d+)?", file.read_text())
    ]
    return np.count_nonzero(seconds) / sum(seconds) if any(seconds) else None


def _normalize_name(name: str) -> str:
    """Third parties write Jogging-1 as jogging_1 or Jogging.1."""
    return re.sub(r"[._]", "-", name.lower())


def _find_result_files(directory: Location, sequences: list[VideoSequence]) -> list[list[Location]]:
    """Return each sequence's files: `NAME.txt`, or the repetitions `NAME/NAME_001.txt` or .bin."""
    entries = directory.scan_directory()
    stems = {
        name if is_directory else name.removesuffix(".txt")
        for name, is_directory in entries.items()
        if is_directory or name.endswith(".txt")
    }
    matches = _match_names(stems, sequences)
    files: list[list[Location]] = []
    for sequence in sequences:
        stem = matches.get(sequence.name)
        if stem is None:
            files.append([])
        elif f"{stem}.txt" in entries:
            files.append([directory / f"{stem}.txt"])
        else:
            pattern = re.compile(re.escape(stem) + r"_(\d+)\.(txt|bin)")
            # Like the VOT toolkit, prefer a repetition's .txt, which is listed later, to its .bin.
            results = filter(None, map(pattern.fullmatch, (directory / stem).list_names()))
            names = {match[1]: match[0] for match in results}
            files.append([directory / stem / name for name in names.values()])
    return files


def _match_names(stems: set[str], sequences: list[VideoSequence]) -> dict[str, str]:
    """Map sequence names to file stems; an inexact match must be one-to-one."""
    matches = {sequence.name: sequence.name for sequence in sequences if sequence.name in stems}
    unmatched_stems, unmatched_names = defaultdict(list), defaultdict(set)
    for stem in stems - matches.keys():
        unmatched_stems[_normalize_name(stem)].append(stem)
    for sequence in sequences:
        if sequence.name not in matches:
            for name in (*sequence.aliases, sequence.name):
                unmatched_names[_normalize_name(name)].add(sequence.name)
    for key, names in unmatched_names.items():
        if len(names) == len(unmatched_stems[key]) == 1:
            matches[names.pop()] = unmatched_stems[key][0]
    return matches


def _resize_run(run: Trajectory, length: int) -> Trajectory:
    """Truncate `run` to `length` rows, or pad it with NaN."""
    return create_trajectory(np.vstack([run.boxes, np.full((length, 4), np.nan)])[:length])
