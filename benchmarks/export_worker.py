"""Runs an export and OpenCV's trackers, in an environment with only the runtime's three packages.

`python export_worker.py MODE EXPORT WEIGHTS THREAD_COUNT FRAME_LIMIT CLIPS` prints JSON. CLIPS is
a JSON object, from each video's path to its first box.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from opencv_peer import create_opencv_tracker

MODE, EXPORT, WEIGHTS = sys.argv[1], sys.argv[2], Path(sys.argv[3])
THREAD_COUNT, FRAME_LIMIT = map(int, sys.argv[4:6])
CLIPS = {video: np.array(box) for video, box in json.loads(sys.argv[6]).items()}
TARGET_COUNT = 8

sys.path.insert(0, EXPORT)
import runtime  # noqa: E402


class OpenCvTargets:
    """A `cv2.Tracker` for each target."""

    def __init__(self, count):
        self.trackers = [create_opencv_tracker(WEIGHTS) for _ in range(count)]

    def start(self, frame, boxes):
        for tracker, box in zip(self.trackers, boxes, strict=True):
            tracker.init(frame, box.round().astype(int))

    def update(self, frame):
        return [tracker.update(frame)[1] for tracker in self.trackers]


class ExportTargets:
    def __init__(self, count):
        self.tracker = (runtime.MultiTracker if count > 1 else runtime.Tracker)(
            EXPORT, THREAD_COUNT
        )

    def start(self, frame, boxes):
        if len(boxes) == 1:
            self.tracker.init(frame, boxes[0])
            return
        for target_id in list(self.tracker.presence):
            self.tracker.remove(target_id)
        for box in boxes:
            self.tracker.add(frame, box)

    def update(self, frame):
        boxes = self.tracker.update(frame)
        return list(boxes.values()) if isinstance(boxes, dict) else [boxes]


def iter_frames(clip):
    video = cv2.VideoCapture(clip)
    for _ in range(FRAME_LIMIT):
        if (frame := video.read()[1]) is None:
            return
        yield frame


def get_first_box_time():
    ((clip, box),) = CLIPS.items()
    tracker, frames = runtime.Tracker(EXPORT, THREAD_COUNT), iter_frames(clip)
    tracker.init(next(frames), box)
    tracker.update(next(frames))
    return time.time()


def track_clips():
    """Return the boxes after each clip's first frame, by tracker and clip."""
    trackers = {"export": ExportTargets(1)}
    if create_opencv_tracker(WEIGHTS):
        trackers["BGR"] = OpenCvTargets(1)
    if "vittrack" in WEIGHTS.name:
        trackers["RGB"] = OpenCvTargets(1)
    tracks = {name: defaultdict(list) for name in trackers}
    for clip, box in CLIPS.items():
        for index, frame in enumerate(iter_frames(clip)):
            for name, tracker in trackers.items():
                pixels = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) if name == "RGB" else frame
                if index:
                    tracks[name][clip] += tracker.update(pixels)
                else:
                    tracker.start(pixels, [box])
    return tracks


def measure_updates():
    """Return the wall and CPU seconds of `update` per decoded frame, by target count."""
    seconds = {}
    for count in (1, TARGET_COUNT):
        trackers = {"export": ExportTargets(count), "peer": OpenCvTargets(count)}
        totals, frame_count = {name: np.zeros(2) for name in trackers}, 0
        for clip, box in CLIPS.items():
            first, *frames = iter_frames(clip)
            boxes = [box + np.array([index, 0, 0, 0]) for index in range(count)]
            for name, tracker in trackers.items():
                passes = []
                for _ in range(3 if count == 1 else 1):  # the fastest counts
                    tracker.start(first, boxes)
                    start = time.perf_counter(), time.process_time()
                    for frame in frames:
                        tracker.update(frame)
                    passes.append(np.subtract((time.perf_counter(), time.process_time()), start))
                totals[name] += np.min(passes, 0)
            frame_count += len(frames)
        seconds[count] = {name: (total / frame_count).tolist() for name, total in totals.items()}
    return seconds


cv2.setNumThreads(THREAD_COUNT)
MODES = {"start": get_first_box_time, "track": track_clips, "time": measure_updates}
print(json.dumps(MODES[MODE]()))
