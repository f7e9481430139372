"""A trained default rule with each part disabled: `python -m benchmarks.ablation`."""

import copy
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from updatenet.data.layouts import load_dataset
from updatenet.engine import Engine
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.registry import BENCHMARKS
from updatenet.evaluation.tables import build_record, print_table
from updatenet.evaluation.tracking import track_dataset
from updatenet.rules import Control, Discriminant, Rule, load_rule
from updatenet.rules.registry import instantiate_rule
from updatenet.trackers import load_tracker

# The index of one of the discriminant's offsets, and a value that saturates its constant.
SATURATED_OFFSETS = {
    "no running average": (0, -20),
    "no mean subtracted": (1, -20),
    "no channel whitening": (2, 10),
    "no spatial whitening": (3, -20),
}
DISABLING_SETTINGS: dict[str, dict[str, Any]] = {
    "no box refiner": dict.fromkeys(
        ("refine_output", "refine_template", "refine_search", "smooth_search"), 0
    ),
    "no search smoothing": {"smooth_search": 0},
    "no update network": {"gates": False, "residual": False},
    "no recovery": {"recovery": False},
    "no mirrored view": {"mirror": 0},
    "no calibration": {"calibration": 0},
}
PLAIN_SMOOTHING = 0.35  # the weight of the recent average size, on every frame


def replace_settings(rule: Rule, **settings: Any) -> Rule:
    """Return a rule with the weights of `rule`, and `settings` changed."""
    assert rule.spec is not None
    config = rule.get_settings() | settings
    changed = instantiate_rule(type(rule), rule.spec, every=rule.every, **config)
    changed.load_state_dict(rule.state_dict())
    return changed.eval().requires_grad_(False)


def replace_refiner_by_smoothing(rule: Rule) -> Rule:
    """Return a copy whose refiner applies none of the match, and a constant size smoothing."""
    changed = copy.deepcopy(rule)
    refiner = changed.get_refiner()
    assert refiner is not None
    for layer, bias in (refiner.gain_output, -30.0), (refiner.smoothing_output, PLAIN_SMOOTHING):
        layer.weight.zero_()
        layer.bias.fill_(bias)
    return changed


def build_variants(rule: Rule) -> dict[str, Rule]:
    rules = {"whole": rule, "no updating": Control(rule)}
    for name, settings in DISABLING_SETTINGS.items():
        if settings.keys() <= rule.get_settings().keys():
            rules[name] = replace_settings(rule, **settings)
    if rule.get_refiner() is not None:
        rules["plain smoothing instead"] = replace_refiner_by_smoothing(rule)
    if isinstance(rule, Discriminant):
        for name, (index, offset) in SATURATED_OFFSETS.items():
            rules[name] = copy.deepcopy(rule)
            rules[name].get_parameter("offsets")[index] = offset
    return rules


def main(weights: Path, rule: Path, datasets: list[Path], only: list[str] | None) -> None:
    engine = Engine(load_tracker(weights))
    variants = build_variants(load_rule(rule, engine.tracker))
    rules = {name: variants[name] for name in (["whole", *only] if only else variants)}
    sequences = [sequence for dataset in datasets for sequence in load_dataset(dataset)]
    tracks = track_dataset(engine, sequences, rules, EvaluationProtocol(), label="ablation")
    print_table(build_record(Comparison(BENCHMARKS["plain"], sequences, tracks)), "Ablation")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("rule", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--only", action="append", help='a variant, such as "no recovery"')
    main(**vars(parser.parse_args()))
