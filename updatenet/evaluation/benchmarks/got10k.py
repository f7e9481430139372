"""GOT-10k: boxes are clipped to the image, and AO pools the frames with a visible target."""

import numpy as np

from updatenet.data.boxes import Floats, Mask
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Trajectory
from updatenet.evaluation.benchmarks.one_pass import FrameErrors, OnePassBenchmark, compute_errors
from updatenet.evaluation.result_text import format_boxes, join_lines


def _clip_boxes(boxes: Floats, size: tuple[int, int]) -> Floats:
    """Clip the top-left corner and then the size, as the official toolkit does."""
    corners = boxes[:, :2].clip(0, size)
    return np.hstack([corners, boxes[:, 2:].clip(0, np.subtract(size, corners))])


class GOT10k(OnePassBenchmark):
    name = "got10k"
    headline = "ao"
    layouts = ("got10k",)
    submission_size = 180

    def get_counted_frames(self, sequence: VideoSequence) -> Mask:
        return sequence.present

    def compute_frame_errors(
        self, sequence: VideoSequence, boxes: Floats, truth: Floats, iou: Floats
    ) -> FrameErrors:
        return compute_errors(_clip_boxes(boxes, sequence.size), _clip_boxes(truth, sequence.size))

    def format_result(
        self, sequence: VideoSequence, run: Trajectory, seconds: Floats
    ) -> dict[str, str]:
        prefix = f"{sequence.name}/{sequence.name}"
        return {
            f"{prefix}_001.txt": format_boxes(sequence, run),
            f"{prefix}_time.txt": join_lines(f"{time:.8f}" for time in seconds),
        }
