"""The step that trackers with a box regressor share: selecting one of many candidate boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from updatenet.trackers.base import (
    EXEMPLAR_SIZE,
    SiameseTracker,
    compute_centered_iou,
    context_side,
)
from updatenet.trackers.layers import build_hann_window, compute_class_loss

MIN_SIZE = 10.0
# Of the loss. IoU is averaged over the cells within about IOU_RADIUS crop pixels of the true
# center. Cells are positive within about POSITIVE_DISTANCE of it and negative beyond
# NEGATIVE_DISTANCE, both as fractions of the box's size.
IOU_RADIUS, POSITIVE_DISTANCE, NEGATIVE_DISTANCE, CLASS_WEIGHT = 14.0, 0.18, 0.55, 0.08


@dataclass(frozen=True)
class Tuning:
    size_rate: float
    window_influence: float
    change_penalty: float


class ProposalTracker(SiameseTracker):
    exportable = True
    lower_limits: Tensor

    def __init__(self, tuning: Tuning, stride: int, map_sides: tuple[int, ...]) -> None:
        super().__init__()
        self.tuning = tuning
        self.register_buffer("lower_limits", torch.tensor([[0.0], [MIN_SIZE]]))
        for side in map_sides:
            self.register_buffer(f"hann{side}", build_hann_window(side))
            steps = stride * (torch.arange(side) - side // 2).float()
            self.register_buffer(
                f"grid{side}", torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
            )

    def get_grid(self, maps: Tensor) -> Tensor:
        """Return (2, m, m): the x and y of each cell of `maps`, in crop pixels from the center."""
        return self.get_buffer(f"grid{int(maps.shape[-1])}")

    def select(
        self, target: Tensor, bounds: Tensor, candidates: Tensor, probability: Tensor
    ) -> tuple[Tensor, ...]:
        """Implement `decode`, from (B, 4, A, m, m) dx, dy, w, h and a (B, A, m, m) `probability`.

        On a GPU each operation here costs a kernel launch, so there are as few as possible.
        """
        center, size = target.chunk(2, 1)
        width, height = size.chunk(2, 1)
        boxes, scores = candidates.flatten(2), probability.flatten(1)
        size_ratio = context_side(boxes[:, 2], boxes[:, 3]) / EXEMPLAR_SIZE
        aspect_ratio = (width / height) / (boxes[:, 2] / boxes[:, 3])
        ratios = torch.stack([size_ratio, aspect_ratio])
        size_change, aspect_change = ratios.maximum(ratios.reciprocal())
        exponent = self.tuning.change_penalty * (1 - size_change * aspect_change)
        penalized = scores * exponent.exp()

        window = self.get_buffer(f"hann{int(probability.shape[-1])}")
        blend = penalized.view_as(probability).lerp(window, self.tuning.window_influence)
        best = blend.flatten(1).argmax(1, keepdim=True)

        box = boxes.gather(2, best[:, None].expand(-1, 4, 1))[:, :, 0]
        box = box * (context_side(width, height) / EXEMPLAR_SIZE)
        rate = self.tuning.size_rate * penalized.gather(1, best)
        moved = torch.stack([center + box[:, :2], size.lerp(box[:, 2:], rate)], 1)
        clamped = moved.minimum(bounds[:, None]).maximum(self.lower_limits).flatten(1)
        return clamped, scores.gather(1, best)[:, 0], probability.amax(1, keepdim=True)

    def compute_proposal_loss(
        self, target: Tensor, truth: Tensor, candidates: Tensor, logits: Tensor
    ) -> Tensor:
        """Return 1 - IoU of the `candidates` near the true center, plus a loss on the `logits`."""
        zoom = EXEMPLAR_SIZE / context_side(target[:, 2:3], target[:, 3:])
        true_box = torch.cat([truth[:, :2] - target[:, :2], truth[:, 2:]], 1) * zoom
        center, size = true_box[..., None].chunk(2, 1)
        centers, sizes = candidates.flatten(2).chunk(2, 1)
        iou = compute_centered_iou((centers - center).unbind(1), size.unbind(1), sizes.unbind(1))

        offsets = self.get_grid(logits).flatten(1).repeat(1, logits.shape[1]) - center
        iou_weights = (-(offsets / IOU_RADIUS).square().sum(1)).softmax(1)
        distances, logits = (offsets / size).square().sum(1), logits.flatten(1)
        positives = (-distances / POSITIVE_DISTANCE**2).softmax(1)
        class_loss = compute_class_loss(logits, positives, distances > NEGATIVE_DISTANCE**2)
        return 1 - (iou_weights * iou).sum(1) + CLASS_WEIGHT * class_loss
