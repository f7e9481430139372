"""The benchmark for a user's own video and for multi-start runs."""

from updatenet.data.boxes import Mask
from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.one_pass import OnePassBenchmark


class Plain(OnePassBenchmark):
    """Excludes every frame in which the target is absent."""

    name = "plain"
    headline = "mean_iou"
    protocols: tuple[str, ...] = ("one-pass", "multi-start")

    def is_default_for(self, sequences: list[VideoSequence]) -> bool:
        return True

    def get_counted_frames(self, sequence: VideoSequence) -> Mask:
        return sequence.present
