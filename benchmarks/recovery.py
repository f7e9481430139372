"""What recovering a lost target gains, in VOT-LT's F-score: `python -m benchmarks.recovery`.

A spliced clip is a clip's first frames, some frames of another clip, and then its own last frames.
"""

from argparse import ArgumentParser
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.ablation import replace_settings
from updatenet.data.boxes import format_box
from updatenet.data.layouts import load_dataset
from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.tables import build_record, print_table
from updatenet.rules import load_rule
from updatenet.trackers import load_tracker

LEADING_COUNT, FOREIGN_COUNT, TRAILING_COUNT = 30, 20, 100
MIN_ABSENCE = 5  # frames, for a target to count as having left


def write_spliced_clip(sequence: VideoSequence, other: VideoSequence, directory: Path) -> None:
    leading = range(min(LEADING_COUNT, len(sequence) // 3))
    trailing = range(max(len(sequence) - TRAILING_COUNT, len(leading)), len(sequence))
    foreign = range(min(FOREIGN_COUNT, len(other)))
    frames = chain(
        sequence.frames.read(leading),
        (cv2.resize(frame, sequence.size) for frame in other.frames.read(foreign)),
        sequence.frames.read(trailing),
    )
    directory.mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(str(directory / f"{index:04d}.jpg"), frame)
    absent = np.full((len(foreign), 4), np.nan)
    boxes = np.vstack([sequence.boxes[leading], absent, sequence.boxes[trailing]])
    (directory / "groundtruth.txt").write_text("".join(f"{format_box(box)}\n" for box in boxes))


def has_return(sequence: VideoSequence) -> bool:
    return bool((np.diff(np.flatnonzero(sequence.present)) > MIN_ABSENCE).any())


def main(weights: Path, rule: Path, dataset: Path) -> None:
    engine, sequences = Engine(load_tracker(weights)), load_dataset(dataset)
    trained = load_rule(rule, engine.tracker)
    rules = {"no recovery": replace_settings(trained, recovery=False), "recovery": trained}
    with TemporaryDirectory() as directory:
        for index, sequence in enumerate(sequences):
            # Clips that are adjacent by name often show the same scene.
            other = sequences[(index + len(sequences) // 2) % len(sequences)]
            write_spliced_clip(sequence, other, Path(directory, sequence.name))
        others = [sequence for sequence in sequences if not has_return(sequence)]
        cases = {
            "Spliced": (load_dataset(Path(directory)), "one-pass", "vot-lt"),
            "The target returns": (list(filter(has_return, sequences)), "one-pass", "vot-lt"),
            "The others": (others, "multi-start", "plain"),
        }
        for title, (subset, protocol, benchmark) in cases.items():
            if subset:
                comparison = evaluate(
                    engine, subset, rules, EvaluationProtocol(protocol), None, benchmark=benchmark
                )
                print_table(build_record(comparison), title)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("weights", "rule", "dataset"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))
