"""Composite pairs have exact boxes."""

import numpy as np
import pytest
import torch

from updatenet.rules.refinement.patches import NETWORK_PATCH, STORED_PATCH
from updatenet.training.objectives.composites import draw_composites, render_composites

COUNT = 200


@pytest.fixture(scope="module")
def rendered():
    """White shapes on black backgrounds."""
    values = draw_composites(COUNT, np.random.default_rng(0))
    batch = {key: torch.tensor(value, dtype=torch.float32) for key, value in values.items()}
    black = torch.zeros(COUNT, STORED_PATCH.side, STORED_PATCH.side, 3, dtype=torch.uint8)
    batch |= dict.fromkeys(("query", "reference"), black)
    batch |= dict.fromkeys(("uses_target", "shape_exposure"), torch.ones(COUNT))
    white = torch.ones(COUNT, 3, NETWORK_PATCH.side, NETWORK_PATCH.side)
    return batch, render_composites(batch, white)


def measure_edge_errors(patches, offsets):
    """Return the (N, 4) distances in pixels from each white shape's edges to its box's."""
    centers, sizes = NETWORK_PATCH.locate_boxes(offsets).chunk(2, 1)
    expected = torch.cat([centers - sizes / 2, centers + sizes / 2], 1).clamp(0, NETWORK_PATCH.side)
    pixels = [(patch[0].T > 0.5).nonzero() for patch in patches]
    actual = torch.stack([torch.cat([item.amin(0), item.amax(0) + 1]) for item in pixels])
    return (actual - expected).abs()


def test_the_reference_fills_its_box_and_the_offsets_bound_the_query(rendered):
    _, composites = rendered
    is_present = composites.is_present > 0
    query, offsets = composites.query[is_present], composites.offsets[is_present]
    assert measure_edge_errors(composites.reference, torch.zeros(COUNT, 4)).mean() < 0.5
    assert measure_edge_errors(query, offsets).mean() < 0.6
    assert measure_edge_errors(query, 0 * offsets).mean() > 2


def test_an_absent_shape_is_replaced_by_another_or_by_none(rendered):
    batch, composites = rendered
    is_absent, is_empty = composites.is_present == 0, composites.query.amax((1, 2, 3)) == 0
    assert torch.equal(is_empty, batch["opacity"] == 0) and not (is_empty & ~is_absent).any()
    is_replaced = is_absent & ~is_empty
    assert is_empty.any() and is_replaced.any()
    errors = measure_edge_errors(composites.query[is_replaced], composites.offsets[is_replaced])
    assert errors.mean() > 2
