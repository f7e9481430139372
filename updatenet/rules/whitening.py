"""Solving ridge regressions with matrix products only."""

import math

import torch
from torch import Tensor

MIN_RIDGE = 1e-4  # keeps the covariance invertible in float32


def whiten_channels(cells: Tensor, covariance: Tensor, ridge: Tensor) -> Tensor:
    """Solve `(covariance / mean variance + ridge * I) x = cells` for (B, C, N) `cells`."""
    channels = cells.shape[1]
    identity = torch.eye(channels, device=cells.device)
    variance = (covariance * identity).sum((1, 2), keepdim=True) / channels + 1e-6
    scale = channels + ridge  # bounds the eigenvalues
    matrix = (covariance / variance + ridge * identity) / scale
    inverse = _invert_iteratively(matrix.detach(), identity, MIN_RIDGE / channels)
    # One step of iterative refinement, which also carries the exact gradient.
    solution = inverse @ cells.detach()
    return (solution + inverse @ (cells - matrix @ solution)) / scale


def _invert_iteratively(matrix: Tensor, identity: Tensor, lower_bound: float) -> Tensor:
    """Invert symmetric matrices whose eigenvalues lie from `lower_bound` to 1.

    Newton-Schulz iterations with Chebyshev scaling are a fixed number of matrix products, so unlike
    an LU factorization they need no host synchronization, and can be exported.
    """
    inverse = identity.expand_as(matrix)
    while not math.isclose(lower_bound, 1, abs_tol=1e-3):
        # The margin keeps rounding from pushing the largest eigenvalue past the stable range.
        scale = 2 / (max(lower_bound, 0.05) + 1)
        inverse = scale * (2 * inverse - scale * inverse @ (matrix @ inverse))
        lower_bound = scale * lower_bound * (2 - scale * lower_bound)
    return inverse
