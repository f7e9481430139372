"""The source files that can change each stage's output."""

from pathlib import Path

from updatenet.pipeline.params import Params
from updatenet.pipeline.template import LIBRARY, TEMPLATE
from updatenet.support.files import write_json
from updatenet.support.fingerprints import hash_file, hash_path

FINGERPRINT_DIRECTORY = Path("fingerprints")

# Paths are relative to the library. A directory stands for its files, except `EXCLUDED_SOURCES`.
_DATA = ("support", "data")
_SELECTION = (*_DATA, "pipeline/manifest.py")
_TRACKER = ("support", "trackers", "pipeline/tracking.py")
_RULE_INTERFACE = (
    "rules/base.py",
    "rules/initialization.py",
    "rules/refinement",
    "rules/transforms",
    "rules/whitening.py",
)
_ENGINE = (*_SELECTION, *_TRACKER, *_RULE_INTERFACE, "devices.py", "engine", "runtime")
_OBJECTIVES = (
    "training/objectives",
    "training/dataset.py",
    "training/optimizers.py",
    "training/__init__.py",
)
_EXTRACTION = (*_ENGINE, "store", "rules")
_TRAINING = (*_EXTRACTION, "training", "evaluation", "pipeline/params.py", "pipeline/training.py")
STAGE_SOURCES = {
    "generate": _DATA,
    "select": _SELECTION,
    "select-test": _SELECTION,
    "start": (*_TRACKER, *_OBJECTIVES, "rules", "store/format.py", "pipeline/params.py"),
    "truth": (*_ENGINE, "store"),
    "extract": _EXTRACTION,
    "train": _TRAINING,
    "choose": _TRAINING,
    "evaluate": (*_ENGINE, "rules", "evaluation"),
    "export": (*_ENGINE, "rules", "export", "stream.py"),
    # dvc.yaml adds report/, which no other stage uses.
    "report": (*_ENGINE, "rules", "evaluation", "pipeline/study_records.py"),
}
# Terminal output, input limits, and code that only commands run.
EXCLUDED_SOURCES = (
    "support/errors.py",
    "support/limits.py",
    "support/outputs.py",
    "support/progress.py",
    "support/tables.py",
    "store/revisions.py",
    "store/summary.py",
    "training/pretrain.py",
)


def hash_stage_sources(stage: str, params: Params) -> dict[str, str]:
    """Return the hash of each source of `stage`, by path relative to the workspace.

    Args:
        stage: A key of `STAGE_SOURCES`, with or without an `@ITEM` suffix.
        params: Names the sources of the user's own tracker and rule.
    """
    stage = stage.partition("@")[0]
    task = f"tasks/{stage.replace('-', '_')}.py"
    hashes = {task: hash_file(TEMPLATE / task)}
    for source in (LIBRARY / name for name in STAGE_SOURCES[stage]):
        for path in source.rglob("*.py") if source.is_dir() else [source]:
            if (name := path.relative_to(LIBRARY).as_posix()) not in EXCLUDED_SOURCES:
                hashes[f"updatenet/{name}"] = hash_file(path)
    for package, code in {"trackers": params.tracker.code, "rules": params.rule.code}.items():
        if package in STAGE_SOURCES[stage] and code != Path("updatenet", package):
            hashes[code.as_posix()] = hash_path(code)
    return dict(sorted(hashes.items()))


def write_fingerprint(stage: str, params: Params) -> None:
    """Write the file through which `stage` depends on its sources in dvc.yaml."""
    path = FINGERPRINT_DIRECTORY / f"{stage.partition('@')[0]}.json"
    write_json(path, hash_stage_sources(stage, params))
