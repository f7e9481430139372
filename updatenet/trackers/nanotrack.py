"""NanoTrack V2 and V3 (Chu): a MobileNetV3 backbone and an anchor-free head."""

import torch
from torch import Tensor, nn

from updatenet.trackers.layers import get_bias
from updatenet.trackers.proposals import ProposalTracker, Tuning
from updatenet.trackers.rewrites import mix_outputs
from updatenet.trackers.weights import Weights

TUNING = {
    2: Tuning(size_rate=0.385, window_influence=0.49, change_penalty=0.15),
    3: Tuning(size_rate=0.348, window_influence=0.455, change_penalty=0.138),
}
# Kernel and stride of each backbone block; V2 ends one block early.
BLOCKS = ((3, 2), (3, 2), (3, 1), (5, 2), (5, 1), (5, 1), (5, 1), (5, 1), (5, 1))
RELU_BLOCKS = 3
TOWER_DEPTH = 6
TEMPLATE_CELLS = 64


class ChannelGate(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, squeeze: nn.Module, excite: nn.Module, gate: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(squeeze, nn.ReLU(), excite, gate)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.layers(features.mean((2, 3), keepdim=True))


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def _read_depthwise(
    weights: Weights, name: str, norm: str | None, channels: int, kernel: int, stride: int = 1
) -> nn.Conv2d:
    return weights.read_conv(
        name,
        norm,
        inputs=channels,
        outputs=channels,
        kernel=kernel,
        stride=stride,
        padding=(kernel - 1) // 2,
        groups=channels,
        bias=False,
    )


def _read_block(weights: Weights, number: int, inputs: int) -> tuple[nn.Module, int]:
    """Return the backbone's block `number`, from 1, and its output channel count."""
    kernel, stride = BLOCKS[number - 1]
    name = f"backbone.features.{number}.conv"
    activation = nn.ReLU if number <= RELU_BLOCKS else nn.Hardswish

    def read_pointwise(index: int, channels: int) -> nn.Conv2d:
        layer, norm = f"{name}.{index}", f"{name}.{index + 1}"
        return weights.read_conv(layer, norm, inputs=channels, bias=False)

    def read_depthwise(index: int, channels: int) -> nn.Conv2d:
        layer, norm = f"{name}.{index}", f"{name}.{index + 1}"
        return _read_depthwise(weights, layer, norm, channels, kernel, stride)

    def read_gate(index: int, channels: int) -> nn.Module:
        if not weights.has_prefix(f"{name}.{index}.fc."):
            return nn.Identity()
        squeeze = weights.read_linear(f"{name}.{index}.fc.0", channels)
        excite = weights.read_linear(f"{name}.{index}.fc.2", squeeze.out_channels, channels)
        return ChannelGate(squeeze, excite, nn.Hardsigmoid())

    if number == 1:
        layers = [read_depthwise(0, inputs), activation(), read_gate(3, inputs)]
        project = read_pointwise(4, inputs)
        return nn.Sequential(*layers, project), project.out_channels
    expand = read_pointwise(0, inputs)
    hidden = expand.out_channels
    layers = [expand, activation(), read_depthwise(3, hidden), read_gate(5, hidden), activation()]
    project = read_pointwise(7, hidden)
    container = Residual if stride == 1 and inputs == project.out_channels else nn.Sequential
    return container(*layers, project), project.out_channels


def _read_projections(weights: Weights, name: str, channels: int) -> tuple[nn.Conv2d, nn.Conv2d]:
    """Return the 1x1 convolutions of the template and of the search features."""
    kernel, search = (
        weights.read_conv(f"{prefix}.0", f"{prefix}.1", inputs=channels, outputs=channels)
        for prefix in (f"{name}.conv_kernel", f"{name}.conv_search")
    )
    return kernel, search


class BranchV2(nn.Module):
    """One of the head's two branches: the class scores (`cls`) or the box sides (`reg`)."""

    def __init__(self, weights: Weights, branch: str, channels: int) -> None:
        super().__init__()
        name = f"ban_head.corr_pw_{branch}"
        kernel, search = _read_projections(weights, name, channels)
        # <k, W x + b> = <W.T k, x> + <b, k>, so the search projection applies to the template.
        self.kernel = mix_outputs(kernel, search.weight.flatten(1).T)
        self.kernel_bias = mix_outputs(kernel, get_bias(search)[None])
        squeeze = weights.read_conv(f"{name}.CA_layer.fc1", inputs=TEMPLATE_CELLS)
        excite = weights.read_conv(
            f"{name}.CA_layer.fc2", inputs=squeeze.out_channels, outputs=TEMPLATE_CELLS
        )
        self.gate = ChannelGate(squeeze, excite, nn.Sigmoid())
        prefix, outputs = ("cls", 2) if branch == "cls" else ("bbox", 4)
        self.tower = self.read_tower(weights, prefix, channels, outputs)

    def read_tower(self, weights: Weights, prefix: str, channels: int, outputs: int) -> nn.Module:
        name, tower, width = f"ban_head.{prefix}_pw_tower", nn.Sequential(), TEMPLATE_CELLS
        for index in range(0, 4 * TOWER_DEPTH, 4):
            depthwise = _read_depthwise(weights, f"{name}.{index}", None, width, 3)
            layer, norm = f"{name}.{index + 1}", f"{name}.{index + 2}"
            pointwise = weights.read_conv(layer, norm, inputs=width, bias=False)
            tower.extend([depthwise, pointwise, nn.ReLU6()])
            width = pointwise.out_channels
        last = weights.read_conv(f"ban_head.{prefix}_pred.0", inputs=width, outputs=outputs)
        return tower.append(last)

    def correlate_features(self, search: Tensor, template: Tensor) -> Tensor:
        kernels, biases = self.kernel(template).flatten(2), self.kernel_bias(template).flatten(2)
        cells = search.flatten(2).mT @ kernels + biases  # channels-last, like the convolutions
        return self.gate(cells.unflatten(1, search.shape[2:]).permute(0, 3, 1, 2))

    def forward(self, search: Tensor, template: Tensor) -> Tensor:
        return self.tower(self.correlate_features(search, template))


class BranchV3(BranchV2):
    """V3 adds a depthwise correlation with the template's central 4x4 cells."""

    def __init__(self, weights: Weights, branch: str, channels: int) -> None:
        super().__init__(weights, branch, channels)
        name, cells = f"ban_head.corr_pw_{branch}.conv", TEMPLATE_CELLS
        self.mix = nn.Sequential(
            _read_depthwise(weights, f"{name}.0", f"{name}.1", cells, 2),
            nn.ReLU6(),
            weights.read_conv(f"{name}.3", f"{name}.4", inputs=cells, outputs=cells),
        )
        self.depthwise_kernel, self.depthwise_search = _read_projections(
            weights, f"ban_head.corr_dw_{branch}", channels
        )
        self.merge = weights.read_conv(
            f"ban_head.down_{branch}.0", inputs=cells + channels, outputs=channels
        )

    def read_tower(self, weights: Weights, prefix: str, channels: int, outputs: int) -> nn.Module:
        name, tower, width = f"ban_head.{prefix}_tower", nn.Sequential(), channels
        for index in range(0, 5 * TOWER_DEPTH, 5):
            depthwise = _read_depthwise(weights, f"{name}.{index}", f"{name}.{index + 1}", width, 3)
            layer, norm = f"{name}.{index + 3}", f"{name}.{index + 4}"
            pointwise = weights.read_conv(layer, norm, inputs=width, bias=False)
            tower.extend([depthwise, nn.ReLU6(), pointwise])
            width = pointwise.out_channels
        last = "ban_head.cls_logits.0" if prefix == "cls" else "ban_head.bbox_pred.0"
        return tower.append(weights.read_conv(last, inputs=width, outputs=outputs))

    def correlate_features(self, search: Tensor, template: Tensor) -> Tensor:
        pointwise = self.mix(super().correlate_features(search, template))
        kernels = self.depthwise_kernel(template[:, :, 2:6, 2:6]).reshape(-1, 1, 4, 4)
        planes = self.depthwise_search(search).flatten(0, 1)[None]
        maps = torch.conv2d(planes, kernels, padding=1, groups=int(kernels.shape[0]))
        depthwise = maps.reshape(search.shape[0], -1, maps.shape[2], maps.shape[3])
        return self.merge(torch.cat([pointwise, depthwise], 1))


class NanoTrack(ProposalTracker):
    start_shift = -0.5  # the authors start from x + (w-1)/2, although they report cx - w/2

    def __init__(self, weights: Weights) -> None:
        version = 3 if "ban_head.cls_logits.0.weight" in weights else 2
        super().__init__(TUNING[version], stride=16, map_sides=(15, 16))
        self.family = f"nanotrack-v{version}"
        weights.ignore_prefix("neck.")  # in the files, but never applied by the authors' code
        name = "backbone.features.0"
        stem = weights.read_conv(
            f"{name}.0", f"{name}.1", inputs=3, kernel=3, stride=2, padding=1, bias=False
        )
        self.backbone, channels = nn.Sequential(stem, nn.Hardswish()), stem.out_channels
        for number in range(1, len(BLOCKS) + (version == 3)):
            block, channels = _read_block(weights, number, channels)
            self.backbone.append(block)
        branch = BranchV3 if version == 3 else BranchV2
        self.classes, self.sides = (branch(weights, name, channels) for name in ("cls", "reg"))

    def round_window(self, center: Tensor, side: Tensor) -> Tensor:
        side = side.round().clamp(min=1)
        return torch.cat([(center - side / 2).floor(), side], -1)

    def embed(self, crops: Tensor) -> Tensor:
        return self.backbone(crops)

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        return self.classes(search[:, 0], kernels[0]), self.sides(search[:, 0], kernels[0])

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        candidates, logits = self._decode_candidates(*maps)
        return self.select(target, bounds, candidates, logits.sigmoid())

    def loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        return self.compute_proposal_loss(target, truth, *self._decode_candidates(*maps))

    def _decode_candidates(self, classes: Tensor, log_sides: Tensor) -> tuple[Tensor, Tensor]:
        sides = log_sides.exp()
        before, after = sides[:, :2], sides[:, 2:]
        candidates = torch.cat([self.get_grid(sides) + (after - before) / 2, before + after], 1)
        return candidates[:, :, None], classes[:, 1:] - classes[:, :1]
