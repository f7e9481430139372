"""Searching for a lost target.

Once a target has been lost for a few frames, every other frame is a *probe*: its search region is
cropped elsewhere, in an area around the last confident position that widens to the whole frame.
The frames between follow the lost box, which may yet be right. A probe whose match is clearly
better than that box's replaces it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from updatenet.rules.refinement.packing import Shapes

# Probing starts after this many frames below this presence. A false alarm halves the frame rate at
# which the target is followed, so the presence is lower than that of a lost target.
PROBE_DELAY, PROBE_PRESENCE = 4, 0.35
ANCHOR_PRESENCE = 0.85  # above which a box is confident
WIDENING_RATE = 0.15  # of the area's half side, in target sizes per frame
MIN_LOGIT, LOGIT_MARGIN = 2.0, 2.0  # of an accepted probe's match: alone, and over the lost box's
LOGIT_RATE = 0.3  # of the average of the followed box's match
# Multiples of these, modulo 1, cover a square evenly (the R2 sequence).
X_STEP, Y_STEP = 0.7548777, 0.5698403
SEQUENCE_PERIOD = 4096  # keeps those multiples exact enough in float32


class Search(NamedTuple):
    anchor: Tensor  # the last confident target
    followed: Tensor  # the last target, ignoring rejected probes
    presence: Tensor  # of `followed`
    match_logit: Tensor  # the average for `followed`
    lost_count: Tensor  # the number of consecutive frames below `PROBE_PRESENCE`
    is_probe: Tensor  # 1 if the next search region is a probe, else 0


SEARCH_SHAPES: Shapes = dict.fromkeys(Search._fields, (1,)) | {"anchor": (4,), "followed": (4,)}


def start_search(target: Tensor) -> Search:
    zeros = torch.zeros_like(target[:, :1])
    return Search(target, target, zeros + 1, zeros, zeros, zeros)


def classify_probes(search: Search, match_logit: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B, 1) masks of the accepted and of the rejected probes."""
    is_probe = search.is_probe > 0
    is_better = match_logit > (search.match_logit + LOGIT_MARGIN).clamp(min=MIN_LOGIT)
    return is_probe & is_better, is_probe & ~is_better


def advance_search(
    search: Search, target: Tensor, presence: Tensor, match_logit: Tensor, bounds: Tensor
) -> tuple[Search, Tensor]:
    """Return the next state, and the target to crop the next search region around.

    Args:
        search: the previous state.
        target: (B, 4), found in this frame's search region.
        presence: (B, 1), of `target`.
        match_logit: (B, 1), that `target` is right, from this frame alone.
        bounds: (B, 2), the frame's width and height.
    """
    is_accepted, is_rejected = classify_probes(search, match_logit)
    target = torch.where(is_rejected, search.followed, target)
    presence = torch.where(is_accepted, match_logit.sigmoid(), presence)
    presence = torch.where(is_rejected, search.presence, presence)
    rate = torch.where(search.is_probe > 0, is_accepted.float(), LOGIT_RATE)
    average_logit = search.match_logit + rate * (match_logit - search.match_logit)
    anchor = torch.where(presence > ANCHOR_PRESENCE, target, search.anchor)
    lost_count = (search.lost_count + 1) * (presence < PROBE_PRESENCE).float()
    is_probe = (lost_count >= PROBE_DELAY) & (search.is_probe < 1)
    following = Search(anchor, target, presence, average_logit, lost_count, is_probe.float())
    return following, torch.where(is_probe, _place_probe(anchor, lost_count, bounds), target)


def _place_probe(anchor: Tensor, lost_count: Tensor, bounds: Tensor) -> Tensor:
    center, size = anchor.chunk(2, 1)
    radius = (size[:, :1] * size[:, 1:]).sqrt() * WIDENING_RATE * lost_count
    lowest, highest = (center - radius).clamp(min=0), (center + radius).minimum(bounds)
    index = (lost_count / 2).floor()
    index = index - (index / SEQUENCE_PERIOD).floor() * SEQUENCE_PERIOD
    multiples = torch.cat([index * X_STEP, index * Y_STEP], 1)
    return torch.cat([lowest + (multiples - multiples.floor()) * (highest - lowest), size], 1)
