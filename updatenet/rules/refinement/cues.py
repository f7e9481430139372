"""Cues: a few numbers per frame about the match and its history, none of them learned."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from updatenet.rules.refinement.packing import Shapes
from updatenet.rules.refinement.patches import NETWORK_PATCH, compute_offsets

THUMBNAIL_SIDE = 8
AVERAGE_RATES = (0.3, 0.08, 0.02)  # per frame
SIZE_RATES = (0.05, 0.01)  # of the averages of the log size, per frame at full confidence
MAX_CONFIDENCE = 2.0  # a correlation's has no bound
PEAK_RATE = 0.008  # at which a peak decays, per frame
MEASUREMENT_COUNT, PEAK_COUNT = 7, 4
FRAME_CUE_COUNT = 4  # the leading cues, which depend only on this frame and the start frame
# The cues are the measurements, each of their averages, the box's log size relative to the start
# box, each average of the log size relative to the box, and the peaks.
_GROWTH_END = MEASUREMENT_COUNT * (1 + len(AVERAGE_RATES)) + 2
RECENT_SIZE, LASTING_SIZE = (
    slice(_GROWTH_END + index, _GROWTH_END + index + 2) for index in (0, 2)
)
CUE_COUNT = LASTING_SIZE.stop + PEAK_COUNT
PEAKS = slice(LASTING_SIZE.stop, CUE_COUNT)


class Observation(NamedTuple):
    patches: Tensor  # (B, 3, side, side), around `proposal`
    previous: Tensor  # (B, 4): the target that the search region was cropped around
    proposal: Tensor  # (B, 4): the tracker's new target
    confidence: Tensor  # (B,)
    bounds: Tensor  # (B, 2): the frame's width and height


class History(NamedTuple):
    start_size: Tensor
    start_thumbnail: Tensor
    start_edges: Tensor  # the log of the mean vertical and horizontal gradient
    last_thumbnail: Tensor
    averages: Tensor  # of the measurements
    size_averages: Tensor  # of the log size relative to `start_size`
    # The recent maxima of the signs of a loss. A tracker that has jumped to a distractor is soon
    # confident and steady again, and the averages dilute the one frame that shows the jump.
    peaks: Tensor
    frame_count: Tensor


HISTORY_SHAPES: Shapes = {
    "start_size": (2,),
    "start_thumbnail": (3, THUMBNAIL_SIDE**2),
    "start_edges": (2,),
    "last_thumbnail": (3, THUMBNAIL_SIDE**2),
    "averages": (len(AVERAGE_RATES), MEASUREMENT_COUNT),
    "size_averages": (len(SIZE_RATES), 2),
    "peaks": (PEAK_COUNT,),
    "frame_count": (1,),
}


def start_history(patches: Tensor, target: Tensor) -> History:
    thumbnail, edges = _summarize_boxes(patches)
    zeros = {name: target.new_zeros(len(target), *shape) for name, shape in HISTORY_SHAPES.items()}
    return History(**zeros)._replace(
        start_size=target[:, 2:],
        start_thumbnail=thumbnail,
        start_edges=edges,
        last_thumbnail=thumbnail,
    )


def compute_cues(history: History, observation: Observation) -> tuple[History, Tensor]:
    """Return the next history, and the (B, CUE_COUNT) cues."""
    thumbnail, edges = _summarize_boxes(observation.patches)
    motion = compute_offsets(observation.previous, observation.proposal).abs()
    color_change = (thumbnail - history.start_thumbnail).mean(2).abs().mean(1)
    shift, size_change = motion[:, :2].sum(1), (8 * motion[:, 2:].sum(1)).tanh()
    continuity = _correlate_thumbnails(thumbnail, history.last_thumbnail)
    measurements = torch.stack(
        [
            observation.confidence.clamp(0, MAX_CONFIDENCE),
            _correlate_thumbnails(thumbnail, history.start_thumbnail),
            (color_change / 32).tanh(),
            (edges - history.start_edges).abs().mean(1).tanh(),
            continuity,
            (2 * shift).tanh(),
            size_change,
        ],
        1,
    )
    frame_count = history.frame_count + 1
    rates = torch.stack([frame_count.reciprocal().clamp(min=rate) for rate in AVERAGE_RATES], 1)
    averages = history.averages + rates * (measurements[:, None] - history.averages)
    growth = (observation.proposal[:, 2:] / history.start_size).log()
    confidence = observation.confidence.clamp(0, 1)[:, None]
    size_rates = torch.stack([confidence * rate for rate in SIZE_RATES], 1)
    deviations = history.size_averages - growth[:, None]
    signs = 1 - observation.confidence, 1 - continuity, (0.7 * shift).tanh(), size_change
    levels = torch.stack(signs, 1).clamp(0, 1)
    peaks = levels.maximum(history.peaks + PEAK_RATE * (levels - history.peaks))
    history = history._replace(
        last_thumbnail=thumbnail,
        averages=averages,
        size_averages=history.size_averages - size_rates * deviations,
        peaks=peaks,
        frame_count=frame_count,
    )
    values = measurements, averages.flatten(1), growth.tanh(), deviations.flatten(1), peaks
    return history, torch.cat(values, 1)


def apply_probes(
    previous: History, history: History, is_accepted: Tensor, is_rejected: Tensor
) -> History:
    """Given (B, 1) masks, restart the history after an accepted probe, and undo a rejected one."""
    is_undone, is_continued = is_rejected[:, :, None], (~is_accepted).float()
    frame_count = torch.where(is_rejected, previous.frame_count, history.frame_count)
    return history._replace(
        last_thumbnail=torch.where(is_undone, previous.last_thumbnail, history.last_thumbnail),
        averages=torch.where(is_undone, previous.averages, history.averages),
        size_averages=torch.where(is_undone, previous.size_averages, history.size_averages),
        peaks=torch.where(is_rejected, previous.peaks, history.peaks) * is_continued,
        frame_count=frame_count * is_continued,
    )


def _summarize_boxes(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the thumbnail and the edge strengths of the box in each patch."""
    box_side = round(NETWORK_PATCH.side / NETWORK_PATCH.context)
    inside = slice((NETWORK_PATCH.side - box_side) // 2, (NETWORK_PATCH.side + box_side) // 2)
    pooled = functional.avg_pool2d(patches[:, :, inside, inside], box_side // THUMBNAIL_SIDE // 2)
    gray = pooled.mean(1)
    both = torch.stack([gray, gray.mT], 1)
    edges = (both[:, :, 1:] - both[:, :, :-1]).abs().mean((2, 3)) + 1
    return functional.avg_pool2d(pooled, 2).flatten(2), edges.log()


def _correlate_thumbnails(first: Tensor, second: Tensor) -> Tensor:
    first, second = ((item - item.mean(2, keepdim=True)).flatten(1) for item in (first, second))
    energy = (first.square().mean(1) + 1) * (second.square().mean(1) + 1)
    return (first * second).mean(1) * energy.rsqrt()
