"""Track the training set with the previous stage's rule, and store what the objective needs."""

import sys
from pathlib import Path

from tasks.stage import run_stage
from updatenet.pipeline import tracking
from updatenet.store.extraction import extract_tracked
from updatenet.store.format import ArraySelection
from updatenet.store.reader import open_store
from updatenet.store.rollouts import RolloutConfig
from updatenet.support.files import read_json


def main(name: str, after: str) -> None:
    manifest, previous = "manifests/train.json", f"models/stages/{after}.pt"
    arrays, truth = "manifests/arrays.json", "stores/truth.zarr"
    with run_stage(f"extract@{name}", manifest, arrays, previous, truth) as context:
        params = context.params
        engine, sequences = tracking.build_engine(params, manifest, params.data.train.path)
        selection = ArraySelection(**read_json(Path(arrays)))
        seed = params.seed, int(name[1:])
        rollouts = RolloutConfig(selection.rollout_frames, params.train.memory_gb * 1e9, seed)
        extract_tracked(
            engine,
            sequences,
            tracking.load_workspace_rule(params, engine.tracker, previous),
            params.extract.restart,
            open_store(truth),
            context.prepare_output(f"stores/{name}.zarr"),
            context.scratch,
            selection,
            rollouts if rollouts.frame_count else None,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
