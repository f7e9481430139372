"""A stride-2 convolution, ReLU and max pooling, with Winograd's algorithm along the rows.

A narrow SiamFC spends most of its time in its 11x11 stem. On pairs of rows that kernel has 6 taps,
and F(6, 6) gives 6 output rows from 11 products instead of 36 (Lavin and Gray, 2016). The
transforms amplify rounding errors, so this is for float32 only.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers.layers import get_bias
from updatenet.trackers.rewrites import pad_channels

TILE_ROWS = TAP_COUNT = 6
POINTS = (0, 1, -1, 1 / 2, -1 / 2, 2, -2, 3 / 4, -3 / 4, 4 / 3)  # of interpolation, and infinity
POINT_COUNT = len(POINTS) + 1


def _build_vandermonde(column_count: int) -> Tensor:
    powers = torch.linalg.vander(torch.tensor(POINTS, dtype=torch.float64), N=column_count)
    return torch.cat([powers, torch.eye(column_count)[-1:]])


class WinogradStem(nn.Module):
    """Equals `max_pool2d(relu(layer(x)), 3, 2)` for an unpadded 11x11 `layer` of stride 2.

    Every reshape is a view of channels-last memory, so OpenVINO inserts no reorder.
    """

    filters: Tensor
    input_transform: Tensor
    output_transforms: Tensor
    bias: Tensor

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.channel_count, self.kernel_side = layer.out_channels, layer.kernel_size[0]
        layer = pad_channels(layer, pads_inputs=False)
        taps = functional.pad(layer.weight.double(), (0, 0, 0, 1)).unflatten(2, (TAP_COUNT, 2))
        filters = torch.einsum("pt,oithw->poihw", _build_vandermonde(TAP_COUNT), taps)
        # Each row of the output transform is a depthwise convolution over the points.
        outputs = _build_vandermonde(TILE_ROWS).T[:, None, None, :, None]
        for name, value in {
            "filters": filters,
            "input_transform": _build_vandermonde(POINT_COUNT).inverse().T,
            "output_transforms": outputs.repeat(1, layer.out_channels, 1, 1, 1),
            "bias": get_bias(layer),
        }.items():
            self.register_buffer(name, value.float().contiguous())

    def forward(self, crops: Tensor) -> Tensor:
        crop_count, channels, height, width = crops.shape
        row_count = (height - self.kernel_side) // 2 + 1
        tile_count = math.ceil(row_count / TILE_ROWS)
        points, crop_indices, tiles, phases = torch.meshgrid(
            *map(torch.arange, (POINT_COUNT, crop_count, tile_count, 2)), indexing="ij"
        )
        # Rows beyond the crop only affect outputs that are discarded.
        rows = (2 * (points + TILE_ROWS * tiles) + phases).clamp(max=height - 1)
        indices = (rows + height * crop_indices).flatten()
        pixels = crops.permute(0, 2, 3, 1).reshape(crop_count * height, -1).index_select(0, indices)
        planes = self.input_transform @ pixels.view(POINT_COUNT, -1)
        planes = planes.view(POINT_COUNT, -1, width, channels)

        # From here on the height axis runs over the tiles of all crops.
        pairs = zip(planes.split(1), self.filters, strict=True)
        products = torch.cat(
            [torch.conv2d(plane.permute(0, 3, 1, 2), weight, None, 2) for plane, weight in pairs], 2
        )
        dilation, groups = (crop_count * tile_count, 1), len(self.bias)
        tile_rows = [
            torch.conv2d(products, weight, self.bias, 1, 0, dilation, groups).relu()
            for weight in self.output_transforms
        ]
        # The last pooling window of a tile ends in the next tile.
        tile_rows.append(torch.cat([tile_rows[0][:, :, 1:], tile_rows[0][:, :, :1]], 2))
        pooled_rows = [
            functional.max_pool2d(first.maximum(second).maximum(third), (1, 3), (1, 2))
            for first, second, third in (tile_rows[i : i + 3] for i in range(0, TILE_ROWS, 2))
        ]
        pooled = torch.cat(pooled_rows, 3).permute(0, 2, 3, 1)
        pooled = pooled.reshape(crop_count, -1, pooled_rows[0].shape[3], groups)
        return pooled[:, : (row_count - 1) // 2, :, : self.channel_count].permute(0, 3, 1, 2)
