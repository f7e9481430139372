"""`updatenet evaluate` on the test clips against OpenCV's trackers, each as a whole process."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import NANOTRACK, VITTRACK, Inputs
from benchmarks.measure import Row, measure_command


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    clips, precision = inputs.data / "clips/test", inputs.device_config.precision
    for name in (NANOTRACK, VITTRACK):
        weights = inputs.get_weights(name)
        script = Path(__file__).with_name("opencv_peer.py")
        peer = measure_command(inputs.scratch, "python", script, weights, clips)
        for update in ("none", "auto"):
            options = "--weights", weights, "--update", update, "--precision", precision
            command = inputs.scratch, "updatenet", "evaluate"
            measure_command(*command, inputs.list_clips()[-1], *options)  # fills the model cache
            ours = measure_command(*command, clips, *options)
            yield {
                "work": f"{name}, --update {update}",
                "ours, seconds": f"{ours.value:.1f}",
                "peer": f"{peer.value:.1f}",
                "ratio": f"{peer.value / ours.value:.2f}x",
                "MB, ours / peer": f"{ours.megabytes:.0f} / {peer.megabytes:.0f}",
            }
