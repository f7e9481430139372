"""Creating a workspace, and linking one to this installation and to its datasets."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import Any

from updatenet.pipeline.datasets import (
    TRAINING_SPLITS,
    Datasets,
    get_dataset_paths,
    link_datasets,
)
from updatenet.pipeline.editing import edit_params, parse_overrides, update_params
from updatenet.pipeline.environment import list_identity_options, run_command
from updatenet.pipeline.links import create_link
from updatenet.pipeline.listing import has_ignored_frames, ignore_frames
from updatenet.pipeline.params import load_params
from updatenet.pipeline.plugin_sources import link_plugin_sources
from updatenet.pipeline.presets import build_preset_settings, list_default_settings
from updatenet.pipeline.template import (
    LIBRARY,
    TEMPLATE,
    TEMPLATE_RECORD,
    read_template_files,
)
from updatenet.pipeline.upgrade import upgrade_workspace
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import remove_path, write_json, write_text


def create_workspace(
    workspace: Path,
    preset: str,
    datasets: Datasets,
    weights: Path | None,
    family: str,
    stage_count: int | None,
    overrides: list[str],
) -> list[str]:
    """Create a git and DVC repository in the new or empty directory `workspace`.

    Args:
        workspace: The directory. It is left as it was if an error is raised.
        preset: "demo" or "paper".
        datasets: The datasets to link. If empty, the demo preset generates clips.
        weights: The tracker's weights, which are copied; None for the demo tracker.
        family: The value of `tracker.family`.
        stage_count: K; None for the default.
        overrides: `KEY=VALUE` settings, which are applied last.

    Returns:
        The options of `updatenet link` for the datasets that the preset still lacks.
    """
    changes = build_preset_settings(preset, datasets)
    existed = workspace.exists()
    if existed and (not workspace.is_dir() or any(workspace.iterdir())):
        raise UpdateNetError(f"{workspace}: is not empty; choose a new directory")
    weight_files = _list_weight_files(weights, family)
    changes |= _build_tracker_settings(weight_files, family)
    if stage_count:
        changes["stages"] = stage_count
    params_text = edit_params(TEMPLATE / "params.yaml", changes | parse_overrides(overrides))

    workspace.mkdir(parents=True, exist_ok=True)
    try:
        _populate_workspace(workspace, params_text, datasets, weight_files)
        if preset == "paper":
            ignore_frames(workspace)
        _validate_rule(workspace)
        _create_repository(workspace, weight_files)
    except BaseException:
        for path in list(workspace.iterdir()) if existed else [workspace]:
            remove_path(path)
        raise
    return _list_missing_dataset_options(workspace) if preset == "paper" else []


def link_workspace(workspace: Path, datasets: Datasets) -> None:
    """Upgrade `workspace`, and link it to this installation and to `datasets`."""
    from updatenet.pipeline.graph import remove_emptied_lock

    if not all((workspace / name).is_file() for name in ("dvc.yaml", "params.yaml")):
        raise UpdateNetError(f"{workspace}: not a workspace; create one with `updatenet init`")
    if workspace.resolve() == TEMPLATE:
        raise UpdateNetError(f"{workspace}: is updatenet's source; name a workspace")
    remove_emptied_lock(workspace)
    _link_library(workspace)
    errors = upgrade_workspace(workspace)
    try:
        if has_ignored_frames(workspace):
            ignore_frames(workspace)
        params_path = workspace / "params.yaml"
        was_demo = "train" in load_params(params_path).generate
        link_datasets(workspace, datasets)
        is_converted = was_demo and "train" not in load_params(params_path).generate
        if is_converted and (changes := list_default_settings(params_path)):
            update_params(params_path, changes)
            print(f"Restored the defaults that the demo overrides: {', '.join(changes)}")
        link_plugin_sources(workspace)
    except UpdateNetError as error:
        errors.append(str(error))
    if errors:
        raise UpdateNetError(". ".join(errors))


def _list_weight_files(weights: Path | None, family: str) -> tuple[Path, ...]:
    """Validate the tracker, and return the files to copy: none for the demo tracker's weights."""
    if weights is None and family == "auto":
        return ()
    from updatenet.trackers import load_tracker

    weight_files = load_tracker(weights, family).weight_files
    return weight_files if weights else ()


def _build_tracker_settings(weight_files: tuple[Path, ...], family: str) -> dict[str, Any]:
    changes = {} if family == "auto" else {"tracker.family": family}
    if weight_files:  # stages depend on this path, so it must cover every file
        is_single = len(weight_files) == 1
        changes["tracker.weights"] = f"weights/{weight_files[0].name}" if is_single else "weights"
    return changes


def _populate_workspace(
    workspace: Path, params_text: str, datasets: Datasets, weight_files: tuple[Path, ...]
) -> None:
    template_files = read_template_files()
    for name, text in (template_files | {"params.yaml": params_text}).items():
        write_text(workspace / name, text)
    write_json(workspace / TEMPLATE_RECORD, template_files)
    for file in weight_files:
        (workspace / "weights").mkdir(exist_ok=True)
        shutil.copyfile(file, workspace / "weights" / file.name)
    _link_library(workspace)
    link_datasets(workspace, datasets)
    link_plugin_sources(workspace)


def _link_library(workspace: Path) -> None:
    create_link(workspace / "updatenet", LIBRARY)
    create_link(workspace / "tasks", TEMPLATE / "tasks")


def _validate_rule(workspace: Path) -> None:
    """Validate the rule's settings, unless they are the defaults or the weights are missing."""
    with contextlib.chdir(workspace):
        params = load_params()
        is_named = params.rule.kind != "auto" or params.train.objective
        has_settings = is_named or params.rule.get_config() or params.get_objective_config()
        if has_settings and params.tracker.weights.exists():
            from updatenet.pipeline.rule_settings import validate_rule_settings

            validate_rule_settings(params)


def _create_repository(workspace: Path, weight_files: tuple[Path, ...]) -> None:
    dvc = sys.executable, "-m", "dvc"
    run_command(workspace, "git", "init", "--quiet")
    run_command(workspace, *dvc, "init", "--quiet")
    config = "[core]\n    analytics = false\n    check_update = false\n"
    write_text(workspace / ".dvc/config", config)
    if weight_paths := [f"weights/{file.name}" for file in weight_files]:
        run_command(workspace, *dvc, "add", "--quiet", *weight_paths)
    # `dvc exp run` and every diff need a first commit.
    identity = list_identity_options(workspace)
    run_command(workspace, "git", "add", "--all")
    run_command(workspace, "git", *identity, "commit", "--quiet", "-m", "Create the workspace")


def _list_missing_dataset_options(workspace: Path) -> list[str]:
    paths = get_dataset_paths(load_params(workspace / "params.yaml"))
    return [
        f"--{name} PATH" if name in TRAINING_SPLITS else f"--test {name}=PATH"
        for name in sorted(paths, key=lambda name: name not in TRAINING_SPLITS)
        if not (workspace / paths[name]).exists()
    ]
