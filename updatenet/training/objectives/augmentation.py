"""Augmenting the refiner's pairs of patches: recoloring and transposition."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from updatenet.rules.refinement.matcher import PIXEL_MEAN, Match
from updatenet.training.dataset import Batch, Samples

INVERSION_PROBABILITY, COLOR_ROTATION_PROBABILITY = 0.15, 0.5


def draw_augmentation(is_on_policy: NDArray[np.bool_], rng: np.random.Generator) -> Samples:
    """Return each pair's random values. An on-policy query keeps its reference's lighting."""
    count, is_random = len(is_on_policy), ~is_on_policy[:, None]
    gains = np.exp(rng.normal(0, 0.2, (count, 1)) + rng.normal(0, 0.1, (count, 3)))
    gains *= np.where(rng.random((count, 1)) < INVERSION_PROBABILITY, -1, 1)
    permutations = np.eye(3)[rng.permuted(np.tile(np.arange(3), (count, 1)), axis=1)]
    rotations = np.linalg.qr(rng.normal(size=(count, 3, 3))).Q
    is_rotated = rng.random((count, 1, 1)) < COLOR_ROTATION_PROBABILITY
    return {
        "colors": np.where(is_rotated, rotations, permutations) * gains[:, None],
        "is_transposed": rng.random(count) < 0.5,
        "exposure": np.where(is_random, rng.lognormal(0, 0.15, (count, 1)), 1),
        "color_cast": is_random * rng.normal(0, 6, (count, 3)),
    }


def augment_pairs(query: Tensor, reference: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Change the lighting of `query`, and transpose some pairs of (B, 3, side, side) patches."""
    query = query * batch["exposure"][:, None, None] + batch["color_cast"][..., None, None]
    is_transposed = batch["is_transposed"][:, None, None, None] > 0
    return query.mT.where(is_transposed, query), reference.mT.where(is_transposed, reference)


def recolor_patches(patches: Tensor, batch: Batch) -> Tensor:
    """Apply each sample's color matrix to concatenated groups of B `patches`."""
    colors = batch["colors"].mT.repeat(len(patches) // len(batch["colors"]), 1, 1)
    return (colors @ (patches - PIXEL_MEAN).flatten(2)).view_as(patches) + PIXEL_MEAN


def undo_transposition(match: Match, batch: Batch) -> Match:
    """Swap x with y, and the width with the height, for the pairs that were transposed."""
    is_transposed = batch["is_transposed"][:, None] > 0
    offsets, log_errors = (
        values.unflatten(1, (2, 2)).flip(2).flatten(1).where(is_transposed, values)
        for values in (match.offsets, match.log_errors)
    )
    return Match(offsets, log_errors, match.logit)
