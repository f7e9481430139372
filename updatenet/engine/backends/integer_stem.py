"""A network's first layer in 8-bit integers, which a CPU multiplies twice as fast as bf16.

Pixels are 8-bit already, so only the weights are rounded and nothing needs calibrating.
"""

import copy

import torch
from torch import Tensor, nn

from updatenet.trackers.base import SiameseTracker

MID_GRAY = 128


class IntegerStem(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self.step = layer.weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 127
        # The bias compensates for the weights' rounding errors on a mid-gray image.
        error = (layer.weight - self._round_weights()).sum((1, 2, 3)) * MID_GRAY
        self.bias = error if layer.bias is None else layer.bias + error

    def _round_weights(self) -> Tensor:
        zero = torch.zeros_like(self.step, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(
            self.layer.weight, self.step, zero, 0, -127, 127
        )

    def forward(self, pixels: Tensor) -> Tensor:
        exact = torch.fake_quantize_per_tensor_affine(pixels, 1.0, 0, 0, 255)
        return torch.conv2d(exact, self._round_weights(), self.bias, self.layer.stride)


def quantize_stem(tracker: SiameseTracker) -> SiameseTracker:
    """Return a copy of `tracker` with an `IntegerStem`. It shares the other weights."""
    if tracker.stem is None:
        return tracker
    quantized = copy.deepcopy(tracker, {id(weight): weight for weight in tracker.parameters()})
    layer = quantized.get_submodule(tracker.stem)
    assert isinstance(layer, nn.Conv2d)
    quantized.set_submodule(tracker.stem, IntegerStem(layer))
    return quantized
