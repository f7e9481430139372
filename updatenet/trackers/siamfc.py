"""SiamFC (Bertinetto et al., 2016), at any widths."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers.base import (
    EXEMPLAR_SIZE,
    SiameseTracker,
    compute_centered_iou,
    context_side,
)
from updatenet.trackers.layers import build_hann_window, correlate
from updatenet.trackers.weights import Weights
from updatenet.trackers.winograd import WinogradStem


class Layer(NamedTuple):
    kernel: int
    stride: int = 1
    groups: int = 1
    is_pooled: bool = False


LAYERS = (
    Layer(11, stride=2, is_pooled=True),
    Layer(5, groups=2, is_pooled=True),
    Layer(3),
    Layer(3, groups=2),
    Layer(3, groups=2),
)
MAX_WINOGRAD_CHANNELS = 32  # of the stem; 14 and 28 were faster with it, and 96 was slower
NORM_EPS = 1e-6
RESPONSE_GAIN = 0.001
SEARCH_SIZE, STRIDE, RESPONSE_SIDE, UPSAMPLING = 255, 8, 17, 16
SCALE_STEP, SCALE_PENALTY, SCALE_RATE, WINDOW_INFLUENCE = 1.0375, 0.9745, 0.59, 0.176
# Of the loss: the inverse temperatures of the softmax over positions and over scales, and the
# weight of the scale term.
POSITION_SHARPNESS, SCALE_SHARPNESS, SCALE_WEIGHT = 12, 60, 0.1
# The log size error at which the scale term saturates, the cost of any change of scale, and the
# IoU below which no scale is preferred.
MAX_SIZE_ERROR, SCALE_CHANGE_COST, MIN_SCALE_IOU = 0.15, 0.25, 0.2


class SiamFC(SiameseTracker):
    family = "siamfc"
    exportable = True
    precise_match = True
    correlates = True
    stem = "backbone.0"
    center_shift = -0.5

    scales: Tensor
    penalties: Tensor
    upsample: Tensor
    prior: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.backbone, channels = nn.Sequential(), 3
        for number, layer in enumerate(LAYERS, start=1):
            name, is_last = f"backbone.conv{number}", number == len(LAYERS)
            norm = None if is_last else f"{name}.1"
            conv = weights.read_conv(
                f"{name}.0",
                norm,
                inputs=channels,
                kernel=layer.kernel,
                stride=layer.stride,
                groups=layer.groups,
                eps=NORM_EPS,
            )
            channels = conv.out_channels
            if number == 1:  # trained on RGB; the crops are BGR
                conv.weight.data = conv.weight.flip(1)
            self.backbone.append(conv)
            if layer.is_pooled:  # before ReLU, which commutes with it and then has fewer inputs
                self.backbone.append(nn.MaxPool2d(3, 2))
            if not is_last:
                self.backbone.append(nn.ReLU())

        side = RESPONSE_SIDE * UPSAMPLING
        # Bicubic resizing is linear and separable, so it is two small matrix products.
        identity = torch.eye(RESPONSE_SIDE)[None, None]
        upsample = functional.interpolate(identity, (side, RESPONSE_SIDE), mode="bicubic")[0, 0]
        self.register_buffer("upsample", upsample)
        self.register_buffer("scales", SCALE_STEP ** torch.tensor([-1.0, 0.0, 1.0]))
        self.register_buffer("penalties", torch.tensor([SCALE_PENALTY, 1.0, SCALE_PENALTY]))
        window = build_hann_window(side)
        self.register_buffer("prior", WINDOW_INFLUENCE * window / window.sum())

    def optimize_for_cpu(self) -> "SiamFC":
        stem, _pool, _relu, *layers = self.backbone
        assert isinstance(stem, nn.Conv2d)
        if stem.out_channels > MAX_WINOGRAD_CHANNELS:
            return self
        optimized = copy.deepcopy(self)
        optimized.backbone = nn.Sequential(WinogradStem(stem), *layers)
        return optimized

    def compute_fill(self, means: Tensor) -> Tensor:
        return means.round()

    def _compute_search_side(self, target: Tensor) -> Tensor:
        return context_side(target[:, 2:3], target[:, 3:]) * (SEARCH_SIZE / EXEMPLAR_SIZE)

    def compute_search_windows(self, target: Tensor, size: int) -> Tensor:
        sides = self._compute_search_side(target) * self.scales
        return self.round_window(target[:, None, :2], sides[:, :, None])

    def embed(self, crops: Tensor) -> Tensor:
        return self.backbone(crops)

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        return (correlate(search, kernels[0][:, None])[:, :, 0] * RESPONSE_GAIN,)

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        (response,) = maps
        peaks = self._upsample_response(response).flatten(2).amax(2) * self.penalties
        score, best = peaks.max(1)
        chosen = response.gather(1, best[:, None, None, None].expand_as(response[:, :1]))

        upsampled = self._upsample_response(chosen[:, 0])
        upsampled = upsampled - upsampled.amin((1, 2), keepdim=True)
        gain = (1 - WINDOW_INFLUENCE) / (upsampled.sum((1, 2), keepdim=True) + 1e-16)
        blend = upsampled * gain + self.prior
        # The peak's row and then its column: much faster than one argmax over the whole map.
        row = blend.amax(2).argmax(1)
        column = blend.gather(1, row[:, None, None].expand_as(blend[:, :1]))[:, 0].argmax(1)

        scale = self.scales[best][:, None]
        steps = torch.stack([column, row], 1).float() - (RESPONSE_SIDE * UPSAMPLING - 1) / 2
        pixels = self._compute_search_side(target) * scale * (STRIDE / UPSAMPLING / SEARCH_SIZE)
        size = target[:, 2:] * (1 - SCALE_RATE + SCALE_RATE * scale)
        return torch.cat([target[:, :2] + steps * pixels, size], 1), score, response

    def _upsample_response(self, response: Tensor) -> Tensor:
        return self.upsample @ response @ self.upsample.T

    def compute_confidence(self, score: Tensor, initial: Tensor) -> Tensor:
        return score / (RESPONSE_GAIN * initial.square().sum((1, 2, 3)) + 1e-12)

    def loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return 1 - the expected IoU at the response's peak, plus a cost for the peak's scale."""
        coarse = self.upsample[2::4]
        response = coarse @ maps[0] @ coarse.T
        zoom = SEARCH_SIZE / self._compute_search_side(target)
        center, size = (truth[:, :2] - target[:, :2]) * zoom, target[:, 2:] * zoom
        true_size = truth[:, 2:] * zoom

        steps = torch.arange(2, len(self.upsample), 4, device=target.device)
        offsets = (steps - (len(self.upsample) - 1) / 2) * (STRIDE / UPSAMPLING)
        columns, rows = (offsets - center[..., None]).unbind(1)
        iou = compute_centered_iou(
            (columns[:, None], rows[:, :, None]),
            size[..., None, None].unbind(1),
            true_size[..., None, None].unbind(1),
        ).flatten(1)
        middle = response[:, 1].flatten(1)
        standardized = functional.layer_norm(middle, middle.shape[1:], eps=1e-12)
        expected_iou = ((POSITION_SHARPNESS * standardized).softmax(1) * iou).sum(1)

        peaks = response.flatten(2).amax(2)
        peaks = peaks * self.penalties / (peaks.abs().amax(1, keepdim=True) + 1e-12)
        size_error = (true_size.prod(1) / size.prod(1)).log() / 2 / MAX_SIZE_ERROR
        direction = size_error.clamp(-1, 1) * (expected_iou.detach() > MIN_SCALE_IOU)
        change = (self.scales - 1).sign()
        costs = SCALE_CHANGE_COST * change.abs() - direction[:, None] * change
        scale_loss = ((SCALE_SHARPNESS * peaks).softmax(1) * costs).sum(1)
        return 1 - expected_iou + SCALE_WEIGHT * scale_loss
