"""The tensor functions of a `Program`. Each reads some entries of the state and returns others.

None of them reads a value on the host or has a shape that depends on the data.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from updatenet.engine.network import Network
from updatenet.rules.base import Evidence, Rule, validate_memory
from updatenet.rules.transforms import Exemplar, ExemplarTransform, InitialTransform
from updatenet.runtime.program import KERNEL_PREFIX, RULE_PREFIX

Inputs = Mapping[str, Tensor]
Outputs = dict[str, Tensor]
_MAP_PREFIX, _TEMPLATE = "map.", f"{RULE_PREFIX}template"


def place_target(network: Network, search_size: int, state: Inputs) -> Outputs:
    tracker = network.tracker
    truth = tracker.shift_center(state["box"], tracker.center_shift)
    target = tracker.shift_center(truth, tracker.start_shift)
    return {
        "truth": truth,
        "target": target,
        "fill": tracker.compute_fill(state["means"]),
        "exemplar_window": tracker.compute_exemplar_window(target)[:, None],
        "windows": tracker.compute_search_windows(target, search_size),
    }


def extract_template(network: Network, state: Inputs) -> Outputs:
    return {"current": network.embed(state["crops"])[:, 0]}


def transform_template(
    network: Network, transforms: tuple[ExemplarTransform, ...], state: Inputs
) -> Outputs:
    extent = state["target"][:, 2:] / state["exemplar_window"][:, 0, 2:]
    template, exemplar = state["current"], Exemplar(state["crops"], extent)
    for transform in transforms:
        template = transform.apply(template, exemplar, network.embed)
    return {"transformed": template}


def set_initial(_network: Network, source: str, state: Inputs) -> Outputs:
    return {"initial": state[source].clone()}


def place_views(
    network: Network, transform: InitialTransform, search_size: int, state: Inputs
) -> Outputs:
    windows = transform.compute_view_windows(network.tracker, state["truth"], search_size)
    return {"view_windows": windows, "iteration": torch.zeros_like(windows[:, 0, 0])}


def embed_views(
    network: Network, transform: InitialTransform, _search_size: int, state: Inputs
) -> Outputs:
    return {"views": transform.embed_views(state["crops"], network.embed)}


def refine_initial(
    network: Network, transform: InitialTransform, search_size: int, state: Inputs
) -> Outputs:
    template, views, iteration = state["initial"], state["views"], state["iteration"]
    refined = transform.refine(
        network.tracker, template, views, state["truth"], search_size, iteration
    )
    return {"initial": refined, "iteration": iteration + 1}


def start_rule(_network: Network, rule: Rule, state: Inputs) -> Outputs:
    memory = rule.start(state["initial"])
    return {RULE_PREFIX + key: value.clone() for key, value in memory.items()}


def prepare_kernels(network: Network, state: Inputs) -> Outputs:
    return _enumerate_tensors(KERNEL_PREFIX, network.prepare(state[_TEMPLATE]))


def embed_search(network: Network, search_size: int, state: Inputs) -> Outputs:
    """The part of `locate_target` that tolerates half precision."""
    search = network.embed(state["crops"])
    maps = () if network.tracker.precise_match else _match_template(network, search, state)
    return {"search": search, **_enumerate_tensors(_MAP_PREFIX, maps)}


def decode_prediction(network: Network, search_size: int, state: Inputs) -> Outputs:
    tracker, previous = network.tracker, state["target"]
    if tracker.precise_match:
        maps = _match_template(network, state["search"], state)
    else:
        maps = tuple(select_prefixed(_MAP_PREFIX, state).values())
    target, score, response = tracker.decode(previous, state["bounds"], *maps)
    confidence = tracker.compute_confidence(score, state["initial"])
    scores = torch.stack([score, confidence, confidence.clamp(0, 1)], 1)
    return {
        "previous": previous.clone(),
        "target": target,
        "result": torch.cat([tracker.to_boxes(target), scores], 1),
        "response": response,
        "windows": tracker.compute_search_windows(target, search_size),
        "exemplar_window": tracker.compute_current_window(previous, target)[:, None],
    }


def locate_target(network: Network, search_size: int, state: Inputs) -> Outputs:
    embedded = embed_search(network, search_size, state)
    prediction = decode_prediction(network, search_size, {**state, **embedded})
    return {"search": embedded["search"], **prediction}


def update_rule(_network: Network, rule: Rule, source: str, state: Inputs) -> Outputs:
    """Run `rule` on every row with `state[source]` as the current template; keep the due rows."""
    memory = select_prefixed(RULE_PREFIX, state)
    confidence = state["result"][:, 5]
    evidence = Evidence(
        state["initial"], state[source], confidence, state["search"], state["response"]
    )
    updated = rule(dict(memory), evidence)
    validate_memory(rule, memory, updated)
    return {
        RULE_PREFIX + key: torch.where(
            state["due"].view(-1, *[1] * (previous.ndim - 1)), updated[key], previous
        )
        for key, previous in memory.items()
    }


def _match_template(network: Network, search: Tensor, state: Inputs) -> tuple[Tensor, ...]:
    kernels = tuple(select_prefixed(KERNEL_PREFIX, state).values())
    return network.match(search, kernels or network.prepare(state[_TEMPLATE]))


def _enumerate_tensors(prefix: str, tensors: tuple[Tensor, ...]) -> Outputs:
    return {f"{prefix}{index}": tensor for index, tensor in enumerate(tensors)}


def select_prefixed(prefix: str, state: Inputs) -> Outputs:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
