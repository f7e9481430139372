"""Export the chosen rule with its tracker, and compare the export with the engine."""

from pathlib import Path
from typing import Any

from tasks.stage import run_stage
from updatenet.pipeline.manifest import load_selected
from updatenet.pipeline.params import Params
from updatenet.support.errors import UpdateNetError, print_warning
from updatenet.support.files import remove_path, write_json, write_text

MANIFEST, CHECKPOINT = "manifests/val.json", "models/best.pt"
SEQUENCE_COUNT, FRAME_LIMIT = 3, 40  # of the comparison


def main() -> None:
    with run_stage("export", MANIFEST, CHECKPOINT) as context:
        directory = context.prepare_output("export")
        if context.params.export.enabled:
            metrics = _export_and_compare(context.params, directory)
        else:
            metrics = _skip_export(directory, "export.enabled is false in params.yaml")
        write_json(context.prepare_output("metrics/export.json"), metrics)


def _export_and_compare(params: Params, directory: Path) -> dict[str, Any]:
    # These import torch, which a disabled stage does not need.
    from updatenet.export.writer import NotExportableError, write_export
    from updatenet.pipeline.tracking import load_configured_tracker, load_workspace_rule

    tracker = load_configured_tracker(params)
    rule = load_workspace_rule(params, tracker, CHECKPOINT)
    directory.mkdir()
    try:
        write_export(tracker, rule, directory)
    except NotExportableError as error:
        reason = f"{error}, and then run `dvc repro --force --single-item export`"
        print_warning(f"not exported: {reason}")
        return _skip_export(directory, reason)

    from updatenet.export import parity  # imports ONNX Runtime, which is optional

    sequences = load_selected(Path(MANIFEST), params.data.val.path, slice(SEQUENCE_COUNT))
    metrics = parity.compare_with_engine(tracker, rule, directory, sequences, FRAME_LIMIT)
    difference = metrics.get("median_step_difference_px", 0)
    if not difference < parity.MAX_STEP_DIFFERENCE:
        raise UpdateNetError(
            f"the export of {CHECKPOINT} differs from the engine by a median of {difference} px a "
            f"step, over the limit of {parity.MAX_STEP_DIFFERENCE}; to continue without it, set "
            "export.enabled to false in params.yaml"
        )
    print(f"export/ differs from the engine by a median of {difference:.6f} px a step")
    return {"exported": True, **metrics}


def _skip_export(directory: Path, reason: str) -> dict[str, Any]:
    remove_path(directory)
    write_text(directory / "NOT_EXPORTED.txt", f"{reason}\n")
    return {"exported": False}


if __name__ == "__main__":
    main()
