"""Fitting the initial template so that the tracker's head regresses the start box.

A regression head has the box convention of its training data, not that of the start box. Without
calibration that bias appears on every frame, and each update writes it into the template.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from updatenet.rules.transforms.base import Embed, InitialTransform
from updatenet.trackers import SiameseTracker, TemplateSpec
from updatenet.trackers.base import context_side

# Each view's x and y offsets, as fractions of the context side, and its size factor. Iterations
# alternate between the groups, and the last view of each group is flipped.
BOX_JITTER = (
    ((0.11, 0.03, 0.90), (-0.08, 0.08, 1.11), (-0.03, -0.11, 1.0)),
    ((-0.11, -0.03, 0.93), (0.08, -0.08, 1.07), (0.03, 0.11, 1.0)),
)
GROUP_COUNT, VIEW_COUNT = len(BOX_JITTER), len(BOX_JITTER[0])
FIRST_STEP_SIZE = 0.1  # as a fraction of the template's norm; it decays linearly


@dataclass(frozen=True)
class Calibration(InitialTransform):
    iteration_count: int

    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        return None if spec.has_loss else "a tracker that defines `loss`"

    def compute_view_windows(self, tracker: SiameseTracker, truth: Tensor, size: int) -> Tensor:
        windows = tracker.compute_search_windows(jitter_targets(truth).flatten(0, 2), size)
        return windows.reshape(len(truth), -1, 3)

    def embed_views(self, crops: Tensor, embed: Embed) -> Tensor:
        """Return (B, group, view, S, C, H, W) features."""
        groups = crops.reshape(len(crops) * GROUP_COUNT, VIEW_COUNT, -1, *crops.shape[2:])
        flipped = torch.cat([groups[:, :-1], groups[:, -1:].flip(4)], 1)
        return embed(flipped.view_as(crops)).unflatten(1, (GROUP_COUNT, VIEW_COUNT, -1))

    def refine(
        self,
        tracker: SiameseTracker,
        template: Tensor,
        views: Tensor,
        truth: Tensor,
        size: int,
        iteration: Tensor,
    ) -> Tensor:
        group = iteration[:1].long() % GROUP_COUNT
        search = views.index_select(1, group).flatten(0, 2)
        targets = jitter_targets(truth).index_select(1, group)[:, 0]
        truths = compute_view_truths(tracker, targets, truth, size)

        def compute_loss(template: Tensor) -> Tensor:
            repeated = template[:, None].expand(-1, VIEW_COUNT, -1, -1, -1).flatten(0, 1)
            maps = tracker.match_template(repeated, search)
            return tracker.loss(targets.flatten(0, 1), truths.flatten(0, 1), *maps).sum()

        gradient = torch.func.grad(compute_loss)(template)
        step_size = FIRST_STEP_SIZE * (1 - iteration / self.iteration_count)
        scale = step_size * _compute_norm(template) / (_compute_norm(gradient) + 1e-12)
        return template - gradient * scale[:, None, None, None]


def jitter_targets(truth: Tensor) -> Tensor:
    """Return the (B, group, view, 4) targets that the views are cropped around."""
    # From scalars: a CUDA graph cannot copy a constant tensor from the host.
    jitter = torch.stack(
        [truth.new_full((), value) for group in BOX_JITTER for view in group for value in view]
    ).view(GROUP_COUNT, VIEW_COUNT, 3)
    center, size = truth[:, None, None].chunk(2, -1)
    offset = jitter[..., :2] * context_side(size[..., :1], size[..., 1:])
    return torch.cat([center + offset, size * jitter[..., 2:]], -1)


def compute_view_truths(
    tracker: SiameseTracker, targets: Tensor, truth: Tensor, size: int
) -> Tensor:
    """Return the (B, view, 4) true targets of one group. The last is reflected in its window."""
    windows = tracker.compute_search_windows(targets[:, -1], size)
    left, _, side = windows[:, windows.shape[1] // 2].unbind(1)
    reflected_x = 2 * (left + tracker.center_shift) + side - truth[:, 0]
    reflected = torch.cat([reflected_x[:, None], truth[:, 1:]], 1)
    return torch.stack([truth] * (VIEW_COUNT - 1) + [reflected], 1)


def _compute_norm(templates: Tensor) -> Tensor:
    return templates.square().sum((1, 2, 3)).sqrt()
