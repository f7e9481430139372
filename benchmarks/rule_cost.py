"""The frame rate that a rule costs, in one pass: `python -m benchmarks.rule_cost`."""

from argparse import ArgumentParser
from pathlib import Path

from benchmarks.gpu import measure_passes
from benchmarks.workloads import prepare_evaluation
from updatenet.devices import resolve_device_config


def main(weights: Path, rule: Path, dataset: Path, rounds: int) -> None:
    config, updates = resolve_device_config(), ("none", "auto", str(rule))
    works = [prepare_evaluation(config, weights, update, dataset) for update in updates]
    # The rules alternate, since a shared machine's speed drifts. The first round also compiles.
    rates = [[measure_passes(work, 1)[0] for work in works] for _ in range(rounds)]
    best_rates = [max(values) for values in zip(*rates, strict=True)]
    for update, rate in zip(updates, best_rates, strict=True):
        print(f"{update}: {rate:.0f} frames per second, a cost of {1 - rate / best_rates[0]:.0%}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("weights", "rule", "dataset"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="passes of each rule")
    main(**vars(parser.parse_args()))
