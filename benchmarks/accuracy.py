"""What the default precision costs against fp32, on the test clips."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.inputs import NANOTRACK, VITTRACK, Inputs
from tests.stepping import Stepper
from updatenet.data.layouts import load_dataset
from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.tables import format_difference
from updatenet.evaluation.tracking import track_dataset
from updatenet.rules import create_rule
from updatenet.trackers import load_tracker

STEP_COUNT = 30


def iter_step_errors(exact: Engine, fast: Engine, sequence: VideoSequence) -> Iterator[float]:
    """Yield the largest error among x, y, w and h, each step taken from the exact target."""
    first, *frames = sequence.frames.read(range(STEP_COUNT + 1))
    reference, stepper = (
        Stepper(engine, create_rule("auto", engine.spec), first, sequence.boxes[0])
        for engine in (exact, fast)
    )
    for frame in frames:
        stepper.set_target(reference.get_array("target"))
        yield np.abs(reference.step(frame) - stepper.step(frame))[:4].max()


def iter_rows(inputs: Inputs) -> Iterator[dict[str, str]]:
    config = inputs.device_config
    sequences = load_dataset(inputs.write_jpegs(200))
    for name in ("FDSiamfc_15", NANOTRACK, VITTRACK) if config.precision != "fp32" else ():
        engines = {
            precision: Engine(
                load_tracker(inputs.get_weights(name)), replace(config, precision=precision)
            )
            for precision in ("fp32", config.precision)
        }
        errors = [
            error for clip in sequences for error in iter_step_errors(*engines.values(), clip)
        ]
        tracks = {}
        for precision, engine in engines.items():
            rules = {precision: create_rule("auto", engine.spec)}
            tracks |= track_dataset(engine, sequences, rules, EvaluationProtocol())
        differences = Comparison(BENCHMARKS["plain"], sequences, tracks).differences
        median, tail = np.quantile(errors, [0.5, 0.95])
        yield {
            "weights": name,
            "one-step error in pixels, median / 95th percentile": f"{median:.2f} / {tail:.2f}",
            "multi-start difference in points": format_difference(
                differences[config.precision]["mean_iou"]
            ),
        }
