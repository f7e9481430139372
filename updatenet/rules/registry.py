"""Rules by name."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from updatenet.rules.base import Rule, validate_tracker
from updatenet.support import fingerprints
from updatenet.support.checkpoints import hash_state_dict
from updatenet.support.errors import validate_choice
from updatenet.support.plugins import import_class, is_import_path
from updatenet.support.settings import list_fields
from updatenet.trackers import TemplateSpec

RULES: dict[str, type[Rule]] = {}
# `auto` is the first of these that the tracker allows.
DEFAULT_RULES = ("discriminant", "calibrated", "anchored")
# In a pipeline, `auto` adds networks to these.
LEARNED_RULES = {"discriminant": "learned-discriminant", "calibrated": "learned-calibrated"}


def register_rule[RuleClass: type[Rule]](name: str) -> Callable[[RuleClass], RuleClass]:
    """Return a class decorator that makes a rule available as `name`."""

    def register(rule_class: RuleClass) -> RuleClass:
        previous = RULES.get(name, rule_class)
        if name == "auto" or get_import_path(previous) != get_import_path(rule_class):
            raise ValueError(f"the rule name {name!r} is taken")
        RULES[name] = rule_class
        return rule_class

    return register


def get_import_path(rule_class: type[Rule]) -> str:
    return f"{rule_class.__module__}:{rule_class.__qualname__}"


def get_kind(rule_class: type[Rule]) -> str:
    """Return the name of a built-in rule, or the import path of any other."""
    if rule_class.__module__.startswith("updatenet."):
        for name, registered in RULES.items():
            if registered is rule_class:
                return name
    return get_import_path(rule_class)


def hash_rule(rule: Rule) -> str:
    """Return a fingerprint of the rule's kind, settings, weights and update interval."""
    kind = get_kind(type(rule))
    is_default_interval = kind in RULES and rule.every == type(rule).every
    interval = [] if is_default_interval else [rule.every]
    weights = hash_state_dict(rule.state_dict())
    return fingerprints.hash_json(kind, rule.get_settings(), weights, *interval)


def resolve_rule_class(name: str, spec: TemplateSpec) -> type[Rule]:
    """Return the class for `auto`, a registered name or `package.module:Class`."""
    if is_import_path(name):
        return import_class(name, Rule)
    if validate_choice("rule", name, ["auto", *RULES]) != "auto":
        return RULES[name]
    candidates = (instantiate_rule(RULES[kind], spec) for kind in DEFAULT_RULES)
    return next(type(rule) for rule in candidates if not rule.get_unmet_requirement(spec))


def resolve_trainable_kind(name: str, spec: TemplateSpec) -> str:
    """Return the name of the rule that a pipeline trains for `name`."""
    if name != "auto":
        return name
    kind = get_kind(resolve_rule_class(name, spec))
    return LEARNED_RULES.get(kind, kind) if spec.has_loss else kind


def list_rule_settings(rule_class: type[Rule]) -> list[str]:
    """Return the keys that `create_rule` accepts for `rule_class`."""
    return list(dict.fromkeys([*list_fields(rule_class.Config), "every"]))


def instantiate_rule(
    rule_class: type[Rule], spec: TemplateSpec, seed: int = 0, /, **config: Any
) -> Rule:
    """Construct a rule whose random initial weights depend only on `seed`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if {"spec", "config", "kwargs"} & set(inspect.signature(rule_class).parameters):
            return rule_class(spec, **config)
        rule = rule_class()  # a constructor may take no arguments
    rule.spec = spec
    if config:
        rule.configure(**config)
    return rule


def create_rule(name: str, spec: TemplateSpec, seed: int = 0, /, **config: Any) -> Rule:
    """Return an untrained rule, in evaluation mode.

    Args:
        name: `auto`, a registered name or `package.module:Class`.
        spec: the tracker's `spec`.
        seed: for the initial weights.
        config: `every`, and values for the fields of the rule's `Config`.
    """
    rule = instantiate_rule(resolve_rule_class(name, spec), spec, seed, **config)
    validate_tracker(rule, spec)
    return rule.eval().requires_grad_(False)
