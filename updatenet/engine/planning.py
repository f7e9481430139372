"""Selecting the tensor functions that make up a tracker's and a rule's program."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from updatenet.engine import functions, refinement
from updatenet.engine.network import Network
from updatenet.rules.base import Rule, validate_tracker
from updatenet.rules.registry import hash_rule
from updatenet.rules.transforms import ExemplarTransform, InitialTransform
from updatenet.runtime.program import Function, ProgramLayout, State
from updatenet.support import fingerprints
from updatenet.trackers import SiameseTracker

# Each rule's merged function holds a copy of the tracker's weights.
MAX_MERGED_WEIGHT_COUNT = 10**6


class PlannedFunction(NamedTuple):
    function: Function
    is_precise: bool  # whether it needs float32
    is_exportable: bool
    is_cacheable: bool  # whether its key covers all the code that it runs


class Plan(NamedTuple):
    layout: ProgramLayout
    functions: dict[str, PlannedFunction]


def call_in_order(parts: list[PlannedFunction], inputs: Mapping[str, Any]) -> State:
    """Return the outputs of all `parts`, each of which also reads those of the earlier ones."""
    outputs: State = {}
    for part in parts:
        outputs |= part.function({**inputs, **outputs})
    return outputs


def is_library_code(instance: object) -> bool:
    """A user's class may depend on any module or file, so no fingerprint identifies it."""
    parts = instance.modules() if isinstance(instance, Rule | SiameseTracker) else [instance]
    return all(type(part).__module__.startswith(("updatenet.", "torch.")) for part in parts)


def identify_rule(rule: Rule) -> str:
    """Return a key that is equal only for rules that compute the same."""
    return hash_rule(rule) if is_library_code(rule) else f"{hash_rule(rule)}@{id(rule)}"


def list_search_sizes(tracker: SiameseTracker) -> list[int]:
    """Return the default search size, and then any for small targets."""
    return [tracker.search_size, *(tracker.small_target_search or ())[1:]]


def plan_program(
    network: Network, network_key: str, rule: Rule, search_size: int, *, splits_locate: bool
) -> Plan:
    """Return the functions for a rule. Rules that need the same function get the same key.

    Args:
        network: the tracker.
        network_key: a fingerprint of its weights, its precision and the library's code.
        rule: the rule.
        search_size: the side of the search crops.
        splits_locate: whether the back end needs separate functions for separate precisions.
    """
    tracker, planned = network.tracker, dict[str, PlannedFunction]()
    validate_tracker(rule, tracker.spec)
    rule_key = identify_rule(rule)

    def add(function: Callable[..., Any], *arguments: Any, is_precise: bool = True) -> str:
        identities = [rule_key if value is rule else repr(value) for value in arguments]
        key = f"{function.__name__}-{fingerprints.hash_json(network_key, identities)}"
        reads_rule = any(value is rule for value in arguments)
        owners = [tracker, *rule.transforms, *([rule] if reads_rule else [])]
        planned[key] = PlannedFunction(
            partial(function, network, *arguments),
            is_precise,
            rule.exportable if reads_rule else tracker.exportable,
            all(map(is_library_code, owners)),
        )
        return key

    def merge(*keys: str) -> list[str]:
        """Replace functions by one if their properties are equal, which saves a call per frame."""
        is_small = sum(map(Tensor.numel, tracker.parameters())) <= MAX_MERGED_WEIGHT_COUNT
        if not is_small or len({planned[key][1:] for key in keys}) > 1:
            return list(keys)
        parts, merged_key = [planned.pop(key) for key in keys], "+".join(keys)
        planned[merged_key] = parts[0]._replace(function=partial(call_in_order, parts))
        return [merged_key]

    transforms = tuple(item for item in rule.transforms if isinstance(item, ExemplarTransform))
    refinements = [item for item in rule.transforms if isinstance(item, InitialTransform)]
    transform, prepare, source = [], [], "current"
    if transforms:
        transform = [add(functions.transform_template, transforms, is_precise=False)]
        source = "transformed"
    if type(tracker).prepare is not SiameseTracker.prepare:
        prepare = [add(functions.prepare_kernels, is_precise=tracker.precise_match)]
    locate = [add(functions.locate_target, search_size)]
    if splits_locate:
        locate = [
            add(functions.embed_search, search_size, is_precise=False),
            add(functions.decode_prediction, search_size),
        ]
    operations = {
        "place": [add(functions.place_target, search_size)],
        "extract": [add(functions.extract_template, is_precise=False)],
        "transform_initial": [*transform, add(functions.set_initial, source)],
        "start": [add(functions.start_rule, rule), *prepare],
        "locate": locate,
        "update": [*transform, add(functions.update_rule, rule, source), *prepare],
    }
    if rule.get_refiner() is not None:
        operations["reference"] = [add(refinement.sample_reference)]
        operations["start"].append(add(refinement.start_refiner, rule))
        locate[-1:] = merge(locate[-1], add(refinement.refine_prediction, rule, search_size))
        operations["record"] = [add(refinement.record_training_sample)]
    for index, item in enumerate(refinements):
        arguments = item, search_size
        operations |= {
            f"place_views_{index}": [add(functions.place_views, *arguments)],
            f"embed_views_{index}": [add(functions.embed_views, *arguments, is_precise=False)],
            f"refine_{index}": [add(functions.refine_initial, *arguments)],
        }
    layout = ProgramLayout(
        tracker.exemplar_size,
        search_size,
        rule.every if rule.updates else 0,
        [item.iteration_count for item in refinements],
        operations,
    )
    return Plan(layout, planned)
