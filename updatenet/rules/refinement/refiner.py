"""The box refiner and the presence head, which run on every frame."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.rules.initialization import zero_parameters
from updatenet.rules.refinement import cues, recovery
from updatenet.rules.refinement.cues import History, Observation
from updatenet.rules.refinement.matcher import (
    REFERENCE_SHAPES,
    TYPICAL_LOG_ERROR,
    Match,
    Matcher,
    Reference,
)
from updatenet.rules.refinement.packing import pack_tensors, unpack_tensors
from updatenet.rules.refinement.patches import apply_offsets
from updatenet.rules.refinement.presence import PresenceHead
from updatenet.rules.refinement.recovery import Search
from updatenet.support.settings import declare_range

HIDDEN_WIDTH = 32
MAX_OFFSET = 0.7

RefinerState = dict[str, Tensor]


@dataclass(frozen=True)
class RefinerConfig:
    # The fraction of the correction that is applied to each target of a `Refinement`.
    refine_output: float = declare_range(1.0, 0, 2)
    refine_template: float = declare_range(1.0, 0, 2)
    refine_search: float = declare_range(0.0)
    # The multiple of the learned size smoothing that is applied to the next search region.
    smooth_search: float = declare_range(2.0, 0, 10)
    recovery: bool = True  # whether a lost target's template is frozen, and its search widened


class Corrections(NamedTuple):
    """The tracker's box is corrected by the offsets `matched + smoothing * to_recent_size`."""

    matched: Tensor  # (B, 4): the part of the matcher's offsets to apply
    smoothing: Tensor  # (B, 1)
    to_recent_size: Tensor  # (B, 4): the offsets to a box of the recent average size


class Refinement(NamedTuple):
    reported: Tensor  # (B, 4): the target that the caller receives
    exemplar: Tensor  # (B, 4): the target that the current template is cut at
    tracked: Tensor  # (B, 4): the target that the next search region is cropped around
    presence: Tensor  # (B,): the probability that the box is on the target
    cues: Tensor  # (B, CUE_COUNT)


class Refiner(nn.Module):
    """Untrained, it leaves every box unchanged."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config, self.matcher = config, Matcher()
        self.gain_hidden = nn.Linear(2 * 4 + cues.CUE_COUNT, HIDDEN_WIDTH)
        self.gain_output = nn.Linear(HIDDEN_WIDTH, 4)
        self.smoothing_output = nn.Linear(HIDDEN_WIDTH, 1)
        zero_parameters(self.smoothing_output)
        self.presence_head = PresenceHead(has_history=True)
        self.probe_head = PresenceHead(has_history=False)

    def start(self, patches: Tensor, target: Tensor) -> RefinerState:
        """Return the state, from the (B, 3, side, side) patches around the (B, 4) start target."""
        reference = self.matcher.fit_reference(self.matcher.encode(patches))
        return {
            "reference": pack_tensors(reference, REFERENCE_SHAPES),
            **_pack_changing_state(
                cues.start_history(patches, target), recovery.start_search(target)
            ),
        }

    def weigh_corrections(self, match: Match, cue_values: Tensor) -> Corrections:
        # Each input has a magnitude near 1.
        inputs = 4 * match.offsets.abs(), match.log_errors - TYPICAL_LOG_ERROR, 4 * cue_values - 1.5
        hidden = self.gain_hidden(torch.cat(inputs, 1)).relu()
        return Corrections(
            match.offsets * self.gain_output(hidden).sigmoid(),
            self.smoothing_output(hidden),
            functional.pad(cue_values[:, cues.RECENT_SIZE], (2, 0)),
        )

    def forward(
        self, state: RefinerState, observation: Observation
    ) -> tuple[RefinerState, Refinement]:
        """Return the entries of `state` that changed, and the result for this frame."""
        reference = Reference(**unpack_tensors(state["reference"], REFERENCE_SHAPES))
        previous_history = History(**unpack_tensors(state["history"], cues.HISTORY_SHAPES))
        search = Search(**unpack_tensors(state["search"], recovery.SEARCH_SHAPES))
        history, cue_values = cues.compute_cues(previous_history, observation)
        match = self.matcher(self.matcher.encode(observation.patches), reference)
        config, presence = self.config, self.presence_head(match, cue_values).sigmoid()
        matched, smoothing, to_recent_size = self.weigh_corrections(match, cue_values)
        matched = matched.clamp(-MAX_OFFSET, MAX_OFFSET) * presence
        offsets = matched + smoothing.clamp(0, 1) * to_recent_size
        weights = config.refine_output, config.refine_template
        targets = {  # equal weights share their operators in a compiled graph
            weight: apply_offsets(observation.proposal, weight * offsets) for weight in set(weights)
        }
        reported, exemplar = (targets[weight] for weight in weights)
        search_offsets = (config.smooth_search * smoothing).clamp(0, 1) * to_recent_size
        tracked = apply_offsets(
            observation.proposal, config.refine_search * matched + search_offsets
        )
        if config.recovery:
            frame_logit = self.probe_head(match, cue_values)
            is_accepted, is_rejected = recovery.classify_probes(search, frame_logit)
            history = cues.apply_probes(previous_history, history, is_accepted, is_rejected)
            reported = torch.where(is_rejected, search.followed, reported)
            search, tracked = recovery.advance_search(
                search, tracked, presence, frame_logit, observation.bounds
            )
            presence = search.presence
        changed = _pack_changing_state(history, search)
        return changed, Refinement(reported, exemplar, tracked, presence[:, 0], cue_values)


def _pack_changing_state(history: History, search: Search) -> RefinerState:
    return {
        "history": pack_tensors(history, cues.HISTORY_SHAPES),
        "search": pack_tensors(search, recovery.SEARCH_SHAPES),
    }
