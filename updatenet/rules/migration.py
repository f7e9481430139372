"""Migrating the weights of a refiner from an earlier checkpoint format.

Versions 3 and 4 gave the refiner's heads more inputs, and version 3 a size smoothing output. Their
weights are zero after the migration, so the rule gives the same boxes and presence as before.
"""

import torch
from torch import Tensor

_GAIN_HIDDEN, _PRESENCE_HEAD = "refiner.gain_hidden.weight", "refiner.presence_head.layer.weight"
_GAIN_OUTPUT, _SMOOTHING_OUTPUT = "refiner.gain_output.", "refiner.smoothing_output."
# By version, and by the end of a key: the indices of the new inputs, among all of that version's.
_NEW_INPUTS = {
    3: {
        _GAIN_HIDDEN: [11, 18, 25, 32, 38, 39, 40, 41],
        _PRESENCE_HEAD: [*(i for i in range(28) if i % 7 > 1), 37, 38],
        "refiner.probe_head.layer.weight": [3, 10, 11],
    },
    4: {_GAIN_HIDDEN: [42, 43, 44, 45], _PRESENCE_HEAD: [39, 40, 41, 42]},
}


def migrate_weights(tensors: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    """Return the current format's weights for `tensors`, which have the format `version`."""
    if version < 3:
        tensors = tensors | {
            key.replace(_GAIN_OUTPUT, _SMOOTHING_OUTPUT): torch.zeros_like(value[:1])
            for key, value in tensors.items()
            if _GAIN_OUTPUT in key
        }
    for later_version, new_inputs in _NEW_INPUTS.items():
        if later_version > version:
            tensors = {
                key: _insert_inputs(key, value, new_inputs) for key, value in tensors.items()
            }
    return tensors


def _insert_inputs(key: str, weight: Tensor, new_inputs: dict[str, list[int]]) -> Tensor:
    """Return `weight` with a column of zeros at each index that `new_inputs` has for `key`."""
    indices = next((value for suffix, value in new_inputs.items() if key.endswith(suffix)), [])
    for index in indices:
        before, after = weight.tensor_split([index], -1)
        weight = torch.cat([before, torch.zeros_like(weight[..., :1]), after], -1)
    return weight
