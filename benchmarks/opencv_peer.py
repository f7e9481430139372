"""OpenCV's trackers on a dataset of videos: `python -m benchmarks.opencv_peer WEIGHTS DATASET`."""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np


def create_opencv_tracker(weights: Path) -> Any:
    """Return OpenCV's tracker for `weights`, or None if it has none."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if "vittrack" in weights.name:
        vit_parameters = cv2.TrackerVit.Params()
        vit_parameters.net = str(weights)
        return cv2.TrackerVit.create(vit_parameters)
    if "nanotrack" in weights.name:
        parameters = cv2.TrackerNano.Params()
        parameters.backbone = str(weights.with_name("nanotrack_backbone_sim.onnx"))
        parameters.neckhead = str(weights.with_name("nanotrack_head_sim.onnx"))
        return cv2.TrackerNano.create(parameters)
    return None


def read_first_box(annotation: Path) -> Any:
    values = np.array(annotation.read_text().partition("\n")[0].split(","), float)
    if len(values) == 4:
        return values
    corners = values.reshape(4, 2)
    return np.concatenate([corners.min(0), np.ptp(corners, 0)])


def track_videos(weights: Path, dataset: Path) -> None:
    tracker = create_opencv_tracker(weights)
    for annotation in sorted(dataset.glob("*/groundtruth.txt")):
        video = cv2.VideoCapture(str(annotation.with_name("video.mp4")))
        tracker.init(video.read()[1], read_first_box(annotation).round().astype(int))
        while (frame := video.read()[1]) is not None:
            tracker.update(frame)


if __name__ == "__main__":
    track_videos(*map(Path, sys.argv[1:]))
