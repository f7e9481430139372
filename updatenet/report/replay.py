"""Tracking a few sequences again, for the templates and boxes that the scores do not keep."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from updatenet.data.boxes import Floats, Mask, compute_iou
from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine, Job, Recording, Run, Track
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.tracking import TrackCollector, track_dataset
from updatenet.report.pictures import Array
from updatenet.rules import NoUpdate, Rule

MAX_RECORDING_LENGTH = 150
STRIP_LENGTH = 6


class _TensorRecorder(TrackCollector):
    recordings = Recording("template"), Recording("response")

    def __init__(self) -> None:
        self.start_templates: dict[int, Array] = {}
        self.chunks: dict[int, list[dict[str, Array]]] = defaultdict(list)

    def record_start(self, run_index: int, frame_index: int, template: Array) -> None:
        self.start_templates[frame_index] = template

    def record_steps(self, run_index: int, frames: slice, arrays: dict[str, Array]) -> None:
        self.chunks[run_index].append(arrays)


@dataclass(frozen=True)
class TemplateRecording:
    """For "truth" and each rule: the template on each of `frames`, and the last response."""

    frames: list[int]
    labeled: Mask  # of `frames`
    templates: dict[str, Array]
    last_response: dict[str, Array]


def record_templates(
    engine: Engine, sequence: VideoSequence, rules: Mapping[str, Rule]
) -> TemplateRecording:
    """Track the start of `sequence`. The response of "truth" uses the previous true template."""
    present = np.flatnonzero(sequence.present).tolist()
    present = present[
        : max(2, int(np.searchsorted(present, present[0] + MAX_RECORDING_LENGTH + 1)))
    ]
    first, last, no_update = present[0], present[-1], NoUpdate()
    names = ["truth", *rules]
    runs = [Run(no_update, present[-2], last), *(Run(rule, first, last) for rule in rules.values())]
    runs += [Run(no_update, index, index) for index in present[1:]]
    recorder, frames = _TensorRecorder(), list(range(first + 1, last + 1))
    engine.run([Job(sequence, runs, recorder)])

    templates, responses = {}, {}
    for run_index, name in enumerate(names):
        chunks = recorder.chunks[run_index]
        templates[name] = np.concatenate([chunk["template"] for chunk in chunks])
        responses[name] = chunks[-1]["response"][-1, engine.spec.scale_count // 2]
    absent = np.full(engine.spec.shape, np.nan, np.float32)
    templates["truth"] = np.array([recorder.start_templates.get(index, absent) for index in frames])
    return TemplateRecording(frames, sequence.labeled[frames], templates, responses)


def track_extreme_run(
    engine: Engine,
    sequence: VideoSequence,
    protocol: EvaluationProtocol,
    name: str,
    rule: Rule,
    largest_gain: bool,
) -> tuple[list[int], dict[str, Floats]]:
    """Return frames and boxes of the run with the largest, or else the smallest, gain of `rule`."""
    tracks = track_dataset(engine, [sequence], {"none": NoUpdate(), name: rule}, protocol)

    def compute_gain(pair: tuple[Track, Track]) -> float:
        before, after = (compute_iou(run.boxes, sequence.boxes[run.frames]).sum() for run in pair)
        return after - before

    pairs = zip(tracks["none"][0], tracks[name][0], strict=True)
    baseline, updated = (max if largest_gain else min)(pairs, key=compute_gain)
    visible = np.flatnonzero(sequence.present[updated.frames])
    rows = np.unique(visible[np.linspace(0, len(visible) - 1, STRIP_LENGTH).astype(int)])
    boxes = {"truth": sequence.boxes[updated.frames], "none": baseline.boxes, name: updated.boxes}
    return (rows + updated.first).tolist(), {key: values[rows] for key, values in boxes.items()}
