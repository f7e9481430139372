"""The refiner's losses: the box's offsets, their expected errors, and the presence.

A sample pairs two stored patches of one run: a reference, cut at its true box, and a query. Some
queries are cut at the tracker's own box, and train every output. The others are cut at a
random box near the true one, and multiply the examples that the matcher sees. Each sample also has
a composite pair, which trains only the matcher.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from updatenet.data.boxes import ON_TARGET_IOU, compute_iou
from updatenet.rules.refinement import Refiner
from updatenet.rules.refinement.matcher import Match, PatchFeatures
from updatenet.rules.refinement.patches import (
    NETWORK_PATCH,
    STORED_PATCH,
    apply_offsets,
    compute_offsets,
    sample_patches,
)
from updatenet.runtime.program import center_boxes
from updatenet.support.errors import UpdateNetError
from updatenet.training.dataset import Batch, Indices, Rows, Samples, StoreDataset
from updatenet.training.objectives.augmentation import (
    augment_pairs,
    draw_augmentation,
    recolor_patches,
    undo_transposition,
)
from updatenet.training.objectives.composites import (
    draw_box_errors,
    draw_composites,
    render_composites,
)

REFINABLE_IOU, REFERENCE_IOU = 0.25, 0.45
ON_POLICY_PROBABILITY = 0.33  # these pairs repeat in every epoch, so the matcher memorizes them
# The matcher is far more certain on its training clips than on others. So the presence heads see
# its log errors and its logit with noise of these deviations, and learn not to rely on them.
MATCH_NOISE = (1.5, 1.5, 1.5, 1.5, 6.0)
CORRECTION_WEIGHT, MATCH_WEIGHT = 10.0, 0.3


def select_patch_pairs(dataset: StoreDataset, count: int, rng: np.random.Generator) -> Samples:
    """Return `count` random samples, in the order of their rows."""
    rows = np.flatnonzero(dataset.get_mask("patch"))
    proposals, truths = dataset.arrays["proposal"][:], dataset.columns["truth_box"][rows]
    overlaps = np.nan_to_num(compute_iou(proposals, truths))
    # From each patch's own box to the true box; zero where the target is absent.
    offsets = compute_offsets(*(torch.from_numpy(center_boxes(x)) for x in (proposals, truths)))
    is_visible = offsets.isfinite().all(1)
    offsets = offsets.where(is_visible[:, None], 0)

    is_reference = (overlaps > REFERENCE_IOU) & dataset.included[rows]
    references, runs = np.flatnonzero(is_reference), dataset.run_starts[rows]
    lowest, highest = (np.searchsorted(runs[references], runs, side) for side in ("left", "right"))
    candidates = np.flatnonzero(highest > lowest)
    if len(candidates) == 0:
        raise UpdateNetError(
            "the tracker is never on the target in a labeled frame of the training set; "
            "check the annotations with `updatenet check`"
        )
    queries = np.sort(rng.choice(candidates, count))
    is_on_policy = rng.random(count) < ON_POLICY_PROBABILITY
    is_on_policy |= overlaps[queries] <= REFINABLE_IOU
    # Every lost query is on policy, so each counts less: the presence stays calibrated.
    weights = is_on_policy * np.where(overlaps[queries] > REFINABLE_IOU, 1, ON_POLICY_PROBABILITY)
    lowest, highest = lowest[queries], highest[queries]
    choices = rng.integers(lowest, highest)
    paired = references[np.where(is_on_policy, lowest, choices)]  # the first, as when tracking

    return {
        "query": Rows("patch", queries),
        "reference": Rows("patch", paired),
        "cues": Rows("cues", queries),
        "policy_weight": weights,
        "noise": rng.normal(0, MATCH_NOISE, (count, len(MATCH_NOISE))),
        "is_present": overlaps[queries] > ON_TARGET_IOU,
        "is_refinable": overlaps[queries] > REFINABLE_IOU,
        "is_visible": is_visible.numpy()[queries],
        **_draw_boxes(offsets, queries, paired, is_on_policy, rng),
        **draw_augmentation(is_on_policy, rng),
        **draw_composites(count, rng),
    }


def _draw_boxes(
    offsets: Tensor,
    queries: Indices,
    references: Indices,
    is_on_policy: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Samples:
    """Return where each pair is cut and how it is mirrored, and the offsets to predict."""
    count, is_random = len(queries), ~is_on_policy[:, None]
    true_boxes, reference_boxes = (
        STORED_PATCH.locate_boxes(offsets[indices]) for indices in (queries, references)
    )
    query_boxes = apply_offsets(true_boxes, torch.from_numpy(draw_box_errors(count, rng))).where(
        torch.from_numpy(is_random), STORED_PATCH.locate_boxes(torch.zeros(count, 4))
    )
    signs = rng.choice([-1.0, 1.0], (count, 2))  # a negative size mirrors the patch
    mirror = np.hstack([np.ones_like(signs), signs])
    return {
        "query_box": query_boxes.numpy() * mirror,
        "reference_box": reference_boxes.numpy() * mirror,
        "offsets": compute_offsets(query_boxes, true_boxes).numpy() * np.roll(mirror, 2, axis=1),
    }


def compute_refinement_loss(refiner: Refiner, batch: Batch) -> Tensor:
    """Return the (B,) loss of a batch from `select_patch_pairs`."""
    query, reference = (
        sample_patches(batch[key], batch[f"{key}_box"], NETWORK_PATCH)
        for key in ("query", "reference")
    )
    composites = render_composites(batch, reference)
    query, reference = augment_pairs(query, reference, batch)
    patches = torch.cat([query, composites.query, reference, composites.reference])
    fine, coarse = refiner.matcher.encode(recolor_patches(patches, batch))
    query_features, reference_features = map(PatchFeatures, fine.chunk(2), coarse.chunk(2))
    matches = refiner.matcher(query_features, refiner.matcher.fit_reference(reference_features))
    match, composite_match = map(Match, *(value.chunk(2) for value in matches))
    match = undo_transposition(match, batch)
    is_pasted = composites.is_present
    return (
        _compute_match_loss(match, batch["offsets"], batch["is_refinable"], batch["is_present"])
        + _compute_match_loss(composite_match, composites.offsets, is_pasted, is_pasted)
        + batch["policy_weight"] * _compute_head_loss(refiner, match, batch)
    )


def _compute_match_loss(
    match: Match, offsets: Tensor, is_refinable: Tensor, is_present: Tensor
) -> Tensor:
    """Return the negative log likelihood of the presence, and of Laplace-distributed `offsets`."""
    errors = (match.offsets - offsets).abs() * (-match.log_errors).exp() + match.log_errors
    return errors.mean(1) * is_refinable + MATCH_WEIGHT * _compute_cross_entropy(
        match.logit, is_present
    )


def _compute_head_loss(refiner: Refiner, match: Match, batch: Batch) -> Tensor:
    """Return the loss of the heads that read the matcher's outputs, which it does not train."""
    fixed, cues = Match(*(value.detach() for value in match)), batch["cues"]
    matched, smoothing, to_recent_size = refiner.weigh_corrections(fixed, cues)
    errors = (matched + smoothing * to_recent_size - batch["offsets"]).abs()
    # A box that has left the target should still keep the target's size.
    loss = errors[:, :2].mean(1) * batch["is_refinable"]
    loss = CORRECTION_WEIGHT * (loss + errors[:, 2:].mean(1) * batch["is_visible"]) / 2
    noisy = fixed._replace(
        log_errors=fixed.log_errors + batch["noise"][:, :4],
        logit=fixed.logit + batch["noise"][:, 4],
    )
    for head in refiner.presence_head, refiner.probe_head:
        loss = loss + _compute_cross_entropy(head(noisy, cues)[:, 0], batch["is_present"])
    return loss


def _compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
