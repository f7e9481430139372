"""Score the baselines, `evaluate.rules` and the chosen rule on one test set."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tasks.stage import run_stage
from updatenet.evaluation.comparison import Comparison
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.evaluation.tables import build_headline_curves, build_headline_metrics
from updatenet.pipeline.params import Params
from updatenet.pipeline.track_cache import open_track_cache
from updatenet.pipeline.tracking import build_engine, load_workspace_rule
from updatenet.rules import Control, Rule, load_rule
from updatenet.rules.baselines import LINEAR, NO_UPDATE, create_baseline
from updatenet.support.files import write_csv, write_json
from updatenet.trackers import SiameseTracker


def main(name: str) -> None:
    with run_stage(f"evaluate@{name}", f"manifests/tests/{name}.json", "models") as context:
        params, output_directory = context.params, context.prepare_output(f"results/{name}")
        load_rules = partial(_load_rules, params)
        comparison = evaluate_test_set(params, name, load_rules, output_directory)
        write_json(
            context.prepare_output(f"metrics/tests/{name}.json"),
            build_headline_metrics(comparison, "best", params.stages),
        )
        write_csv(
            context.prepare_output(f"plots/tests/{name}.csv"), build_headline_curves(comparison)
        )


def evaluate_test_set(
    params: Params,
    name: str,
    load_rules: Callable[[SiameseTracker], Mapping[str, Rule]],
    output_directory: Path | None = None,
) -> Comparison:
    """Track the test set `name` through the track cache, with the rules from `load_rules`."""
    test = params.tests[name]
    engine, sequences = build_engine(params, f"manifests/tests/{name}.json", test.path)
    return evaluate(
        engine,
        sequences,
        load_rules(engine.tracker),
        EvaluationProtocol(test.protocol, **dict(params.multi_start)),
        open_track_cache(params),
        benchmark=test.benchmark,
        out=output_directory,
        label=f"evaluate {name}",
    )


def _load_rules(params: Params, tracker: SiameseTracker) -> dict[str, Rule]:
    def load_model(stem: str) -> Rule:
        return load_workspace_rule(params, tracker, f"models/{stem}.pt")

    best, stages = load_model("best"), {key: load_model(f"stages/{key}") for key in params.stages}
    rules = {NO_UPDATE: create_baseline(), LINEAR: load_model(LINEAR)}
    for name in params.evaluate.rules:
        if name == "stages":
            rules |= stages
        elif name == "control":
            rules[name] = Control(best if best.state_dict() else list(stages.values())[-1])
        else:
            rules[name] = load_model(name) if name == "untrained" else load_rule(name, tracker)
    return rules | {"best": best}


if __name__ == "__main__":
    main(sys.argv[1])
