"""Whole commands, as users run them."""

from collections.abc import Iterator

from benchmarks.inputs import Inputs
from benchmarks.measure import Row, measure_command
from benchmarks.scoring import unpack_scores


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    clips, root = inputs.data / "clips", inputs.scratch
    nano = "--weights", inputs.get_weights("nanotrackv2")
    vot, lasot = unpack_scores(inputs, "vot2018"), unpack_scores(inputs, "lasot")
    short = "track", clips / "test/otb-Crossing", "--box", "204,150,17,50", *nano
    long = "track", clips / "train/tld-panda", "--box", "57,99,28,23", *nano
    rule = "--update", "auto"
    commands = {
        "`updatenet --help`": ["--help"],
        "`track`, 120 frames": [*short],
        "`track`, 3,000 frames": [*long],
        "`track`, 120 frames, default rule": [*short, *rule],
        "`track`, 3,000 frames, default rule": [*long, *rule],
        "`evaluate`, 1 clip": ["evaluate", clips / "test/otb-Crossing", *nano],
        "`evaluate`, the val clips": ["evaluate", clips / "val", *nano],
        "`check`, the val clips": ["check", clips / "val"],
        "`score`, VOT2018, 2 trackers": ["score", vot / "dataset", *(vot / "results").iterdir()],
        "`score`, LaSOT": ["score", lasot / "dataset", lasot / "results/ATOM"],
        "`init`": ["init", "by-dvc"],
    }
    runs = {name: (root, "updatenet", *command) for name, command in commands.items()}
    runs |= {
        "`dvc repro`, the demo": (root / "by-dvc", "dvc", "repro"),
        "`dvc repro`, nothing to do": (root / "by-dvc", "dvc", "repro"),
        "the flow, the demo": (root / "by-flow", "python", "-m", "flows.train_stages"),
        "the flow, nothing to do": (root / "by-flow", "python", "-m", "flows.train_stages"),
    }
    measure_command(root, "updatenet", "init", "by-flow")
    for options in ((), rule):  # fills the model cache
        measure_command(root, "updatenet", *short, *options)
    for name, run in runs.items():
        measurement = measure_command(*run)
        yield {
            "command": name,
            "seconds": f"{measurement.value:.2f}",
            "MB": f"{measurement.megabytes:.0f}",
        }
