"""Extracting stores: templates at the ground-truth boxes, and a rule's inputs while tracking."""

import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from updatenet.data.boxes import Floats, Mask, compute_iou
from updatenet.data.sequence import VideoSequence, hash_frames
from updatenet.devices import DeviceConfig, count_cores
from updatenet.engine import Engine, Job, Recording, Restart, Run
from updatenet.rules import Rule, hash_rule
from updatenet.rules.baselines import create_baseline
from updatenet.rules.inspection import create_example_evidence, create_example_state
from updatenet.rules.refinement.cues import CUE_COUNT
from updatenet.rules.refinement.patches import STORED_PATCH
from updatenet.runtime.program import RULE_PREFIX
from updatenet.store import format
from updatenet.store.buffers import DRAFT_DIRECTORY, SequenceBuffer
from updatenet.store.format import ArraySelection, RowType
from updatenet.store.reader import Store
from updatenet.store.recorders import PATCH_INTERVAL, TrackedRecorder, TruthRecorder
from updatenet.store.rollouts import Playback, RolloutConfig, plan_rollouts
from updatenet.store.writer import write_store
from updatenet.support import fingerprints
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import remove_path

COPY_COUNT = 3  # the buffers, the store, and DVC's cache


def extract_truth(
    engine: Engine, sequences: list[VideoSequence], output_path: Path, scratch: Path
) -> None:
    """Write a store with a row for each frame where the target is present.

    Args:
        scratch: a directory for the buffers. A call resumes from those that are complete.
    """
    row_type, rule = RowType(engine.spec.shape), create_baseline()
    buffers, pending = _prepare_buffers(
        sequences, {"truth": row_type}, row_type.byte_count, scratch
    )
    jobs = []
    for index in pending:
        sequence = sequences[index]
        runs = [Run(rule, frame, frame) for frame in np.flatnonzero(sequence.present).tolist()]
        jobs.append(Job(sequence, runs, TruthRecorder(sequence, buffers[index])))
    _run_jobs(engine, jobs, buffers, "truth")
    write_store(output_path, "truth", buffers, _describe_provenance(engine, sequences))


def extract_tracked(
    engine: Engine,
    sequences: list[VideoSequence],
    rule: Rule,
    restart: bool,
    truth: Store,
    output_path: Path,
    scratch: Path,
    selection: ArraySelection = ArraySelection(),  # noqa: B008 (immutable)
    rollouts: RolloutConfig | None = None,
) -> None:
    """Write a store with a row for each frame tracked with `rule`.

    Args:
        restart: whether to reinitialize on the next frame when the overlap reaches 0.
        truth: the result of `extract_truth` for the same tracker and sequences.
        scratch: a directory for the buffers. A call resumes from those that are complete.
        selection: the arrays to store besides the templates.
        rollouts: how to track many short runs, which never restart; None for one per sequence.
    """
    attributes = {**_describe_provenance(engine, sequences), "rule": hash_rule(rule)}
    truth.require_origin(attributes)
    recordings, row_types = _plan_arrays(engine, rule, selection)
    frame_bytes = sum(
        row_type.byte_count
        / (PATCH_INTERVAL if name in format.PATCH_ARRAYS else recordings[name].every)
        for name, row_type in row_types.items()
    )
    if rollouts:
        playbacks = plan_rollouts(sequences, rollouts)
    else:
        policy = Restart(find_failures, 1) if restart else None
        playbacks = [
            Playback(sequence, np.arange(len(sequence)), np.zeros(len(sequence), bool), policy)
            for sequence in sequences
        ]
    played = [playback.sequence for playback in playbacks]
    buffers, pending = _prepare_buffers(played, row_types, frame_bytes, scratch)
    truth_offsets = np.cumsum([0, *(sequence.present.sum() for sequence in sequences)]).tolist()
    templates, jobs = truth["truth"], []
    for index in pending:
        playback, sequence, offset = playbacks[index], played[index], truth_offsets[index]
        run = Run(rule, int(sequence.present.argmax()), len(sequence) - 1, playback.restart)
        recorder = TrackedRecorder(
            sequences[index], playback, buffers[index], recordings, templates, offset, selection
        )
        jobs.append(Job(sequence, [run], recorder))
    shares = [playbacks[index].memory_share for index in pending]
    for group in _group_jobs(jobs, shares, engine.device_config):
        _run_jobs(engine, group, buffers, "extract")
    write_store(output_path, "tracked", buffers, attributes)


def find_failures(sequence: VideoSequence, frames: slice, boxes: Floats) -> Mask:
    return sequence.present[frames] & (compute_iou(boxes, sequence.boxes[frames]) == 0)


def _plan_arrays(
    engine: Engine, rule: Rule, selection: ArraySelection
) -> tuple[dict[str, Recording], dict[str, RowType]]:
    """Return the source and the row type of each array of a tracked store."""
    recordings = {name: Recording(name, is_half=True) for name in format.TEMPLATES["tracked"]}
    if rule.transforms:  # otherwise the truth store has the initial template
        recordings[format.TRANSFORMED_INITIAL] = Recording("initial", sys.maxsize, is_half=True)
    row_types = dict.fromkeys(recordings, RowType(engine.spec.shape))

    evidence = create_example_evidence(engine.tracker)
    for name in selection.outputs:
        recordings[name] = Recording(name, selection.every, is_half=True)
        row_types[name] = RowType(tuple(getattr(evidence, name).shape[1:]))

    if rule.get_refiner() is not None:
        side = STORED_PATCH.side
        recordings |= {name: Recording(name) for name in format.PATCH_ARRAYS}
        recordings[format.SEARCHED_BOX] = Recording(format.SEARCHED_BOX, selection.every)
        row_types |= {
            "patch": RowType((side, side, 3), np.uint8),
            "cues": RowType((CUE_COUNT,), np.float32),
            **dict.fromkeys(("proposal", format.SEARCHED_BOX), RowType((4,), np.float32)),
        }

    state = create_example_state(rule, evidence)
    del state["accumulated" if "accumulated" in state else "template"]  # the array `accumulated`
    for key, value in state.items():
        if not re.fullmatch(r"[\w.-]+", key):
            raise UpdateNetError(
                f"the rule {type(rule).__name__}: the state key {key!r} cannot name an array; "
                "use letters, digits and underscores"
            )
        # Only a template is known to fit the range and precision of float16.
        name, is_half = format.STATE_PREFIX + key, key == "template"
        dtype = (value.float() if value.is_floating_point() else value).cpu().numpy().dtype
        recordings[name] = Recording(
            RULE_PREFIX + key, selection.every, selection.state_offset, is_half
        )
        row_types[name] = RowType(tuple(value.shape[1:]), np.float16 if is_half else dtype)
    return recordings, row_types


def _group_jobs(jobs: list[Job], shares: list[float], config: DeviceConfig) -> list[list[Job]]:
    """Split `jobs` so that the memory `shares` of those that run at once sum to at most 1."""
    concurrency = count_cores() if config.is_cpu else config.max_batch_size
    groups: list[list[Job]] = [[]]
    largest: list[float] = []
    for share, job in sorted(zip(shares, jobs, strict=True), key=lambda pair: -pair[0]):
        if len(largest) < concurrency:
            if largest and sum(largest) + share > 1:
                groups.append([])
                largest = []
            largest.append(share)
        groups[-1].append(job)
    return groups


def _run_jobs(engine: Engine, jobs: list[Job], buffers: list[SequenceBuffer], label: str) -> None:
    with ExitStack() as stack:
        for buffer in buffers:
            stack.callback(buffer.close)
        engine.run(jobs, label)


def _describe_provenance(engine: Engine, sequences: list[VideoSequence]) -> dict[str, Any]:
    frame_hashes = hash_frames(sequences)
    content = list(zip(frame_hashes, [item.boxes_fingerprint for item in sequences], strict=True))
    return {
        "tracker": engine.tracker.fingerprint,
        "family": engine.tracker.family,
        "hardware": engine.device_config.describe(),
        "data": fingerprints.hash_json(content),
        "sequences": [sequence.name for sequence in sequences],
    }


def _prepare_buffers(
    sequences: list[VideoSequence], row_types: dict[str, RowType], frame_bytes: float, scratch: Path
) -> tuple[list[SequenceBuffer], list[int]]:
    """Check the free space, and return the buffers and the indices of the incomplete ones."""
    buffers = [SequenceBuffer(scratch / str(index), row_types) for index in range(len(sequences))]
    pending = [index for index, buffer in enumerate(buffers) if not buffer.is_complete()]
    frame_count = (COPY_COUNT - 1) * sum(map(len, sequences))
    required_bytes = frame_bytes * (frame_count + sum(len(sequences[index]) for index in pending))
    remove_path(scratch / DRAFT_DIRECTORY)
    scratch.mkdir(parents=True, exist_ok=True)
    if required_bytes > (free_bytes := shutil.disk_usage(scratch).free):
        raise UpdateNetError(
            f"{scratch}: extraction needs {required_bytes / 1e9:.2f} GB and "
            f"{free_bytes / 1e9:.2f} GB is free; free some space or lower data.train.sequences"
        )
    return buffers, pending
