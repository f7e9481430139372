"""The network that compares the patch at a predicted box with the patch at the start box.

It is trained on few objects, so it sees mostly similarities, which carry over to any object.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.rules.initialization import zero_parameters
from updatenet.rules.refinement.packing import Shapes
from updatenet.rules.refinement.patches import NETWORK_PATCH
from updatenet.rules.whitening import whiten_channels

FINE_CHANNELS, COARSE_CHANNELS, APPEARANCE_CHANNELS, HEAD_CHANNELS = 16, 24, 8, 32
FINE_SIDE, COARSE_SIDE = NETWORK_PATCH.side // 2, NETWORK_PATCH.side // 4
MAX_DISPLACEMENT = 2  # in coarse cells
PIXEL_MEAN, PIXEL_SCALE = 110.0, 64.0
OFFSET_SCALE, TYPICAL_LOG_ERROR = 0.2, -2.2


class PatchFeatures(NamedTuple):
    fine: Tensor  # (B, FINE_CHANNELS, FINE_SIDE, FINE_SIDE)
    coarse: Tensor  # (B, COARSE_CHANNELS, COARSE_SIDE, COARSE_SIDE)


class Reference(NamedTuple):
    """What is kept of the patch at the start box."""

    classifier: Tensor  # weights that tell the box from its surroundings
    bias: Tensor
    mean: Tensor
    cells: Tensor  # centered and normalized


REFERENCE_SHAPES: Shapes = {
    "classifier": (FINE_CHANNELS, 1),
    "bias": (1, 1),
    "mean": (1, COARSE_CHANNELS),
    "cells": (COARSE_SIDE**2, COARSE_CHANNELS),
}


class Match(NamedTuple):
    offsets: Tensor  # (B, 4), from the predicted box to the true one
    log_errors: Tensor  # (B, 4), the log of each offset's expected absolute error
    logit: Tensor  # (B,), that the box overlaps the target


def _build_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _build_box_mask(side: int) -> Tensor:
    """Return the (side ** 2,) fraction of each cell that lies in the patch's box."""
    distances = (torch.arange(side) + 0.5 - side / 2).abs()
    inside = (side / NETWORK_PATCH.context / 2 + 0.5 - distances).clamp(0, 1)
    return (inside[:, None] * inside).flatten()


def _build_neighbor_indices() -> Tensor:
    """Return, for each coarse cell, the flat indices of its similarities with the nearby cells."""
    cells = torch.cartesian_prod(*[torch.arange(COARSE_SIDE)] * 2)
    steps = torch.cartesian_prod(*[torch.arange(-MAX_DISPLACEMENT, MAX_DISPLACEMENT + 1)] * 2)
    rows, columns = (cells[:, None] + steps).clamp(0, COARSE_SIDE - 1).unbind(2)
    return rows * COARSE_SIDE + columns + len(cells) * torch.arange(len(cells))[:, None]


def _list_cells(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _normalize_cells(cells: Tensor) -> Tensor:
    return cells * (cells.square().sum(2, keepdim=True) + 1e-6).rsqrt()


class Matcher(nn.Module):
    labels: Tensor
    box_mask: Tensor
    neighbors: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Even kernels keep the cells centered on the box.
        self.fine = _build_block(3, FINE_CHANNELS, 4, 2)
        self.coarse = nn.Sequential(
            *_build_block(FINE_CHANNELS, COARSE_CHANNELS, 4, 2),
            *_build_block(COARSE_CHANNELS, COARSE_CHANNELS, 3)[:2],
        )
        self.appearance = nn.Linear(COARSE_CHANNELS, APPEARANCE_CHANNELS)
        self.log_ridge = nn.Parameter(torch.tensor(-2.0))
        fine_mask, neighbors = _build_box_mask(FINE_SIDE), _build_neighbor_indices()
        self.register_buffer("labels", fine_mask - fine_mask.mean(), persistent=False)
        self.register_buffer("box_mask", _build_box_mask(COARSE_SIDE)[:, None], persistent=False)
        self.register_buffer("neighbors", neighbors, persistent=False)

        inputs, wide = 1 + APPEARANCE_CHANNELS + neighbors.shape[1] + 4, HEAD_CHANNELS * 3 // 2
        self.head = nn.Sequential(
            nn.BatchNorm2d(inputs),
            *_build_block(inputs, HEAD_CHANNELS, 1),
            *_build_block(HEAD_CHANNELS, HEAD_CHANNELS, 3),
            *_build_block(HEAD_CHANNELS, wide, 3, 2),
            *_build_block(wide, wide, 3, 2),
            nn.Flatten(),
            nn.Linear(wide * (COARSE_SIDE // 4) ** 2, 2 * wide),
            nn.ReLU(),
        )
        self.output = nn.Linear(2 * wide, 4 + 4 + 1)
        zero_parameters(self.output)

    def encode(self, patches: Tensor) -> PatchFeatures:
        """Map (B, 3, side, side) patches, from 0 to 255, to their features."""
        pixels = (patches - PIXEL_MEAN) / PIXEL_SCALE
        fine = self.fine(pixels.contiguous(memory_format=torch.channels_last))
        return PatchFeatures(fine, self.coarse(fine))

    def fit_reference(self, features: PatchFeatures) -> Reference:
        """Fit a ridge regression from the fine cells to the box's mask."""
        fine, coarse = map(_list_cells, features)
        fine_mean, coarse_mean = fine.mean(1, keepdim=True), coarse.mean(1, keepdim=True)
        centered = fine - fine_mean
        covariance = centered.mT @ centered / FINE_SIDE**2
        variance = centered.square().mean((1, 2), keepdim=True) + 1e-4
        products = centered.mT @ self.labels[:, None] / (FINE_SIDE**2 * variance)
        classifier = whiten_channels(products, covariance, self.log_ridge.exp() + 1e-3)
        cells = _normalize_cells(coarse - coarse_mean)
        return Reference(classifier, -fine_mean @ classifier, coarse_mean, cells)

    def forward(self, features: PatchFeatures, reference: Reference) -> Match:
        fine, coarse = map(_list_cells, features)
        batch_size = len(coarse)
        similarities = _normalize_cells(coarse - reference.mean) @ reference.cells.mT
        nearby = similarities.flatten(1).index_select(1, self.neighbors.flatten())
        foreground = fine @ reference.classifier + reference.bias
        foreground = functional.pixel_unshuffle(foreground.view(-1, 1, FINE_SIDE, FINE_SIDE), 2)
        inputs = [
            self.box_mask.expand(batch_size, -1, -1),
            self.appearance(coarse),
            nearby.unflatten(1, self.neighbors.shape),
            _list_cells(foreground),
        ]
        maps = torch.cat(inputs, 2).unflatten(1, (COARSE_SIDE, COARSE_SIDE)).permute(0, 3, 1, 2)
        offsets, log_errors, logit = self.output(self.head(maps)).split([4, 4, 1], 1)
        return Match(offsets * OFFSET_SCALE, log_errors + TYPICAL_LOG_ERROR, logit[:, 0])
