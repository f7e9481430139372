"""Exact rewrites of a tracker's layers, into forms that ONNX Runtime runs faster on a CPU."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers import SiameseTracker
from updatenet.trackers.nanotrack import ChannelGate
from updatenet.trackers.rewrites import RationalGelu
from updatenet.trackers.siamfc import SiamFC


class RowStem(nn.Module):
    """A convolution of BGR crops, on rows of interleaved channels: the crops need no transpose."""

    weight: Tensor

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight.permute(0, 2, 3, 1).flatten(2)[:, None].clone())
        self.bias = layer.bias
        self.stride = layer.stride[0], 3 * layer.stride[1]
        self.padding = int(layer.padding[0]), 3 * int(layer.padding[1])

    def forward(self, crops: Tensor) -> Tensor:
        rows = crops.permute(0, 2, 3, 1).flatten(2)[:, None]
        return torch.conv2d(rows, self.weight, self.bias, self.stride, self.padding)


class BlockedGate(nn.Module):
    """A `ChannelGate` without broadcasting, which would leave the blocked NCHWc layout."""

    def __init__(self, gate: ChannelGate) -> None:
        super().__init__()
        self.layers = gate.layers

    def forward(self, features: Tensor) -> Tensor:
        size = features.shape[2:]
        gains = self.layers(functional.avg_pool2d(features, size))
        return features * functional.interpolate(gains, scale_factor=tuple(map(float, size)))


def tune_tracker(tracker: SiameseTracker) -> SiameseTracker:
    """Return a copy of `tracker` for tracking, not for `loss`."""
    # SiamFC's Winograd stem gains little here, and has many more operators to convert.
    tuned = copy.deepcopy(tracker if isinstance(tracker, SiamFC) else tracker.optimize_for_cpu())
    for name, layer in list(tuned.named_modules()):
        if isinstance(layer, RationalGelu):  # ONNX Runtime fuses no elementwise operators
            tuned.set_submodule(name, nn.GELU())
        elif isinstance(layer, ChannelGate):
            tuned.set_submodule(name, BlockedGate(layer))
        elif name == "backbone.0" and isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            tuned.set_submodule(name, RowStem(layer))
    return tuned
