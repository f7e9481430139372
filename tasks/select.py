"""Sample the training and validation sequences."""

from tasks.stage import run_stage
from updatenet.pipeline.manifest import build_manifest, require_disjoint, require_labels
from updatenet.support.files import write_json


def main() -> None:
    with run_stage("select") as context:
        data, seed = context.params.data, context.params.seed
        train = build_manifest(data.train.path, "train", data.train.sequences, seed)
        is_same_dataset = data.val.path.resolve() == data.train.path.resolve()
        excluded = train["sequences"] if is_same_dataset else ()
        val = build_manifest(data.val.path, "val", data.val.sequences, seed, excluded)
        require_labels("data.train", train)
        require_labels("data.val", val)
        require_disjoint("data.val", val, {"data.train": train})
        write_json(context.prepare_output("manifests/train.json"), train)
        write_json(context.prepare_output("manifests/val.json"), val)


if __name__ == "__main__":
    main()
