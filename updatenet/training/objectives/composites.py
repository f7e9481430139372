"""Composite pairs: a random shape, textured with one stored patch and pasted over others.

The shape is deformed between the reference and the query. Both boxes are exact, and every pair
shows a new object, so the matcher cannot memorize the training set's few.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from updatenet.data.boxes import Floats
from updatenet.rules.refinement.patches import (
    NETWORK_PATCH,
    STORED_PATCH,
    apply_offsets,
    compute_offsets,
    sample_patches,
)
from updatenet.training.dataset import Batch, Samples

# Deviations of a random query box's offsets, and of a scale that its width and height share.
BOX_DEVIATIONS, SCALE_DEVIATION = (0.08, 0.08, 0.11, 0.11), 0.12
# Lengths from here on are in `grid_sample`'s coordinates, in which a patch spans -1 to 1.
# A shape is the union of these many ellipses or rectangles. The first is larger, and central.
PART_COUNT, MAX_PART_SHIFT, PART_RADII = 4, 0.36, (0.1, 0.3)
EDGE_SHARPNESS = 8.0
ROTATION_DEVIATION, MAX_WARP_DEVIATION, WARP_SIDE = 0.2, 0.16, 4
# The probabilities that the texture is the sample's target, that the two backgrounds are from one
# run, and that the query shows the shape.
TARGET_PROBABILITY, SAME_SCENE_PROBABILITY, PRESENT_PROBABILITY = 0.5, 0.5, 0.88
OPAQUE_ALPHA = 0.5  # a box bounds the pixels above this


class Composites(NamedTuple):
    reference: Tensor  # (B, 3, side, side), at the shape's box
    query: Tensor
    offsets: Tensor  # (B, 4), from the query's box to the shape's
    is_present: Tensor  # (B,): 0 where the query shows another shape, or none


def draw_box_errors(count: int, rng: np.random.Generator) -> Floats:
    """Return (count, 4) offsets from a true box to one that a tracker might predict."""
    errors = rng.normal(0, BOX_DEVIATIONS, (count, 4))
    errors[:, 2:] += rng.normal(0, SCALE_DEVIATION, (count, 1))
    return errors * rng.lognormal(0, 0.35, (count, 1))


def draw_composites(count: int, rng: np.random.Generator) -> Samples:
    """Return the random values that `render_composites` reads."""
    centers = rng.uniform(-MAX_PART_SHIFT, MAX_PART_SHIFT, (count, PART_COUNT, 2))
    radii = rng.uniform(*PART_RADII, (count, PART_COUNT, 2))
    centers[:, 0] *= 0.2
    radii[:, 0] *= 1.9
    warp_deviations = rng.uniform(0, MAX_WARP_DEVIATION, (count, 1, 1, 1))
    # Of the texture and of the two backgrounds, in their stored patches.
    cuts = np.dstack([rng.uniform(-0.6, 0.6, (count, 3, 2)), rng.normal(-0.2, 0.2, (count, 3, 2))])
    is_present = rng.random(count) < PRESENT_PROBABILITY
    return {
        "part_centers": centers,
        "part_radii": radii,
        "squareness": rng.random(count) ** 2,
        "rotation": rng.normal(0, ROTATION_DEVIATION, count),
        "warp": rng.normal(0, warp_deviations, (count, 2, WARP_SIDE, WARP_SIDE)),
        "cuts": cuts,
        "shape_errors": draw_box_errors(count, rng),
        "shape_exposure": rng.lognormal(0, 0.1, count),
        "uses_target": rng.random(count) < TARGET_PROBABILITY,
        "is_same_scene": rng.random(count) < SAME_SCENE_PROBABILITY,
        "has_shape": is_present,
        "opacity": is_present | (rng.random(count) < 0.5),
    }


def render_composites(batch: Batch, targets: Tensor) -> Composites:
    """Return a pair for each sample, whose backgrounds are other samples' patches.

    Args:
        batch: the values of `draw_composites`, and the stored patches "query" and "reference".
        targets: (B, 3, side, side), the patches at the samples' true boxes.
    """

    def get_factor(key: str) -> Tensor:
        return batch[key][:, None, None, None]

    def cut_patches(key: str, index: int) -> Tensor:
        boxes = STORED_PATCH.locate_boxes(batch["cuts"][:, index])
        return sample_patches(batch[key], boxes, NETWORK_PATCH)

    side = NETWORK_PATCH.side
    steps = (2 * torch.arange(side, device=targets.device) + 1) / side - 1
    texture = cut_patches("query", 0).lerp(targets, get_factor("uses_target"))
    shape = torch.cat([texture, _render_alpha(batch, steps)], 1)
    deformed = _deform_shapes(shape, batch, steps)
    true_boxes = _find_boxes(deformed, steps)
    query_boxes = apply_offsets(true_boxes, batch["shape_errors"])
    first = _cut_shapes(shape, _find_boxes(shape, steps), steps)
    second = _cut_shapes(deformed, query_boxes, steps)
    second = second.roll(3, 0).lerp(second, get_factor("has_shape"))

    first_scene, second_scene = cut_patches("reference", 1), cut_patches("query", 2)
    second_scene = second_scene.roll(1, 0).lerp(second_scene, get_factor("is_same_scene"))
    return Composites(
        first_scene.roll(1, 0).lerp(first[:, :3], first[:, 3:]),
        second_scene.roll(1, 0).lerp(
            second[:, :3] * get_factor("shape_exposure"), second[:, 3:] * get_factor("opacity")
        ),
        compute_offsets(query_boxes, true_boxes),
        batch["has_shape"],
    )


def _render_alpha(batch: Batch, steps: Tensor) -> Tensor:
    distances = (steps - batch["part_centers"][..., None]).abs() / batch["part_radii"][..., None]
    columns, rows = distances[:, :, 0, None], distances[:, :, 1, :, None]
    norms = (columns.square() + rows.square()).sqrt()
    norms = norms.lerp(columns.maximum(rows), batch["squareness"][:, None, None, None])
    return ((1 - norms.amin(1, keepdim=True)) * EDGE_SHARPNESS + OPAQUE_ALPHA).clamp(0, 1)


def _deform_shapes(shapes: Tensor, batch: Batch, steps: Tensor) -> Tensor:
    angles, columns, rows = batch["rotation"][:, None, None], steps, steps[:, None]
    cosines, sines = angles.cos(), angles.sin()
    grid = torch.stack([cosines * columns - sines * rows, sines * columns + cosines * rows], 1)
    grid = grid + functional.interpolate(batch["warp"], len(steps), mode="bilinear")
    return functional.grid_sample(shapes, grid.movedim(1, 3), align_corners=False)


def _find_boxes(shapes: Tensor, steps: Tensor) -> Tensor:
    """Return the (B, 4) centers and sizes of the opaque pixels."""
    is_opaque = torch.stack([shapes[:, 3].amax(1), shapes[:, 3].amax(2)], 1) > OPAQUE_ALPHA
    lowest, highest = steps.where(is_opaque, 1).amin(2), steps.where(is_opaque, -1).amax(2)
    return torch.cat([(lowest + highest) / 2, (highest - lowest).abs() + 2 / len(steps)], 1)


def _cut_shapes(shapes: Tensor, boxes: Tensor, steps: Tensor) -> Tensor:
    positions = boxes[:, :2, None] + boxes[:, 2:, None] * (steps * NETWORK_PATCH.context / 2)
    grid = torch.stack(torch.broadcast_tensors(positions[:, :1], positions[:, 1:].mT), 3)
    return functional.grid_sample(shapes, grid, align_corners=False)
