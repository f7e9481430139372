"""The tensor functions of a `Program` whose rule has a refiner."""

import torch
from torch import Tensor

from updatenet.engine.functions import Inputs, Outputs, select_prefixed
from updatenet.engine.network import Network
from updatenet.rules.base import Rule
from updatenet.rules.refinement import Observation
from updatenet.rules.refinement.patches import (
    NETWORK_PATCH,
    STORED_PATCH,
    PatchFormat,
    sample_patches,
)
from updatenet.runtime.program import LOST_THRESHOLD, REFINER_PREFIX


def sample_reference(network: Network, state: Inputs) -> Outputs:
    patches = _sample_search_crop(network, state, state["target"], state["truth"], NETWORK_PATCH)
    return {"reference": patches}


def start_refiner(_network: Network, rule: Rule, state: Inputs) -> Outputs:
    refiner = rule.get_refiner()
    assert refiner is not None
    memory = refiner.start(state["reference"], state["target"])
    return {REFINER_PREFIX + key: value for key, value in memory.items()}


def refine_prediction(network: Network, rule: Rule, search_size: int, state: Inputs) -> Outputs:
    """Replace the results of `decode_prediction` with the refined ones."""
    tracker, refiner = network.tracker, rule.get_refiner()
    assert refiner is not None
    previous, proposal, scores = state["previous"], state["target"], state["result"][:, 4:6]
    patches = _sample_search_crop(network, state, previous, proposal, NETWORK_PATCH)
    observation = Observation(patches, previous, proposal, scores[:, 1], state["bounds"])
    memory, refined = refiner(select_prefixed(REFINER_PREFIX, state), observation)
    boxes, presence = tracker.to_boxes(refined.reported), refined.presence
    outputs = {
        **{REFINER_PREFIX + key: value for key, value in memory.items()},
        "proposed": proposal.clone(),
        "cues": refined.cues,
        "target": refined.tracked,
        "result": torch.cat([boxes, scores, presence[:, None]], 1),
        "windows": tracker.compute_search_windows(refined.tracked, search_size),
        "exemplar_window": tracker.compute_current_window(previous, refined.exemplar)[:, None],
    }
    if refiner.config.recovery:
        outputs["due"] = state["due"] & (presence >= LOST_THRESHOLD)
    return outputs


def record_training_sample(network: Network, state: Inputs) -> Outputs:
    previous, proposal = state["previous"], state["proposed"]
    patches = _sample_search_crop(network, state, previous, proposal, STORED_PATCH)
    return {
        "patch": (patches + 0.5).to(torch.uint8).permute(0, 2, 3, 1),
        "proposal": network.tracker.to_boxes(proposal),
        "searched_box": network.tracker.to_boxes(previous),
    }


def _sample_search_crop(
    network: Network, state: Inputs, searched: Tensor, target: Tensor, patch_format: PatchFormat
) -> Tensor:
    """Return the patches around `target`, from the search crops around the target `searched`."""
    tracker, crops = network.tracker, state["crops"]
    scale_index, size = crops.shape[1] // 2, crops.shape[2]
    corner, side = tracker.compute_search_windows(searched, size)[:, scale_index].split([2, 1], 1)
    boxes = torch.cat([target[:, :2] - tracker.center_shift - corner, target[:, 2:]], 1)
    return sample_patches(crops[:, scale_index], boxes * (size / side), patch_format)
