"""Write a test set's manifest, and reject sequences that are also in train or val."""

import sys
from pathlib import Path

from tasks.stage import run_stage
from updatenet.pipeline.manifest import build_manifest, require_disjoint, require_labels
from updatenet.support.files import read_json, write_json


def main(name: str) -> None:
    manifest_paths = {f"data.{split}": f"manifests/{split}.json" for split in ("train", "val")}
    with run_stage(f"select-test@{name}", *manifest_paths.values()) as context:
        test = build_manifest(context.params.tests[name].path, "test", seed=context.params.seed)
        if context.params.tests[name].protocol not in ("one-pass", "auto"):
            require_labels(f"tests.{name}.protocol", test)
        require_disjoint(
            f"tests.{name}",
            test,
            {key: read_json(Path(path)) for key, path in manifest_paths.items()},
        )
        write_json(context.prepare_output(f"manifests/tests/{name}.json"), test)


if __name__ == "__main__":
    main(sys.argv[1])
