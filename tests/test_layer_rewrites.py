import pytest
import torch
from torch import nn
from torch.nn import functional

from updatenet.trackers.layers import correlate
from updatenet.trackers.rewrites import (
    RationalGelu,
    merge_convs,
    mix_outputs,
    pad_channels,
    remove_groups,
)
from updatenet.trackers.winograd import WinogradStem


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("kernel_size", [(4, 4), (1, 1), (2, 5), (7, 9)])
def test_correlate_equals_a_convolution_per_row(kernel_size):
    search, kernels = torch.randn(2, 3, 5, 7, 9), torch.randn(2, 4, 5, *kernel_size)
    expected = torch.stack([torch.conv2d(*row) for row in zip(search, kernels, strict=True)])
    torch.testing.assert_close(correlate(search, kernels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 127, 127), (3, 255, 255), (2, 33, 40), (2, 36, 21)])
def test_winograd_stem_equals_its_layers(shape):
    layer, crops = nn.Conv2d(3, 14, 11, 2), 255 * torch.rand(shape[0], 3, *shape[1:])
    expected = functional.max_pool2d(layer(crops).relu(), 3, 2)
    tolerance = 1e-4 * expected.max().item()
    torch.testing.assert_close(WinogradStem(layer)(crops), expected, atol=tolerance, rtol=0)


def test_merged_convolutions_give_the_concatenated_outputs():
    layers, inputs = [nn.Conv2d(3, 5, 3, 2, 1) for _ in range(2)], torch.randn(2, 1, 3, 8, 8)
    expected = torch.cat([layer(inputs[0]) for layer in layers], 1)
    torch.testing.assert_close(merge_convs(layers, shares_input=True)(inputs[0]), expected)

    expected = torch.cat([layer(x) for layer, x in zip(layers, inputs, strict=True)], 1)
    for merged in (merge_convs(layers), remove_groups(merge_convs(layers))):
        torch.testing.assert_close(merged(torch.cat(list(inputs), 1)), expected)


def test_padded_channels_are_ignored_and_zero():
    layer, inputs = nn.Conv2d(6, 12, 3), torch.randn(1, 8, 5, 5)
    expected = functional.pad(layer(inputs[:, :6]), (0, 0, 0, 0, 0, 4))
    torch.testing.assert_close(pad_channels(layer)(inputs), expected)


def test_mix_outputs_combines_blocks_of_channels():
    layer, inputs, matrix = nn.Conv2d(3, 6, 3), torch.randn(1, 3, 5, 5), torch.randn(4, 2)
    expected = torch.einsum("ij,njchw->nichw", matrix, layer(inputs).unflatten(1, (2, 3)))
    torch.testing.assert_close(mix_outputs(layer, matrix)(inputs), expected.flatten(1, 2))


def test_the_rational_gelu_matches_the_exact_one():
    inputs = torch.cat([torch.linspace(-10, 10, 2001), torch.tensor([-1e30, -1e4, 1e4, 1e30])])
    expected = torch.nn.functional.gelu(inputs.double()).float()
    torch.testing.assert_close(RationalGelu()(inputs), expected, atol=2e-6, rtol=1e-6)
