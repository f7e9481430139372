import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest

from updatenet import open_store
from updatenet.cli import main
from updatenet.engine import Job, Observer, Recording
from updatenet.store.extraction import extract_tracked, extract_truth
from updatenet.store.format import ArraySelection

ROOT = Path(__file__).resolve().parents[1]


def get_shared_path(path):
    shared_path = ROOT.parent / "shared" / path
    if not shared_path.exists():
        pytest.skip(f"needs the reference data in ../shared/{path}")
    return shared_path


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The single error line of a failed command."""
        lines = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert (self.code, len(lines)) == (2, 1), self.err
        return lines[0]


def run_cli(*arguments):
    """Run the command's real entry point in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["updatenet", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return Result(exit_info.value.code or 0, out.getvalue(), err.getvalue())


def generate_moving_square(count=6, size=(96, 72)):
    """Return frames of a textured square that moves right, and its boxes."""
    rng = np.random.default_rng(0)
    square = cv2.resize(rng.integers(0, 255, (4, 4, 3), np.uint8), (20, 20))
    frames, boxes = [], []
    for index in range(count):
        frame = np.full((size[1], size[0], 3), 90, np.uint8)
        frame[20:40, 10 + 2 * index : 30 + 2 * index] = square
        frames.append(frame)
        boxes.append((10 + 2 * index, 20, 20, 20))
    return frames, np.array(boxes, float)


def write_boxes(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows))


def write_frames(directory, frames, name="{:04d}.png", first=1):
    directory.mkdir(parents=True, exist_ok=True)
    for frame_number, frame in enumerate(frames, start=first):
        path = directory / name.format(frame_number)
        path.write_bytes(cv2.imencode(path.suffix, frame)[1].tobytes())


def write_sequence(directory, count=6, images=".", truth="groundtruth.txt", **naming):
    frames, boxes = generate_moving_square(count)
    write_frames(directory / images, frames, **naming)
    write_boxes(directory / truth, boxes)
    return boxes


class Collector(Observer):
    """Keeps `starts[run, frame]`, a template, and `steps[run, frame][name]` for each recording."""

    recordings = tuple(map(Recording, ("template", "accumulated", "current", "search", "response")))

    def __init__(self):
        self.starts, self.steps, self.tracks = {}, {}, None

    def record_start(self, run_index, frame_index, template):
        self.starts[run_index, frame_index] = template.copy()

    def record_steps(self, run_index, frames, arrays):
        for row, frame_index in enumerate(range(frames.start, frames.stop)):
            self.steps[run_index, frame_index] = {key: arrays[key][row].copy() for key in arrays}

    def finish(self, tracks):
        self.tracks = tracks


def collect(engine, sequence, runs):
    collector = Collector()
    engine.run([Job(sequence, runs, collector)])
    return collector


def extract_stores(engine, sequences, rule, directory, restart=True, selection=None):
    """Return the tracked store and the truth store, written in `directory`."""
    extract_truth(engine, sequences, directory / "truth.zarr", directory / "truth-buffers")
    truth = open_store(directory / "truth.zarr")
    paths = directory / "s.zarr", directory / "buffers"
    extract_tracked(engine, sequences, rule, restart, truth, *paths, selection or ArraySelection())
    return open_store(directory / "s.zarr"), truth
