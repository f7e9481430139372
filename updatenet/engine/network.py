"""A tracker in the selected precision."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from updatenet.trackers import SiameseTracker

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True, eq=False)
class Network:
    """Takes and returns float32, except for the kernels. Boxes are always decoded in float32."""

    tracker: SiameseTracker  # in float32
    reduced: SiameseTracker  # the same tracker in `dtype`
    dtype: torch.dtype

    def embed(self, crops: Tensor) -> Tensor:
        """Map (B, S, H, W, 3) crops to packed (B, S, C, h, w) features."""
        features = self.reduced.embed_packed(crops.flatten(0, 1).permute(0, 3, 1, 2).to(self.dtype))
        return features.unflatten(0, crops.shape[:2]).float()

    def prepare(self, template: Tensor) -> tuple[Tensor, ...]:
        if self.tracker.precise_match:
            return self.tracker.prepare_packed(template)
        return self.reduced.prepare_packed(template.to(self.dtype))

    def match(self, search: Tensor, kernels: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if self.tracker.precise_match:
            return self.tracker.match_packed(search, *kernels)
        maps = self.reduced.match_packed(*(tensor.to(self.dtype) for tensor in (search, *kernels)))
        return tuple(output.float() for output in maps)


def build_eager_network(tracker: SiameseTracker, precision: str) -> Network:
    reduced = copy.deepcopy(tracker).to(DTYPES[precision])
    for layer in reduced.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)
    return Network(tracker, reduced, DTYPES[precision])
