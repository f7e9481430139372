"""Tracking a dataset with several rules, scoring the tracks and writing the results."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from updatenet.data.sequence import VideoSequence
from updatenet.engine.base import BaseEngine
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import resolve_benchmark
from updatenet.evaluation.result_writer import get_directory_names, write_results, write_submission
from updatenet.evaluation.results_directory import ResultsDirectory
from updatenet.evaluation.tables import TABLE_FILES, Record, write_tables
from updatenet.evaluation.tracking import compute_frame_rate, identify_sequences, track_dataset
from updatenet.support.errors import UpdateNetError, print_warning
from updatenet.support.fingerprints import hash_json, hash_source


def evaluate(
    engine: BaseEngine,
    sequences: list[VideoSequence],
    rules: Mapping[str, Any],
    protocol: EvaluationProtocol,
    cache: Path | None,
    *,
    benchmark: str = "auto",
    out: Path | None = None,
    label: str | None = None,
) -> Comparison:
    """Track `sequences` with each rule, and score the tracks.

    Args:
        engine: runs the tracker.
        sequences: the dataset.
        rules: of the type that `engine` takes, by name; the first is the baseline.
        protocol: the runs on each sequence; its name may be "auto".
        cache: the directory of finished tracks, from which a run resumes; None for no cache.
        benchmark: a benchmark's name, or "auto".
        out: the directory for result files and tables; None to write nothing.
        label: the title of the progress bar; None for no bar.
    """
    protocol_name, selected_benchmark = resolve_benchmark(sequences, protocol.name, benchmark)
    protocol = replace(protocol, name=protocol_name)
    if out:
        provenance = _build_provenance(engine, rules, protocol)
        directory_names = {name: rule["folder"] for name, rule in provenance["rules"].items()}
        setup = _build_setup(engine, provenance, sequences)
        output = ResultsDirectory(out, setup, frozenset(directory_names.values()))
        output.validate()
    tracks = track_dataset(engine, sequences, rules, protocol, cache, label)
    fps = {name: compute_frame_rate(runs) for name, runs in tracks.items()}
    comparison = Comparison(selected_benchmark, sequences, tracks, fps)
    comparison.print_warnings()
    if not out:
        return comparison

    is_private = all(sequence.first_box_only for sequence in sequences)
    with output.publish() as staging:
        for name, directory_name in directory_names.items():
            results = list(zip(sequences, tracks[name], strict=True))
            write_results(staging / directory_name, results, protocol.name, selected_benchmark)
            if is_private and selected_benchmark.submission_size:
                try:
                    write_submission(staging / f"{directory_name}.zip", results, selected_benchmark)
                except UpdateNetError as error:  # the result files are still valid
                    print_warning(str(error))
        write_tables(staging, comparison, provenance)
    return comparison


def _build_provenance(
    engine: BaseEngine, rules: Mapping[str, Any], protocol: EvaluationProtocol
) -> Record:
    """Return the keys of scores.json that describe the run."""
    directory_names = get_directory_names(rules, reserved=TABLE_FILES)
    return {
        "tracker": {"family": engine.tracker.family, "fingerprint": engine.tracker.fingerprint},
        "rules": {
            name: {
                "folder": directory_names[name],
                "fingerprint": engine.get_rule_hashes(rule).fingerprint,
            }
            for name, rule in rules.items()
        },
        "protocol": asdict(protocol),
        "hardware": engine.device_config.describe(),
    }


def _build_setup(
    engine: BaseEngine, provenance: Record, sequences: list[VideoSequence]
) -> dict[str, Any]:
    """Return what must be equal for two runs' results to be comparable."""
    # An edit to a user's tracker class changes the setup; an upgrade of this package does not.
    is_builtin = type(engine.tracker).__module__.startswith("updatenet.")
    return {
        "tracker": provenance["tracker"],
        "tracker code": None if is_builtin else hash_source(engine.tracker),
        "protocol": provenance["protocol"],
        "device": provenance["hardware"]["device"],
        "precision": provenance["hardware"]["precision"],
        "dataset": hash_json(sorted(identify_sequences(sequences))),
        "dataset size": [len(sequences), sum(map(len, sequences))],
    }
