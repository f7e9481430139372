"""VitTrack, OpenCV's `TrackerVit`: a convolutional stem and three transformer blocks.

Crops and decoding follow the author's training repository (lpylpy0514/VitTracker).
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers.base import SiameseTracker, compute_centered_iou
from updatenet.trackers.layers import (
    build_conv,
    build_hann_window,
    build_linear,
    compute_class_loss,
)
from updatenet.trackers.rewrites import (
    RationalGelu,
    merge_convs,
    pad_channels,
    remove_groups,
    slice_conv,
)
from updatenet.trackers.weights import Weights

WIDTH, MLP_WIDTH, TEMPLATE_SIDE, MAP_SIDE = 48, 192, 8, 16
STEM_WIDTHS, HEAD_WIDTHS = (3, 6, 12, 24, WIDTH), (WIDTH, 32, 16, 8, 4)
FIELD_SIDE = 2 * len(HEAD_WIDTHS) - 1  # of a head's receptive field, in cells
PIXEL_MEAN, PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # RGB
EXEMPLAR_FACTOR, SEARCH_FACTOR = 2, 4  # a crop's side over the square root of the box's area
MIN_SIZE, MIN_PROBABILITY = 10.0, 1e-4

# The ONNX exporter numbered the initializers that it folded. A convolution's bias has the number
# after its weight's, and the next convolution has the number 3 higher.
STEM_KEY = 621
HEAD_KEYS = {"ctr": 645, "size": 669, "offset": 657}
BLOCK_KEYS = ((680, 697, 698, 699), (700, 717, 718, 719), (720, 737, 738, 739))

# Of the loss: the Gaussian radius of the positive cells, in cells; the distance from which cells
# are negative, as a fraction of the box's size; and the weight of the classification term.
POSITIVE_RADIUS, NEGATIVE_DISTANCE, CLASS_WEIGHT = 0.5, 0.55, 0.3
SELECTION_SHARPNESS = 5.0  # the power of the windowed scores that weights the training loss's cells


def _read_convs(
    weights: Weights, first_key: int, widths: tuple[int, ...], stride: int
) -> list[nn.Conv2d]:
    layers = []
    for index, outputs in enumerate(widths[1:]):
        key = first_key + 3 * index
        weight = weights.read_tensor(str(key), outputs, widths[index], 3, 3)
        layers.append(build_conv(weight, weights.read_tensor(str(key + 1), outputs), stride, 1))
    return layers


def _normalize_tokens(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, (WIDTH,))


class Block(nn.Module):
    """A pre-norm transformer block with one attention head.

    With one head, the key matrix folds into the query's and the value matrix into the output
    projection, so the normalized tokens are the keys and the values. The key bias adds a constant
    to each row of logits, which softmax cancels. The norms' gains and biases are folded too.
    """

    def __init__(self, weights: Weights, index: int) -> None:
        super().__init__()
        name, keys = f"blocks.{index}", BLOCK_KEYS[index]
        # Nothing reads the template's tokens after the last block.
        self.first_query = TEMPLATE_SIDE**2 if index == len(BLOCK_KEYS) - 1 else 0

        def read_affine(
            key: int, layer: str, inputs: int, outputs: int, norm: str | None = None
        ) -> tuple[Tensor, Tensor]:
            matrix = weights.read_tensor(str(key), inputs, outputs)
            bias = weights.read_tensor(f"{name}.{layer}.bias", outputs)
            if norm is None:
                return matrix, bias
            gain = weights.read_tensor(f"{name}.{norm}.weight", inputs)
            shift = weights.read_tensor(f"{name}.{norm}.bias", inputs)
            return gain[:, None] * matrix, shift @ matrix + bias

        matrices, biases = read_affine(keys[0], "attn.qkv", WIDTH, 3 * WIDTH, "norm1")
        (query, key, value), (query_bias, _, value_bias) = matrices.chunk(3, 1), biases.chunk(3)
        output, output_bias = read_affine(keys[1], "attn.proj", WIDTH, WIDTH)
        key = key / WIDTH**0.5
        self.query = build_linear(query @ key.T, query_bias @ key.T)
        self.output = build_linear(value @ output, value_bias @ output + output_bias)
        self.mlp = nn.Sequential(
            build_linear(*read_affine(keys[2], "mlp.fc1", WIDTH, MLP_WIDTH, "norm2")),
            nn.GELU(),
            build_linear(*read_affine(keys[3], "mlp.fc2", MLP_WIDTH, WIDTH)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        keys = _normalize_tokens(tokens)
        # Sliced after the product: for a square layer on a sliced input, OpenVINO 2026.5 reuses
        # the forward pass's packed weights in the gradient, without transposing them.
        queries = self.query(keys)[:, self.first_query :]
        tokens = tokens[:, self.first_query :] + self.output(_compute_attention(queries, keys))
        return tokens + self.mlp(_normalize_tokens(tokens))


def _compute_attention(queries: Tensor, keys: Tensor) -> Tensor:
    """Return `softmax(queries @ keys.T) @ keys` for (B, tokens, WIDTH) arguments."""
    if queries.is_cuda and not queries.requires_grad:  # one kernel, and no logits in memory
        queries, keys = queries[:, None], keys[:, None]
        return functional.scaled_dot_product_attention(queries, keys, keys, scale=1.0)[:, 0]
    return (queries @ keys.mT).softmax(2) @ keys


def _read_heads(weights: Weights) -> nn.Sequential:
    """Return the three heads as one network whose 5 channels are the center, size and offset."""
    heads = [_read_convs(weights, key, HEAD_WIDTHS, 1) for key in HEAD_KEYS.values()]
    merged = nn.Sequential()
    for depth, layers in enumerate(zip(*heads, strict=True)):
        layer = merge_convs(layers, shares_input=depth == 0)
        # Groups of fewer than 8 channels have no vectorized kernel.
        merged.extend([layer if HEAD_WIDTHS[depth + 1] >= 8 else remove_groups(layer), nn.ReLU()])
    outputs = [
        weights.read_conv(f"box_head.conv5_{name}", inputs=HEAD_WIDTHS[-1], outputs=count)
        for name, count in zip(HEAD_KEYS, (1, 2, 2), strict=True)
    ]
    weight = torch.block_diag(*(layer.weight.flatten(1) for layer in outputs))
    bias = torch.cat([layer.get_parameter("bias") for layer in outputs])
    return merged.append(build_conv(weight[:, :, None, None], bias))


def _compute_probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid().clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


def _find_best_cell(response: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (B,) score and index of the cell that `decode` takes from a (B, 256) response."""
    score, index = (response * window).max(1)
    return score, index


def _compute_cell_iou(centers: Tensor, sizes: Tensor, center: Tensor, size: Tensor) -> Tensor:
    """Return the (B, 256) IoU of each cell's box with the true `center` and `size`."""
    return compute_centered_iou((centers - center).unbind(1), size.unbind(1), sizes.unbind(1))


class BestCellHeads(nn.Module):
    """The heads for `decode` alone, which reads the size and the offset of one cell.

    Those two heads run only on that cell's receptive field, and every cell gets their result.

    Args:
        heads: the result of `_read_heads`.
        window: (256,), the tracker's weights of the cells.
    """

    window: Tensor
    field_indices: Tensor
    field_masks: Tensor

    def __init__(self, heads: nn.Sequential, window: Tensor) -> None:
        super().__init__()
        self.center, self.box = nn.Sequential(), nn.ModuleList()
        layers = [layer for layer in heads if isinstance(layer, nn.Conv2d)]
        # The center head has the first channels of each layer. All heads share the first input.
        center_inputs = box_inputs = slice(None)
        for layer, width in zip(layers, (*HEAD_WIDTHS[1:], 1), strict=True):
            center_outputs, box_outputs = slice(width), slice(width, None)
            padding = int(layer.padding[0])
            self.center.extend(
                [slice_conv(layer, center_inputs, center_outputs, padding), nn.ReLU()]
            )
            self.box.append(slice_conv(layer, box_inputs, box_outputs, 0))
            center_inputs, box_inputs = center_outputs, box_outputs
        del self.center[-1]
        # A row per cell: the cells of its receptive field, and which of them are inside the map.
        numbers = torch.arange(1.0, MAP_SIDE**2 + 1).view(1, 1, MAP_SIDE, MAP_SIDE)
        fields = functional.unfold(numbers, FIELD_SIDE, padding=FIELD_SIDE // 2)[0].T.contiguous()
        self.register_buffer("window", window)
        self.register_buffer("field_indices", (fields - 1).clamp(min=0).long())
        self.register_buffer("field_masks", (fields > 0).float())

    def forward(self, features: Tensor) -> Tensor:
        logits = self.center(features)
        _, best = _find_best_cell(_compute_probabilities(logits.flatten(1)), self.window)
        indices = self.field_indices.index_select(0, best)
        indices = indices + MAP_SIDE**2 * torch.arange(len(features))[:, None]
        cells = features.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, indices.flatten())
        field = cells.view(-1, FIELD_SIDE, FIELD_SIDE, WIDTH).permute(0, 3, 1, 2)
        mask = self.field_masks.index_select(0, best).view(-1, 1, FIELD_SIDE, FIELD_SIDE)
        for layer in self.box[:-1]:  # the mask reproduces each layer's zero padding
            field, mask = layer(field * mask).relu(), mask[:, :, 1:-1, 1:-1]
        return torch.cat([logits, self.box[-1](field).expand(-1, -1, MAP_SIDE, MAP_SIDE)], 1)


class VitTrack(SiameseTracker):
    family = "vittrack"
    exportable = True
    exemplar_size = 128
    search_size = 256

    pixel_mean: Tensor
    positions: Tensor
    window: Tensor
    cells: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        first, *others = _read_convs(weights, STEM_KEY, STEM_WIDTHS, 2)
        # The division by the deviation and the swap to RGB fold into the first layer. The mean
        # does not, because the padding is zero after its subtraction.
        mean, std = (
            255 * torch.tensor(values)[:, None, None] for values in (PIXEL_MEAN, PIXEL_STD)
        )
        first.weight.data = (first.weight / std).flip(1)
        self.register_buffer("pixel_mean", mean.flip(0).flatten().repeat(self.search_size, 1))
        self.backbone = nn.Sequential(pad_channels(first, pads_inputs=False))
        for layer in others:
            self.backbone.extend([nn.Hardswish(), pad_channels(layer)])

        positions = [
            weights.read_tensor(f"pos_embed_{name}", 1, side**2, WIDTH)
            for name, side in (("z", TEMPLATE_SIDE), ("x", MAP_SIDE))
        ]
        self.register_buffer("positions", torch.cat(positions, 1).float())
        self.blocks = nn.Sequential(*(Block(weights, index) for index in range(len(BLOCK_KEYS))))
        self.norm = nn.LayerNorm(WIDTH)
        self.norm.load_state_dict(
            {key: weights.read_tensor(f"norm.{key}", WIDTH) for key in ("weight", "bias")}
        )
        self.heads: nn.Module = _read_heads(weights)

        self.register_buffer("window", build_hann_window(MAP_SIDE + 2)[1:-1, 1:-1].flatten())
        steps = torch.arange(MAP_SIDE) - MAP_SIDE / 2
        cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
        self.register_buffer("cells", cells.flatten(1))  # top left corners, from the crop's center

    def optimize_for_cpu(self) -> "VitTrack":
        """Return a copy whose maps give the same result in `decode`, but not in `loss`."""
        assert isinstance(self.heads, nn.Sequential)
        optimized = copy.deepcopy(self)
        optimized.heads = BestCellHeads(self.heads, self.window)
        for block in optimized.blocks:
            block.set_submodule("mlp.1", RationalGelu())
        return optimized

    def compute_fill(self, means: Tensor) -> Tensor:
        return torch.zeros_like(means)

    def compute_exemplar_side(self, target: Tensor) -> Tensor:
        return EXEMPLAR_FACTOR * (target[:, 2:3] * target[:, 3:]).sqrt()

    def round_window(self, center: Tensor, side: Tensor) -> Tensor:
        side = side.ceil().clamp(min=1)
        return torch.cat([(center - side / 2).round(), side], -1)

    def embed(self, crops: Tensor) -> Tensor:
        # On whole rows of channels-last pixels, the subtraction vectorizes and needs no reorder.
        pixels = crops.permute(0, 2, 3, 1) - self.pixel_mean[: crops.shape[3]]
        return self.backbone(pixels.permute(0, 3, 1, 2))

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        """Return one (B, 5, 16, 16) map: the center's logit, the size's two, and the offset."""
        tokens = torch.cat(
            [maps.permute(0, 2, 3, 1).flatten(1, 2) for maps in (kernels[0], search[:, 0])], 1
        )
        tokens = self.norm(self.blocks(tokens + self.positions))
        return (self.heads(tokens.unflatten(1, (MAP_SIDE, MAP_SIDE)).permute(0, 3, 1, 2)),)

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        response, centers, sizes = self._decode_cells(maps[0])
        score, best = _find_best_cell(response, self.window)
        box = torch.cat([centers, sizes], 1).gather(2, best[:, None, None].expand(-1, 4, 1))
        shift, size = (box[:, :, 0] * self._compute_search_side(target)).chunk(2, 1)
        corner = target[:, :2] + shift - size / 2
        top_left = corner.clamp(min=0).minimum(bounds - MIN_SIZE)
        size = ((corner + size).minimum(bounds) - top_left).clamp(min=MIN_SIZE)
        return torch.cat([top_left + size / 2, size], 1), score, response.view_as(maps[0][:, :1])

    def loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return 1 - IoU of the boxes near the true center, plus a classification loss."""
        center, size = self._locate_truth(target, truth)
        iou = _compute_cell_iou(*self._decode_cells(maps[0])[1:], center, size)
        offsets, logits = self.cells + 0.5 - center * MAP_SIDE, maps[0][:, 0].flatten(1)
        positives = (-(offsets / POSITIVE_RADIUS).square().sum(1)).softmax(1)
        distances = (offsets / (size * MAP_SIDE)).square().sum(1)
        class_loss = compute_class_loss(logits, positives, distances > NEGATIVE_DISTANCE**2)
        return 1 - (positives * iou).sum(1) + CLASS_WEIGHT * class_loss

    def compute_training_loss(self, target: Tensor, truth: Tensor, *maps: Tensor) -> Tensor:
        """Return 1 - the expected IoU of the cell that `decode` takes.

        A rule that minimizes `loss` lowers its classification term, and leaves the IoU as it was.
        """
        response, centers, sizes = self._decode_cells(maps[0])
        weights = (SELECTION_SHARPNESS * (response * self.window).log()).softmax(1)
        iou = _compute_cell_iou(centers, sizes, *self._locate_truth(target, truth))
        return 1 - (weights * iou).sum(1)

    def _locate_truth(self, target: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """Return the true box's (B, 2, 1) center and size, as fractions of the crop."""
        side = self._compute_search_side(target)
        return ((truth[:, :2] - target[:, :2]) / side)[..., None], (truth[:, 2:] / side)[..., None]

    def _compute_search_side(self, target: Tensor) -> Tensor:
        return (self.compute_exemplar_side(target) * (SEARCH_FACTOR / EXEMPLAR_FACTOR)).ceil()

    def _decode_cells(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B, 256) scores, and (B, 2, 256) centers and sizes as fractions of the crop."""
        logits, offsets = outputs.flatten(2).split([3, 2], 1)
        values = _compute_probabilities(logits)
        return values[:, 0], (self.cells + offsets) / MAP_SIDE, values[:, 1:]
