"""Replaying a rule's updates on stored rows: selecting the inputs, and running the rule on them.

A batch has "initial", "state.KEY" for the state that the store holds, and for each update N,
"current.N", "confidence.N" and, if the rule reads them, "search.N" and "response.N". Warm-up
updates have N < 0, and "is_valid.N".
"""

from collections.abc import Iterator
from itertools import count, takewhile

import numpy as np
import torch
from numpy.typing import NDArray

from updatenet.rules import Evidence, Memory, Rule
from updatenet.runtime.program import RULE_PREFIX
from updatenet.store.format import STATE_PREFIX, TRANSFORMED_INITIAL
from updatenet.training.dataset import Batch, Indices, Rows, Samples, StoreDataset

# A store that another rule tracked, as stage 1's is, lacks this rule's state. This many updates on
# earlier rows of the run approximate it.
WARM_UP_UPDATE_COUNT = 2


def find_valid_rows(dataset: StoreDataset, rule: Rule) -> NDArray[np.bool_]:
    """Return whether each row is included and has the inputs for a sample's first update."""
    valid = dataset.included.copy()
    for array_name in _find_state_arrays(dataset, rule).values():
        valid &= dataset.get_mask(array_name)
    if dataset.get_rule_inputs(rule)[0] or TRANSFORMED_INITIAL in dataset.arrays:
        valid &= ~dataset.columns["reset"]  # these are stored from a run's first step on
    return valid


def select_updates(
    dataset: StoreDataset, rule: Rule, rows: Indices, update_count: int = 1
) -> Samples:
    """Return the inputs of consecutive updates, `rule.every` rows apart.

    The search features and response of an update are the last that were stored up to its row.

    Args:
        dataset: the stores.
        rule: determines which arrays are read.
        rows: (N,), the row of each sample's first update, where `find_valid_rows` is true.
        update_count: updates past the end of a run repeat its last row.
    """
    outputs, state_keys = dataset.get_rule_inputs(rule)
    state_arrays = _find_state_arrays(dataset, rule)
    samples: Samples = {"initial": Rows("truth", dataset.columns["initial"][rows])}
    if TRANSFORMED_INITIAL in dataset.arrays:
        samples["initial"] = dataset.select_rows(TRANSFORMED_INITIAL, rows)
    for key, array_name in state_arrays.items():
        samples[RULE_PREFIX + key] = dataset.select_rows(array_name, rows)

    updates = {
        step: np.minimum(rows + step * rule.every, dataset.run_ends[rows])
        for step in range(update_count)
    }
    if set(state_keys) - set(state_arrays):
        for step in range(-WARM_UP_UPDATE_COUNT, 0):
            earlier = rows + step * rule.every
            if outputs:  # so that each update sees another search region
                regions = dataset.select_rows(outputs[0], rows).indices + step
                searched_rows = np.flatnonzero(dataset.get_mask(outputs[0]))
                earlier = np.where(regions >= 0, searched_rows[regions.clip(0)], -1)
            samples[f"is_valid.{step}"] = is_valid = earlier > dataset.run_starts[rows]
            updates[step] = np.where(is_valid, earlier, rows)
    for step, update_rows in updates.items():
        samples[f"confidence.{step}"] = dataset.columns["confidence"][update_rows]
        for name in ("current", *outputs):
            samples[f"{name}.{step}"] = dataset.select_rows(name, update_rows)
    return samples


def unroll_rule(rule: Rule, batch: Batch) -> Iterator[Memory]:
    """Yield the rule's state after each update of a batch from `select_updates`."""
    stored = {
        key.removeprefix(RULE_PREFIX): batch[key] for key in batch if key.startswith(RULE_PREFIX)
    }
    memory = rule.start(batch["initial"]) | stored
    for step in range(-WARM_UP_UPDATE_COUNT, 0):
        if (is_valid := batch.get(f"is_valid.{step}")) is not None:
            updated = rule(dict(memory), _get_evidence(batch, step))
            memory = stored | {
                key: torch.where(
                    is_valid.view(-1, *[1] * (value.ndim - 1)) > 0, updated[key], value
                )
                for key, value in memory.items()
                if key not in stored
            }
    for step in takewhile(lambda step: f"current.{step}" in batch, count()):
        yield (memory := rule(dict(memory), _get_evidence(batch, step)))


def _get_evidence(batch: Batch, step: int) -> Evidence:
    current, confidence = batch[f"current.{step}"], batch[f"confidence.{step}"]
    outputs = batch.get(f"search.{step}"), batch.get(f"response.{step}")
    return Evidence(batch["initial"], current, confidence.to(current.dtype), *outputs)


def _find_state_arrays(dataset: StoreDataset, rule: Rule) -> dict[str, str]:
    """Return the array that holds each key of the state that `rule` reads, where there is one."""
    arrays = {}
    for key in dataset.get_rule_inputs(rule)[1]:
        if STATE_PREFIX + key in dataset.arrays:
            arrays[key] = STATE_PREFIX + key
        elif key in ("template", "accumulated"):
            arrays[key] = "accumulated"
    return arrays
