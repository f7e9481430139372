"""UAV123: frames without the target count as misses."""

from updatenet.data.boxes import Mask
from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.one_pass import OnePassBenchmark


class UAV123(OnePassBenchmark):
    name = "uav123"
    layouts = ("uav123",)

    def get_counted_frames(self, sequence: VideoSequence) -> Mask:
        return sequence.labeled
