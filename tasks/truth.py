"""Store the templates at the ground-truth boxes."""

from tasks.stage import run_stage
from updatenet.pipeline.rule_settings import validate_rule_settings
from updatenet.pipeline.tracking import build_engine
from updatenet.store.extraction import extract_truth


def main() -> None:
    manifest = "manifests/train.json"
    with run_stage("truth", manifest) as context:
        params = context.params
        engine, sequences = build_engine(params, manifest, params.data.train.path)
        validate_rule_settings(params, engine.tracker)  # DVC may run this stage before `start`
        extract_truth(
            engine, sequences, context.prepare_output("stores/truth.zarr"), context.scratch
        )


if __name__ == "__main__":
    main()
