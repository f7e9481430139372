"""The runs that each protocol makes on a sequence."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from updatenet.data.boxes import Floats, Mask, boxes_to_polygons
from updatenet.data.sequence import VideoSequence
from updatenet.engine import Restart, Run
from updatenet.evaluation.vot import RESTART_DELAY, compute_truth_overlap
from updatenet.support.errors import UpdateNetError

if TYPE_CHECKING:
    from updatenet.rules import Rule

MIN_RUN_LENGTH = 50


@dataclass(frozen=True)
class EvaluationProtocol:
    name: str = "multi-start"
    starts: int = 4  # these two apply to multi-start only
    frames: int = 200

    def list_runs(self, sequence: VideoSequence, rule: "Rule") -> list[Run]:
        last = len(sequence) - 1
        if sequence.first_box_only and self.name != "one-pass":
            raise UpdateNetError(
                f"{sequence.source}: has only the first box, which allows only one-pass tracking"
            )
        if self.name == "multi-start":
            first_frames = self._select_first_frames(sequence)
            return [Run(rule, first, min(first + self.frames, last)) for first in first_frames]
        restart = Restart(find_vot_failures, RESTART_DELAY) if self.name == "reset" else None
        return [Run(rule, 0, last, restart)]

    def _select_first_frames(self, sequence: VideoSequence) -> list[int]:
        present = np.flatnonzero(sequence.present)
        end = np.flatnonzero(sequence.labeled)[-1] + 1
        candidates = present[: max(1, int((present < end - MIN_RUN_LENGTH).sum()))]
        indices = np.linspace(0, len(candidates) - 1, self.starts).round().astype(int)
        first_frames = np.unique(candidates[indices]).tolist()
        # A run without a later box would be scored on its start box alone.
        scorable = [
            first for first in first_frames if sequence.present[first + 1 :][: self.frames].any()
        ]
        return scorable or first_frames[:1]


def find_vot_failures(sequence: VideoSequence, frames: slice, boxes: Floats) -> Mask:
    overlaps = compute_truth_overlap(sequence, frames, boxes_to_polygons(boxes))
    return sequence.present[frames] & (overlaps == 0)
