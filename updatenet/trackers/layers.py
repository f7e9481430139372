"""Layers and tensor operations that several tracker families use."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def build_conv(
    weight: Tensor, bias: Tensor, stride: int = 1, padding: int = 0, groups: int = 1
) -> nn.Conv2d:
    """Return a frozen float32 convolution with an (outputs, inputs / groups, k, k) `weight`."""
    outputs, inputs, side, _ = weight.shape
    layer = nn.Conv2d(inputs * groups, outputs, side, stride, padding, groups=groups, device="meta")
    layer.weight, layer.bias = _freeze_tensor(weight), _freeze_tensor(bias)
    return layer


def build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a frozen float32 layer that computes `x @ weight + bias`."""
    layer = nn.Linear(weight.shape[0], weight.shape[1], device="meta")
    layer.weight, layer.bias = _freeze_tensor(weight.T), _freeze_tensor(bias)
    return layer


def _freeze_tensor(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().float().contiguous(), requires_grad=False)


def get_bias(layer: nn.Conv2d) -> Tensor:
    assert layer.bias is not None
    return layer.bias


def correlate(search: Tensor, kernels: Tensor) -> Tensor:
    """Cross-correlate each batch row's search features with that row's kernels.

    Args:
        search: (B, S, C, H, W).
        kernels: (B, K, C, h, w).

    Returns:
        (B, S, K, H - h + 1, W - w + 1).
    """
    height, width = search.shape[3:]
    kernel_count, _, kernel_height, kernel_width = kernels.shape[1:]
    # Every kernel cell times every search cell, then the sum of the aligned products. Unlike a
    # convolution with a kernel per batch row, this is one matrix product.
    products = kernels.flatten(3).transpose(2, 3).flatten(1, 2)[:, None] @ search.flatten(3)
    products = products.unflatten(2, (kernel_count, -1)).flatten(3)
    # The product of kernel cell (i, j) must shift by i rows and j columns. Reading the products
    # with strides longer by one row and by one cell does that, with no table of indices.
    cell_count = height * width
    rows = functional.pad(products, (0, kernel_height * width)).unflatten(3, (kernel_height, -1))
    cells = rows[..., : kernel_width * (cell_count + 1)].unflatten(4, (kernel_width, -1))
    maps = cells[..., :cell_count].unflatten(5, (height, width))
    return maps[..., : height - kernel_height + 1, : width - kernel_width + 1].sum((3, 4))


def build_hann_window(side: int) -> Tensor:
    """Return the (side, side) outer product of `np.hanning(side)`."""
    window = torch.hann_window(side, periodic=False, dtype=torch.float64)
    return torch.outer(window, window).float()


def compute_class_loss(logits: Tensor, positives: Tensor, is_negative: Tensor) -> Tensor:
    """Return the (B,) logistic loss of the positive cells and of the hardest negative ones.

    Args:
        logits: (B, N).
        positives: (B, N) weights that sum to 1.
        is_negative: (B, N) mask.
    """
    negative_logit = logits.masked_fill(~is_negative, -1e4).logsumexp(1)
    positive_loss = (positives * functional.softplus(-logits)).sum(1)
    return positive_loss + functional.softplus(negative_logit) / 2
