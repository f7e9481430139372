"""The GPU's crop: padding and bilinear resizing in one Triton kernel, in OpenCV's fixed point."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK_SIZE = 512


def launch_crop_kernel(frames: Tensor, windows: Tensor, fills: Tensor, output: Tensor) -> Tensor:
    """Fill the (B, S, size, size, 3) `output`. See `crop_frames` for the other arguments."""
    batch_size, scale_count, size = output.shape[:3]
    grid = batch_size * scale_count, triton.cdiv(size * size, _BLOCK_SIZE)
    inputs = (tensor.contiguous() for tensor in (frames, windows, fills))
    _crop[grid](*inputs, output, scale_count, size, _BLOCK_SIZE, enable_fp_fusion=False)
    return output


@triton.jit
def _compute_taps(index: tl.tensor, side: tl.tensor, size: tl.tensor) -> tuple:
    """Return the first of two source pixels, and the second's weight out of 2048."""
    position = (index.to(tl.float32) + 0.5) * (side / size) - 0.5
    position = tl.minimum(tl.maximum(position, 0.0), side - 1)
    first = tl.floor(position)
    return first.to(tl.int32), ((position - first) * 2048 + 0.5).to(tl.int32)


@triton.jit
def _interpolate_row(
    pixels: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    fill: tl.tensor,
) -> tl.tensor:
    is_row_inside = (y >= 0) & (y < height)
    pointers = pixels + (y * width + x) * 3
    first = tl.load(pointers, is_row_inside & (x >= 0) & (x < width), fill)
    second = tl.load(pointers + 3, is_row_inside & (x >= -1) & (x < width - 1), fill)
    return (first.to(tl.int32) * (2048 - weight) + second.to(tl.int32) * weight) >> 4


@triton.jit(do_not_specialize=["scale_count", "size"])
def _crop(
    frames: tl.tensor,
    windows: tl.tensor,
    fills: tl.tensor,
    output: tl.tensor,
    scale_count: tl.tensor,
    size: tl.tensor,
    block_size: tl.constexpr,
) -> None:
    window = tl.program_id(0)
    row = window // scale_count
    pixels = tl.load(frames + row * 3).to(tl.pointer_type(tl.uint8))
    width = tl.load(frames + row * 3 + 1).to(tl.int32)
    height = tl.load(frames + row * 3 + 2).to(tl.int32)
    side = tl.load(windows + window * 3 + 2)

    index = tl.program_id(1) * block_size + tl.arange(0, block_size)
    x, x_weight = _compute_taps(index % size, side, size)
    y, y_weight = _compute_taps(index // size, side, size)
    x += tl.load(windows + window * 3).to(tl.int32)
    y += tl.load(windows + window * 3 + 1).to(tl.int32)
    destination = output + (window.to(tl.int64) * size * size + index) * 3
    for channel in tl.static_range(3):
        fill = tl.load(fills + row * 3 + channel).to(tl.uint8)
        upper = _interpolate_row(pixels + channel, y, x, x_weight, width, height, fill)
        lower = _interpolate_row(pixels + channel, y + 1, x, x_weight, width, height, fill)
        value = (((upper * (2048 - y_weight)) >> 16) + ((lower * y_weight) >> 16) + 2) >> 2
        tl.store(destination + channel, value.to(tl.uint8), index < size * size)
