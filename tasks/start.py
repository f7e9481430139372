"""Validate the rule's settings, and write stage 0's rule and the arrays that stores need."""

from tasks.stage import run_stage
from updatenet.pipeline import tracking
from updatenet.pipeline.rule_settings import validate_rule_settings
from updatenet.rules import save_rule
from updatenet.rules.baselines import create_baseline
from updatenet.support.files import write_json


def main() -> None:
    with run_stage("start") as context:
        params = context.params
        tracker, rate = tracking.load_configured_tracker(params), params.extract.linear_rate
        validate_rule_settings(params, tracker)
        rule = tracking.create_initial_rule(params, tracker)
        selection = tracking.create_configured_objective(params, rule).select_arrays(rule, tracker)
        write_json(context.prepare_output("manifests/arrays.json"), selection._asdict())
        # A refiner's inputs are stored only while it tracks. Other rules start as in the paper.
        if rule.get_refiner() is None and not tracking.is_fine_tuning(params):
            rule = create_baseline(tracker.linear_rate if rate == "auto" else rate)
        save_rule(context.prepare_output("models/stages/s0.pt"), rule, tracker.fingerprint)


if __name__ == "__main__":
    main()
