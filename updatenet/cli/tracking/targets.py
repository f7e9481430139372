"""The targets of `track`: parsing `--box`, and starting and ending each on its frames."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from updatenet.data.boxes import validate_start_box
from updatenet.data.images import Frame, get_frame_size
from updatenet.runtime.program import LOST_THRESHOLD
from updatenet.stream import Box, MultiTracker
from updatenet.support.errors import UpdateNetError


class TargetSpec(NamedTuple):
    box: Box
    first_frame: int  # 1-based
    last_frame: float  # inclusive; infinite by default


class TrackedBox(NamedTuple):
    target_id: int  # the 1-based position of its `--box`
    box: Box
    presence: float

    @property
    def is_lost(self) -> bool:
        return self.presence < LOST_THRESHOLD


def parse_target(text: str) -> TargetSpec:
    """Parse `X,Y,W,H`, `X,Y,W,H@FIRST` or `X,Y,W,H@FIRST-LAST`."""
    box, separator, frames = text.partition("@")
    try:
        x, y, width, height = map(float, re.split(r"[,;\s]+", box.strip("()[] ")))
    except ValueError:
        raise UpdateNetError(f"--box {text}: expected four numbers, X,Y,W,H") from None
    match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})?)?", frames if separator else "1")
    first, last = (int(match[1]), float(match[2] or math.inf)) if match else (0, 0)
    if not 1 <= first <= last:
        raise UpdateNetError(
            f"--box {text}: expected @FIRST or @FIRST-LAST, with 1 <= FIRST <= LAST"
        )
    return TargetSpec((x, y, width, height), first, last)


def track_targets(
    tracker: MultiTracker, targets: list[TargetSpec], frames: Iterable[tuple[int, Frame]], name: str
) -> Iterator[tuple[int, Frame, list[TrackedBox]]]:
    """Yield each frame's number, its pixels and its boxes.

    Args:
        tracker: has no targets yet.
        targets: the parsed `--box` options.
        frames: ascending 1-based numbers with their frames, including each target's first.
        name: the source, for messages.
    """
    indices: dict[int, int] = {}  # in `targets`, by the tracker's id
    for number, frame in frames:
        if number == 1:  # so that a later target's invalid box costs no tracking
            for target in targets:
                validate_start_box(np.array(target.box), get_frame_size(frame), name)
        for key in tuple(tracker.presence):
            if targets[indices[key]].last_frame < number:
                tracker.remove(key)
        boxes = tracker.update(frame)
        for index, target in enumerate(targets):
            if target.first_frame == number:
                key = tracker.add(frame, target.box, where=name)
                indices[key], boxes[key] = index, target.box
        rows = (TrackedBox(indices[key] + 1, boxes[key], tracker.presence[key]) for key in boxes)
        yield number, frame, sorted(rows)


def warm_up(tracker: MultiTracker) -> None:
    """Load or compile every model, which would otherwise make a live source drop many frames."""
    frame = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    keys = [tracker.add(frame, (200, 150, side, side)) for side in (10, 100)]  # each search size
    tracker.update(frame)
    for key in keys:
        tracker.remove(key)
