"""Publish the baseline or the stage that tracks best, or else the last stage."""

from pathlib import Path

from tasks.stage import run_stage
from updatenet.pipeline.tracking import build_engine, create_configured_rule, is_fine_tuning
from updatenet.pipeline.training import build_validation, load_stage_rule, train_folds
from updatenet.rules import save_rule
from updatenet.rules.baselines import LINEAR
from updatenet.support.files import write_csv, write_json, write_text
from updatenet.training.choice import Fold, choose_last_stage, choose_rule
from updatenet.training.selection import UNTRAINED


def main() -> None:
    val_manifest, train_manifest = "manifests/val.json", "manifests/train.json"
    stores = map(str, sorted(Path("stores").glob("*.zarr")))
    with run_stage("choose", val_manifest, train_manifest, "models/stages", *stores) as context:
        params = context.params
        engine, sequences = build_engine(params, val_manifest, params.data.val.path)
        tracker, validation = engine.tracker, build_validation(params, engine, sequences)
        trained = {name: load_stage_rule(params, tracker, name) for name in params.stages}
        rates = params.choose.linear_rates
        untrained = create_configured_rule(params, tracker).get_untrained_equivalent()
        if params.choose.rule == "last":
            result = choose_last_stage(Fold(validation, trained), rates, untrained)
        else:
            folds = train_folds(params, validation, Path(train_manifest), context.scratch)
            initial = load_stage_rule(params, tracker, "s0") if is_fine_tuning(params) else None
            result = choose_rule([Fold(validation, trained), *folds], rates, untrained, initial)
        for stem, name in {"best": result.name, LINEAR: LINEAR, UNTRAINED: UNTRAINED}.items():
            save_rule(
                context.prepare_output(f"models/{stem}.pt"), result.rules[name], tracker.fingerprint
            )
        write_json(context.prepare_output("metrics/choice.json"), result.metrics)
        if result.candidates:
            write_csv(context.prepare_output("plots/choice.csv"), result.candidates)
        else:  # DVC warns about an empty file
            write_text(context.prepare_output("plots/choice.csv"), "name,gain\n")
        print(result.summary)


if __name__ == "__main__":
    main()
