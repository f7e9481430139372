"""The batched crop, as a torch operator that reads each row's frame at its address.

Frames of any sizes, in any allocations, thus form one batch without being copied.
"""

import ctypes

import numpy as np
import torch
from torch import Tensor

from updatenet.runtime.crops import crop_windows

_NAME = "updatenet::crop_frames"
torch.library.define(_NAME, "(Tensor frames, Tensor windows, Tensor fills, int size) -> Tensor")


def crop_frames(frames: Tensor, windows: Tensor, fills: Tensor, size: int) -> Tensor:
    """Return (B, S, size, size, 3) uint8 crops.

    Args:
        frames: (B, 3) int64: the address, width and height of a contiguous BGR frame on the same
            device, which the caller keeps alive. An inactive row is all zeros.
        windows: (B, S, 3), each window's first column, first row and side.
        fills: (B, 3), the color outside the frame.
        size: the side that each window is resized to.
    """
    return torch.ops.updatenet.crop_frames(frames, windows, fills, size)


@torch.library.register_fake(_NAME)
def _allocate_crops(frames: Tensor, windows: Tensor, fills: Tensor, size: int) -> Tensor:
    return windows.new_empty((*windows.shape[:2], size, size, 3), dtype=torch.uint8)


@torch.library.impl(_NAME, "cuda")
def _crop_on_gpu(frames: Tensor, windows: Tensor, fills: Tensor, size: int) -> Tensor:
    from updatenet.engine.backends.crop_kernel import launch_crop_kernel

    return launch_crop_kernel(frames, windows, fills, _allocate_crops(frames, windows, fills, size))


@torch.library.impl(_NAME, "cpu")
def _crop_on_cpu(frames: Tensor, windows: Tensor, fills: Tensor, size: int) -> Tensor:
    crops = []
    for row, (address, width, height) in enumerate(frames.tolist()):
        buffer = (ctypes.c_uint8 * (height * width * 3)).from_address(address)
        frame = np.ctypeslib.as_array(buffer).reshape(height, width, 3)
        crops.append(
            crop_windows(frame, windows[row, None].numpy(), fills[row, None].numpy(), size)
        )
    return torch.from_numpy(np.concatenate(crops))
