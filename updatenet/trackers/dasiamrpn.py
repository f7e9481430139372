"""DaSiamRPN (Zhu et al., 2018): the BIG, VOT and OTB variants."""

import torch
from torch import Tensor, nn

from updatenet.trackers.layers import correlate, get_bias
from updatenet.trackers.proposals import ProposalTracker, Tuning
from updatenet.trackers.rewrites import merge_convs, mix_outputs
from updatenet.trackers.weights import Weights, WeightsError

VARIANTS = {
    "dasiamrpn-big": Tuning(size_rate=0.295, window_influence=0.42, change_penalty=0.055),
    "dasiamrpn-vot": Tuning(size_rate=0.45, window_influence=0.44, change_penalty=0.04),
    "dasiamrpn-otb": Tuning(size_rate=0.30, window_influence=0.40, change_penalty=0.22),
}
# The weights of VOT and OTB have the same shapes, so only the authors' file names identify them.
FILE_NAMES = {"siamrpnvot.model": "dasiamrpn-vot", "siamrpnotb.model": "dasiamrpn-otb"}
VOT_OTB_WIDTH = 256
ANCHORS = ((104, 32), (88, 40), (64, 64), (40, 80), (32, 96))
SMALL_TARGET_SEARCH = (0.004, 287)


class DaSiamRPN(ProposalTracker):
    search_size = 271
    linear_rate = 0.0
    stem = "backbone.0"
    anchors: Tensor
    box_bias: Tensor

    def __init__(self, weights: Weights, family: str) -> None:
        super().__init__(VARIANTS[family], stride=8, map_sides=(19, 21))
        self.family = family
        self.small_target_search = SMALL_TARGET_SEARCH if family == "dasiamrpn-big" else None

        self.backbone, channels = nn.Sequential(), 3
        for index, kernel in ((0, 11), (4, 5), (8, 3), (11, 3), (14, 3)):
            name, norm = f"featureExtract.{index}", f"featureExtract.{index + 1}"
            stride = 2 if index == 0 else 1
            layer = weights.read_conv(name, norm, inputs=channels, kernel=kernel, stride=stride)
            channels = layer.out_channels
            self.backbone.append(layer)
            if kernel > 3:  # before ReLU, which commutes with it and then has fewer inputs
                self.backbone.append(nn.MaxPool2d(3, 2))
            if index != 14:
                self.backbone.append(nn.ReLU())

        def read_head(name: str, outputs: int | None = None) -> nn.Conv2d:
            return weights.read_conv(name, inputs=channels, outputs=outputs, kernel=3)

        box_search = read_head("conv_r2")
        width, box_count = box_search.out_channels, 4 * len(ANCHORS)
        self.search = merge_convs([read_head("conv_cls2", width), box_search], shares_input=True)

        # Correlation is linear in the kernels. So the softmax's difference of logits and the 1x1
        # `regress_adjust` apply to the kernels, and one convolution computes all of them.
        def mix_kernels(name: str, matrix: Tensor) -> nn.Conv2d:
            return mix_outputs(read_head(name, matrix.shape[1] * width), matrix)

        adjust = weights.read_conv("regress_adjust", inputs=box_count, outputs=box_count)
        identity = torch.eye(len(ANCHORS))
        class_kernel = mix_kernels("conv_cls1", torch.cat([-identity, identity], 1))
        box_kernel = mix_kernels("conv_r1", adjust.weight.flatten(1))
        self.kernel = merge_convs([class_kernel, box_kernel], shares_input=True)
        self.register_buffer("box_bias", get_bias(adjust).detach()[:, None, None])
        self.register_buffer("anchors", torch.tensor(ANCHORS).float().T[:, :, None, None])

    def round_window(self, center: Tensor, side: Tensor) -> Tensor:
        # Halves round away from zero, as in the authors' Python 2.
        side = (side + 0.5).floor().clamp(min=1)
        corner = center.sub(side + 1, alpha=0.5)
        return torch.cat([(corner.abs() + 0.5).floor() * corner.sign(), side], -1)

    def compute_current_window(self, previous: Tensor, target: Tensor) -> Tensor:
        # As in UpdateNet's released code: the new center, at the size before this frame.
        return self.compute_exemplar_window(torch.cat([target[:, :2], previous[:, 2:]], 1))

    def embed(self, crops: Tensor) -> Tensor:
        return self.backbone(crops)

    def prepare(self, template: Tensor) -> tuple[Tensor, ...]:
        kernels = self.kernel(template).unflatten(1, (5 * len(ANCHORS), -1))
        return kernels[:, : len(ANCHORS)], kernels[:, len(ANCHORS) :]

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        """Return the (B, A, m, m) logits, and the (B, 4 * A, m, m) offsets without their bias."""
        branches = self.search(search[:, 0])[:, None].chunk(2, 2)
        return tuple(correlate(*pair)[:, 0] for pair in zip(branches, kernels, strict=True))

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        logits, offsets = maps[0], (maps[1] + self.box_bias).unflatten(1, (4, -1))
        shift = self.get_grid(offsets)[:, None].addcmul(offsets[:, :2], self.anchors)
        candidates = torch.cat([shift, self.anchors * offsets[:, 2:].exp()], 1)
        return self.select(target, bounds, candidates, logits.sigmoid())


def build_tracker(weights: Weights, file_name: str, family: str) -> DaSiamRPN:
    """Return the variant `family`, or for `auto` the one that the width or `file_name` gives."""
    if family != "auto":
        return DaSiamRPN(weights, family)
    if len(weights.read_tensor("conv_r2.bias", None)) != VOT_OTB_WIDTH:
        return DaSiamRPN(weights, "dasiamrpn-big")
    if file_name.lower() not in FILE_NAMES:
        raise WeightsError(
            "may be DaSiamRPN's VOT or OTB variant; name the tracker as dasiamrpn-vot or "
            "dasiamrpn-otb, or keep the file name SiamRPNVOT.model or SiamRPNOTB.model"
        )
    return DaSiamRPN(weights, FILE_NAMES[file_name.lower()])
