"""Rewrites of layers into forms that have faster kernels, exact up to rounding errors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.trackers.layers import build_conv, get_bias

VECTOR_WIDTH = 8  # float32 values in an AVX2 register; also the alignment that tensor cores need

# Abramowitz and Stegun, 7.1.28: erfc(x) = polynomial(x) ** -16 to within 3e-7, for x >= 0.
_ERFC_COEFFICIENTS = (
    1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638
)  # fmt: skip


class RationalGelu(nn.Module):
    """`nn.GELU` in float32 without an exponential, as `relu(x) - |x| * erfc(|x| / sqrt(2)) / 2`."""

    def forward(self, inputs: Tensor) -> Tensor:
        magnitude = inputs.abs()
        # The factors 1 / sqrt(2) and 1 / 2 are folded into the coefficients.
        *coefficients, highest = (
            value * 2 ** (1 / 16 - power / 2) for power, value in enumerate(_ERFC_COEFFICIENTS)
        )
        divisor = magnitude * highest + coefficients.pop()
        for coefficient in reversed(coefficients):
            divisor = divisor * magnitude + coefficient
        for _ in range(4):
            divisor = divisor * divisor
        return inputs.relu() - magnitude / divisor


def merge_convs(layers: Sequence[nn.Conv2d], *, shares_input: bool = False) -> nn.Conv2d:
    """Return one convolution that gives the concatenated outputs of parallel `layers`.

    Its input is their common input if `shares_input`, and otherwise their concatenated inputs.
    """
    first = layers[0]
    return build_conv(
        torch.cat([layer.weight for layer in layers]),
        torch.cat([get_bias(layer) for layer in layers]),
        first.stride[0],
        int(first.padding[0]),
        1 if shares_input else first.groups * len(layers),
    )


def remove_groups(layer: nn.Conv2d) -> nn.Conv2d:
    """Return a grouped convolution as a dense one with a block-diagonal weight."""
    blocks = [block.flatten(1) for block in layer.weight.chunk(layer.groups)]
    weight = torch.block_diag(*blocks).unflatten(1, (-1, *layer.kernel_size))
    return build_conv(weight, get_bias(layer), layer.stride[0], int(layer.padding[0]))


def slice_conv(layer: nn.Conv2d, inputs: slice, outputs: slice, padding: int) -> nn.Conv2d:
    """Return the part of `layer` from the channels `inputs` to the channels `outputs`.

    For a grouped `layer`, both slices must cover the same whole groups.
    """
    weight, bias = layer.weight[outputs], get_bias(layer)[outputs]
    if layer.groups == 1:
        return build_conv(weight[:, inputs], bias, layer.stride[0], padding)
    groups = layer.groups * len(weight) // layer.out_channels
    return build_conv(weight, bias, layer.stride[0], padding, groups)


def pad_channels(layer: nn.Conv2d, *, pads_inputs: bool = True) -> nn.Conv2d:
    """Append zero channels to a dense convolution, up to a multiple of `VECTOR_WIDTH`."""
    inputs = -layer.in_channels % VECTOR_WIDTH if pads_inputs else 0
    outputs = -layer.out_channels % VECTOR_WIDTH
    return build_conv(
        functional.pad(layer.weight, (0, 0, 0, 0, 0, inputs, 0, outputs)),
        functional.pad(get_bias(layer), (0, outputs)),
        layer.stride[0],
        int(layer.padding[0]),
    )


def mix_outputs(layer: nn.Conv2d, matrix: Tensor) -> nn.Conv2d:
    """Return a dense convolution whose output is `matrix @ layer(x)` in every cell.

    If `layer` has more channels than `matrix` has columns, `matrix` mixes equal blocks of them.
    """

    def mix(values: Tensor) -> Tensor:
        blocks = values.double().reshape(matrix.shape[1], -1)
        return (matrix.double() @ blocks).view(-1, *values.shape[1:])

    weight, bias = mix(layer.weight), mix(get_bias(layer))
    return build_conv(weight, bias, layer.stride[0], int(layer.padding[0]))
