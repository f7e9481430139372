"""Running a rule once on example inputs, to find its state's shapes and what it reads."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from updatenet.rules.base import Evidence, Memory, Rule, validate_memory
from updatenet.support.errors import UpdateNetError
from updatenet.trackers import SiameseTracker


@torch.no_grad()
def create_example_evidence(tracker: SiameseTracker) -> Evidence:
    """Return a batch of one with the shapes of `tracker`, on its device."""
    device = next(iter(tracker.state_dict().values()), torch.empty(0)).device
    spec = tracker.spec
    initial, current, search, confidence, target, bounds = (
        torch.ones(1, *shape, device=device)
        for shape in (spec.shape, spec.shape, spec.search_shape, (), (4,), (2,))
    )
    maps = tracker.match_packed(search, *tracker.prepare_packed(initial))
    response = tracker.decode(50 * target, 100 * bounds, *maps)[2]
    return Evidence(initial, current, confidence, search, response)


@torch.no_grad()
def create_example_state(rule: Rule, evidence: Evidence) -> Memory:
    """Return the result of `rule.start`, with a distinct tensor for each key."""
    state = copy.deepcopy(rule).to(evidence.initial.device).start(evidence.initial)
    template = state.get("template") if isinstance(state, dict) else None
    if template is None or not all(
        isinstance(value, Tensor) and value.shape[:1] == (1,) for value in state.values()
    ):
        raise UpdateNetError(
            f"the rule {type(rule).__name__}: `start` must return a dict of (B, ...) tensors "
            "with the key 'template'"
        )
    return {key: value.clone() for key, value in state.items()}


@torch.no_grad()
def find_rule_inputs(rule: Rule, tracker: SiameseTracker) -> tuple[list[str], list[str]]:
    """Return which of "search" and "response" `rule.forward` reads, and which keys of its state."""
    evidence = create_example_evidence(tracker)
    state = create_example_state(rule, evidence)
    rule = copy.deepcopy(rule).to(evidence.initial.device)
    with _ArgumentRecorder() as recorder:
        updated = rule(dict(state), evidence)
    validate_memory(rule, state, updated)
    used = {id(tensor) for tensor in (*recorder.tensors, *updated.values())}
    outputs = [name for name in ("search", "response") if id(getattr(evidence, name)) in used]
    # A rule that is not exportable may branch on values, and read other keys on other inputs.
    return outputs, [key for key in state if id(state[key]) in used or not rule.exportable]


class _ArgumentRecorder(TorchFunctionMode):
    """Collects every tensor that is passed to a torch function."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.tensors.extend(_iter_tensors([args, kwargs]))
        return function(*args, **(kwargs or {}))


def _iter_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_tensors(item)
