"""The presence head.

A training set has few episodes of a lost target, and a hidden layer memorizes them. So the head is
a logistic regression.
"""

import torch
from torch import Tensor, nn

from updatenet.rules.initialization import zero_parameters
from updatenet.rules.refinement.cues import (
    AVERAGE_RATES,
    FRAME_CUE_COUNT,
    LASTING_SIZE,
    MEASUREMENT_COUNT,
    PEAK_COUNT,
    PEAKS,
)
from updatenet.rules.refinement.matcher import TYPICAL_LOG_ERROR, Match

PRIOR_LOGIT = 2.0  # before training, when no target is ever lost
_MATCH_INPUT_COUNT, _SIZE_INPUT_COUNT = 5, 2


class PresenceHead(nn.Module):
    """Untrained, its logit is `PRIOR_LOGIT`.

    Args:
        has_history: whether it reads the cues that depend on earlier frames, which a probe lacks.
    """

    def __init__(self, has_history: bool) -> None:
        super().__init__()
        self.has_history = has_history
        self.measurement_count = MEASUREMENT_COUNT if has_history else FRAME_CUE_COUNT
        self.row_count = 1 + has_history * len(AVERAGE_RATES)  # the measurements and each average
        cue_count = self.row_count * (self.measurement_count + 1) + _SIZE_INPUT_COUNT
        cue_count += has_history * PEAK_COUNT
        self.layer = nn.Linear(cue_count + _MATCH_INPUT_COUNT, 1)
        zero_parameters(self.layer)

    def forward(self, match: Match, cues: Tensor) -> Tensor:
        """Return the (B, 1) logit, for (B, CUE_COUNT) `cues`."""
        rows = cues[:, : self.row_count * MEASUREMENT_COUNT].unflatten(1, (self.row_count, -1))
        # A probability's information is in how near it is to 1.
        certainty = -(1.01 - rows[:, :, 0].clamp(max=1)).log() - 2
        measurements = 4 * rows[:, :, : self.measurement_count].flatten(1) - 1.5
        inputs = [
            measurements,
            certainty,
            match.log_errors - TYPICAL_LOG_ERROR,
            match.logit[:, None] / 4,
            4 * (2 * cues[:, LASTING_SIZE].abs()).tanh() - 1,
        ]
        if self.has_history:
            inputs.append(4 * cues[:, PEAKS] - 1.5)
        return self.layer(torch.cat(inputs, 1)) + PRIOR_LOGIT
