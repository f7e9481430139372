"""Comparing an export with the engine, on annotated video."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from updatenet.data.boxes import compute_iou
from updatenet.data.sequence import VideoSequence
from updatenet.devices import count_cores, resolve_device_config
from updatenet.engine import Engine
from updatenet.export.onnx_runtime import open_session
from updatenet.rules import Rule
from updatenet.runtime.session import Session
from updatenet.trackers import SiameseTracker

MAX_STEP_DIFFERENCE = 0.1  # of the median, in pixels


def compare_with_engine(
    tracker: SiameseTracker,
    rule: Rule,
    directory: Path,
    sequences: Iterable[VideoSequence],
    frame_limit: int,
) -> dict[str, float]:
    """Return the differences between an export and the CPU engine in float32.

    Trajectories are chaotic, so a step's difference is measured from the engine's own state. It is
    the largest over x, y, w and h. The IoUs are of each side's own trajectory.

    Args:
        tracker: the tracker that was exported.
        rule: the rule that was exported.
        directory: the export.
        sequences: each is tracked from its first box.
        frame_limit: the most frames of each sequence.
    """
    config = resolve_device_config("cpu", "fp32")
    programs = Engine(tracker, config, sequence_count=1).list_programs(rule)
    engine = Session(programs, tracker.small_target_search)
    export, columns = open_session(directory, 1, count_cores()), defaultdict(list)
    for sequence in sequences:
        for row in _iter_steps(engine, export, sequence, frame_limit):
            for name, value in row.items():
                columns[name].append(value)
    metrics: dict[str, float] = {"step_count": len(columns["box"])}
    for metric, name, reduce in (
        ("median_step_difference_px", "box", np.median),
        ("max_step_difference_px", "box", np.max),
        ("max_presence_difference", "presence", np.max),
        ("engine_mean_iou", "engine", np.mean),
        ("export_mean_iou", "export", np.mean),
    ):
        if columns[name]:
            metrics[metric] = round(float(reduce(columns[name])), 6)
    return metrics


def _iter_steps(
    engine: Session, export: Session, sequence: VideoSequence, frame_limit: int
) -> Iterator[dict[str, float]]:
    first = int(sequence.present.argmax())
    indices = range(first, min(first + frame_limit, len(sequence)))
    frames = sequence.frames.read(indices)
    start = next(frames), sequence.boxes[first]
    engine_target, export_target = engine.start(*start), export.start(*start)
    for index, frame in zip(indices[1:], frames, strict=True):
        probe = replace(engine_target, program=export_target.program)
        actual, tracked = export.step(frame, [probe, export_target])
        (expected,) = engine.step(frame, [engine_target])
        differences = np.abs(actual - expected)
        yield {"box": differences[:4].max(), "presence": differences[6]}
        if sequence.present[index]:
            ious = compute_iou(np.array([expected[:4], tracked[:4]]), sequence.boxes[index])
            yield {"engine": ious[0], "export": ious[1]}
