"""Each stage's time and memory on clips of one length, and of ten times that."""

from collections.abc import Iterator

from benchmarks.inputs import Inputs
from benchmarks.measure import Measurement, Row, measure_command
from updatenet.pipeline.graph import list_stages

FRAMES = 250
CLIPS = 2


def measure_stages(inputs: Inputs, frames: int) -> dict[str, Measurement]:
    settings = [
        *(
            f"generate.{split}.{key}"
            for split in ("train", "val", "test")
            for key in (f"clips={CLIPS}", f"frames={frames}")
        ),
        f"multi_start={{starts: 1, frames: {frames}}}",
        "train.compare_epochs=[]",
        "train.memory_gb=0.002",  # both stream; stores that fit would be held whole
        "choose.linear_rates=[0.02]",
        "train.batch_size=64",
    ]
    directory = inputs.scratch / f"frames-{frames}"
    measure_command(
        inputs.scratch,
        "updatenet",
        "init",
        directory,
        "--stages",
        1,
        *(f"--set={setting}" for setting in settings),
    )
    return {
        stage: measure_command(directory, "dvc", "repro", "--single-item", stage)
        for stage in list_stages(directory)
    }


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    small, large = measure_stages(inputs, FRAMES), measure_stages(inputs, 10 * FRAMES)
    for stage, before in small.items():
        after = large[stage]
        yield {
            "stage": stage,
            "seconds, 1x / 10x": f"{before.value:.1f} / {after.value:.1f}",
            "MB, 1x / 10x": f"{before.megabytes:.0f} / {after.megabytes:.0f}",
        }
