"""Each stage depends on the source files that can change its output, and on no others."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import grimp
import pytest

from tests.helpers import ROOT
from tests.workspaces import run
from updatenet.pipeline.dependencies import EXCLUDED_SOURCES, STAGE_SOURCES, hash_stage_sources
from updatenet.pipeline.params import load_params, read_yaml

# pipeline/tracking.py imports these for the stages `start`, `train` and `choose`.
OBJECTIVES = [
    "training/objectives/*",
    "training/dataset.py",
    "training/optimizers.py",
    "store/format.py",
]
# Imported by a stage without affecting its output.
UNUSED_IMPORTS = {
    "*": ["__init__.py", "pipeline/__init__.py", *EXCLUDED_SOURCES],
    "start": [
        "data/*",
        "devices.py",
        "engine/*",
        "runtime/*",
        "pipeline/manifest.py",
    ],
    "truth": [*OBJECTIVES, "rules/*"],
    "extract": OBJECTIVES,
    "evaluate": OBJECTIVES,
    "export": OBJECTIVES,
    "report": OBJECTIVES,
}


def list_sources(stage):
    return set(hash_stage_sources(stage, load_params(ROOT / "params.yaml")))


@pytest.fixture(scope="module")
def import_graph():
    graph = grimp.build_graph("updatenet", "tasks", cache_dir=None)
    # These validate, locate and publish files. DVC tracks the settings by value.
    graph.remove_module("tasks.stage")
    for module in ("environment", "params", "plugin_sources", "rule_settings", "track_cache"):
        graph.remove_module(f"updatenet.pipeline.{module}")
    return graph


@pytest.mark.parametrize("stage", STAGE_SOURCES)
def test_a_stage_depends_on_the_code_that_it_imports(import_graph, stage):
    definitions = read_yaml(ROOT / "dvc.yaml")["stages"]
    definition = definitions[stage].get("do", definitions[stage])
    assert f"fingerprints/{stage}.json" in definition["deps"]
    sources = list_sources(stage)
    hashed_paths = tuple(definitions["fingerprint"]["deps"])
    assert all(source.startswith(hashed_paths) for source in sources)

    patterns = [f"updatenet/{name}" for name in UNUSED_IMPORTS["*"] + UNUSED_IMPORTS.get(stage, [])]
    patterns += [f"{path}/*" for path in definition["deps"]]
    modules = import_graph.find_upstream_modules(definition["cmd"].split()[2])
    paths = [Path(*module.split(".")) for module in modules]
    files = {f"{path}/__init__.py" if (ROOT / path).is_dir() else f"{path}.py" for path in paths}
    missing = [file for file in files - sources if not any(fnmatch(file, p) for p in patterns)]
    assert not missing, " ".join(sorted(missing))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("support/progress.py", []),
        (
            "rules/discriminant.py",
            ["start", "extract", "train", "choose", "evaluate", "export", "report"],
        ),
        ("evaluation/scores.py", ["train", "choose", "evaluate", "report"]),
    ],
)
def test_a_source_affects_only_the_stages_that_use_it(source, expected):
    assert (ROOT / "updatenet" / source).exists()
    actual = [stage for stage in STAGE_SOURCES if f"updatenet/{source}" in list_sources(stage)]
    assert actual == expected


def test_dvc_ignores_the_progress_bar_and_reruns_only_the_report_for_its_code(workspace):
    (workspace / "updatenet").unlink()
    shutil.copytree(ROOT / "updatenet", workspace / "updatenet")
    for name in ("support/progress.py", "cli/viewing.py", "report/style.py"):
        with (workspace / "updatenet" / name).open("a") as file:
            file.write("# An edit.\n")
    status = json.loads(run(workspace, "dvc", "status", "--json"))
    assert status == {"report": [{"changed deps": {"updatenet/report": "modified"}}]}
