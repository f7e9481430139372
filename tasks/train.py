"""Fit one stage's rule, starting from the previous stage's best."""

import sys

from tasks.stage import run_stage
from updatenet.pipeline import tracking
from updatenet.pipeline.rule_settings import validate_rule_settings
from updatenet.pipeline.training import build_training_task, build_validation, load_stage_rule
from updatenet.rules import save_rule
from updatenet.support.files import write_csv, write_json
from updatenet.training.stage import train_stage


def main(name: str, after: str) -> None:
    manifest, previous = "manifests/val.json", f"models/stages/{after}.pt"
    stores = f"stores/{name}.zarr", "stores/truth.zarr"
    with run_stage(f"train@{name}", manifest, previous, *stores) as context:
        params = context.params
        engine, sequences = tracking.build_engine(params, manifest, params.data.val.path)
        tracker = engine.tracker
        validate_rule_settings(params, tracker)
        rule = load_stage_rule(params, tracker, after)
        task, epochs = build_training_task(params, engine, name, rule), params.train.compare_epochs
        result = train_stage(
            task,
            task.objective.compare_epochs if epochs is None else epochs,
            build_validation(params, engine, sequences),
            context.scratch,
        )
        save_rule(
            context.prepare_output(f"models/stages/{name}.pt"), result.best, tracker.fingerprint
        )
        write_json(context.prepare_output(f"models/stages/{name}.json"), result.selected)
        write_json(context.prepare_output(f"metrics/train/{name}.json"), result.metrics)
        write_csv(context.prepare_output(f"plots/loss/{name}.csv"), result.losses)
        write_csv(context.prepare_output(f"plots/candidates/{name}.csv"), result.candidates)


if __name__ == "__main__":
    main(*sys.argv[1:])
