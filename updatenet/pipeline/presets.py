"""The settings that a preset and a new workspace's datasets imply."""

from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from updatenet.evaluation.registry import BENCHMARKS
from updatenet.pipeline.datasets import SINGLE_DATASET, TRAINING_SPLITS, Datasets, get_link_path
from updatenet.pipeline.params import build_stage_chain, read_yaml
from updatenet.pipeline.template import ASSETS, TEMPLATE
from updatenet.support.errors import UpdateNetError, validate_choice

PRESETS = ("demo", "paper")
PAPER_TESTS = ("vot2016", "vot2018", "lasot", "trackingnet")
RESET_TEST = "test-reset"  # for the report's EAO figures


def build_preset_settings(preset: str, datasets: Datasets) -> dict[str, Any]:
    """Return the values, by dotted key, that differ from those of the template's params.yaml.

    Args:
        preset: One of `PRESETS`.
        datasets: The datasets to link. If empty, the demo preset generates clips.
    """
    settings = _build_dataset_settings(validate_choice("preset", preset, PRESETS), datasets)
    return settings | read_yaml(ASSETS / "paper.yaml") if preset == "paper" else settings


def list_default_settings(params_path: Path) -> dict[str, Any]:
    """Return, by dotted key, the default of each setting that still has the demo's value."""
    values, defaults = read_yaml(params_path), read_yaml(TEMPLATE / "params.yaml")
    demo = read_yaml(ASSETS / "demo.yaml")
    demo["stages"], tests = build_stage_chain(demo["stages"]), values["tests"]

    def get_value(section: Any, dotted_key: str) -> Any:
        return reduce(getitem, dotted_key.split("."), section)

    changes = {
        key: get_value(defaults, key)
        for key, value in demo.items()
        if key != "tests" and get_value(values, key) == value
    }
    if tests.keys() == demo["tests"].keys():  # their paths may be the user's
        changes[f"tests.{RESET_TEST}"] = _build_test_settings(RESET_TEST, tests["test"]["path"])
    return changes


def _build_dataset_settings(preset: str, datasets: Datasets) -> dict[str, Any]:
    link_paths = {name: get_link_path(name, dataset) for name, dataset in datasets.items()}
    if single_path := link_paths.pop(SINGLE_DATASET, None):
        link_paths = dict.fromkeys((*TRAINING_SPLITS, "test"), single_path) | link_paths
    test_names = [name for name in link_paths if name not in TRAINING_SPLITS]
    if preset == "demo" and not datasets:
        return dict(read_yaml(ASSETS / "demo.yaml"))
    if preset == "demo" and not (test_names and link_paths.keys() >= set(TRAINING_SPLITS)):
        raise UpdateNetError(
            "give --data, or --train, --val and --test together, or none of them for the demo"
        )
    tests = {
        name: _build_test_settings(name, link_paths.get(name, f"data/{name}"))
        for name in test_names or PAPER_TESTS
    }
    if preset == "demo" and "test" in tests and RESET_TEST not in map(str.lower, tests):
        tests[RESET_TEST] = _build_test_settings(RESET_TEST, tests["test"]["path"])
    paths = {f"data.{name}.path": link_paths.get(name, f"data/{name}") for name in TRAINING_SPLITS}
    return {"generate": {}, "tests": tests, **paths}


def _build_test_settings(name: str, path: str) -> dict[str, str]:
    if name.lower() == RESET_TEST:
        return {"path": path, "protocol": "reset", "benchmark": "vot"}
    if name.lower() in BENCHMARKS:
        return {"path": path, "protocol": "auto", "benchmark": name.lower()}
    return {"path": path, "protocol": "multi-start", "benchmark": "auto"}
