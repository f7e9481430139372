"""Planning rollouts: many short runs on a sequence, each with its own augmentation."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from updatenet.data.augmented import Segment, SegmentedFrames
from updatenet.data.boxes import MIN_START_BOX_SIDE, Floats, Mask, compute_iou
from updatenet.data.sequence import VideoSequence
from updatenet.engine import Restart

STEP_COUNT = 192  # of a run, at most; a multiple of every back end's chunk
MIN_STEP_COUNT = 48  # or half of a shorter sequence
MAX_PASS_COUNT = 2  # a small dataset's frames are tracked at most this often, on average
STRIDES = (1, 1, 2)
PLAIN_PROBABILITY = 0.25  # that a run's pixels are unchanged
GAIN_DEVIATION, CHANNEL_GAIN_DEVIATION, START_DEVIATION = 0.15, 0.05, 0.02


@dataclass(frozen=True)
class RolloutConfig:
    frame_count: int  # to track, over all sequences
    memory_bytes: float = 2e9  # for the decoded frames that are held
    seed: tuple[int, ...] = (0,)


class Playback(NamedTuple):
    """The frames that extraction tracks for one sequence."""

    sequence: VideoSequence  # with N frames
    source_indices: NDArray[np.int64]  # (N,), of each frame in the original sequence
    is_augmented: Mask  # (N,), whether the pixels differ from the original's
    restart: Restart | None
    memory_share: float = 0  # the most that its decoded frames take of `memory_bytes`


def plan_rollouts(sequences: list[VideoSequence], config: RolloutConfig) -> list[Playback]:
    """Give each sequence an equal share of the frames, as the scores do."""
    total = min(config.frame_count, MAX_PASS_COUNT * sum(map(len, sequences)))
    return [
        _plan_sequence(
            sequence,
            math.ceil(total / len(sequences)),
            config.memory_bytes,
            np.random.default_rng([*config.seed, index]),
        )
        for index, sequence in enumerate(sequences)
    ]


def _plan_sequence(
    sequence: VideoSequence, frame_count: int, memory_bytes: float, rng: np.random.Generator
) -> Playback:
    width, height = sequence.size
    frame_bytes = 3 * width * height
    # Half of the memory, so that at least two sequences are tracked at once.
    max_span = max(int(memory_bytes / 2 / frame_bytes), 2 * max(STRIDES))
    is_start = compute_iou(sequence.boxes, np.array([0.0, 0.0, width, height])) > 0
    is_start &= sequence.boxes[:, 2:].min(axis=1) >= 2 * MIN_START_BOX_SIDE
    starts = np.flatnonzero(is_start if is_start.any() else sequence.present)
    segments: list[Segment] = []
    while sum(len(segment.indices) for segment in segments) < frame_count:
        segments.append(_draw_segment(len(sequence), starts, max_span, rng))
    segments.sort(key=lambda segment: segment.lowest_index)

    lengths = [len(segment.indices) for segment in segments]
    indices = np.concatenate([segment.indices for segment in segments])
    boxes, ends = sequence.boxes[indices], np.cumsum(lengths)
    is_flipped = np.repeat([segment.is_flipped for segment in segments], lengths)
    boxes[is_flipped, 0] = width - boxes[is_flipped, 0] - boxes[is_flipped, 2]
    boxes[ends - lengths] = _jitter_boxes(boxes[ends - lengths], rng)
    played = VideoSequence(
        sequence.name,
        sequence.source,
        boxes,
        SegmentedFrames(sequence.frames, tuple(segments)),
        unlabeled=~sequence.labeled[indices],
    )
    restart = Restart(partial(_select_flags, np.isin(np.arange(len(indices)), ends - 1)), 1)
    span = max(abs(segment.indices[-1] - segment.indices[0]) + 1 for segment in segments)
    is_augmented = np.repeat([segment.is_augmented for segment in segments], lengths)
    return Playback(played, indices, is_augmented, restart, span * frame_bytes / memory_bytes)


def _draw_segment(
    length: int, starts: NDArray[np.int64], max_span: int, rng: np.random.Generator
) -> Segment:
    stride = int(rng.choice(STRIDES))
    max_steps = min(STEP_COUNT, (max_span - 1) // stride)
    # The steps that are possible from each start, forward and then backward.
    step_counts = (np.concatenate([length - 1 - starts, starts]) // stride).clip(max=max_steps)
    required = min(MIN_STEP_COUNT, length // 2, step_counts.max())
    choice = int(rng.choice(np.flatnonzero(step_counts >= required)))
    first, step = int(starts[choice % len(starts)]), stride if choice < len(starts) else -stride
    indices = range(first, first + step * (int(step_counts[choice]) + 1), step)
    if rng.random() < PLAIN_PROBABILITY:
        return Segment(indices)
    log_gains = rng.normal(0, GAIN_DEVIATION) + rng.normal(0, CHANNEL_GAIN_DEVIATION, 3)
    return Segment(indices, bool(rng.integers(2)), np.diag(np.exp(log_gains))[rng.permutation(3)])


def _jitter_boxes(boxes: Floats, rng: np.random.Generator) -> Floats:
    return boxes + np.tile(boxes[:, 2:], 2) * rng.normal(0, START_DEVIATION, boxes.shape)


def _select_flags(flags: Mask, _sequence: VideoSequence, frames: slice, _boxes: Any) -> Mask:
    return flags[frames]
