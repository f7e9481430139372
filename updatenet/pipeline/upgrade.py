"""Bringing a workspace up to the installed version, with the user's values and edits preserved."""

import contextlib
import hashlib
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from updatenet.pipeline.editing import assign_params, format_document, parse_document
from updatenet.pipeline.environment import run_command
from updatenet.pipeline.merging import merge_comments, merge_file
from updatenet.pipeline.params import COLLECTION_KEYS, Params, read_yaml, validate_params
from updatenet.pipeline.template import TEMPLATE_RECORD, read_base_files, read_template_files
from updatenet.support.errors import UpdateNetError, print_warning
from updatenet.support.files import write_json, write_text

PARAMS = "params.yaml"


def upgrade_workspace(workspace: Path) -> list[str]:
    """Merge the installed template into `workspace`, and add missing keys to its params.yaml.

    Returns:
        A description of each conflict. The user's version of such a file is in a backup.
    """
    base_files, template_files = read_base_files(workspace), read_template_files()
    user_files = {
        name: (workspace / name).read_text("utf-8")
        for name in base_files | template_files
        if (workspace / name).exists()
    }
    # Everything is merged before anything is written, so that invalid input changes nothing.
    merged_files = {
        PARAMS: (_merge_params(workspace, base_files[PARAMS], template_files[PARAMS]), list[str]())
    }
    for name, template in template_files.items():
        if name not in base_files and name not in user_files:
            merged_files[name] = template, []
        elif name in user_files and name != PARAMS:
            base = base_files.get(name, "")
            merged_files[name] = merge_file(name, base, user_files[name], template)
    if base_files != template_files:
        _restore_deleted_outputs(workspace)

    conflicts = []
    for name, (text, locations) in merged_files.items():
        if locations:
            backup = _get_backup_path(workspace / name)
            write_text(backup, user_files[name])
            conflicts.append(
                f"{name}: you and this version both changed {', '.join(locations)}; your version "
                f"is now {backup}, so apply that edit to {name} again"
            )
        if text != user_files.get(name):
            write_text(workspace / name, text)
            print(f"Updated {name}")
    for name in base_files.keys() - template_files.keys():
        if user_files.get(name) == base_files[name]:
            (workspace / name).unlink()
    write_json(workspace / TEMPLATE_RECORD, template_files)
    return conflicts


def _get_backup_path(path: Path) -> Path:
    paths = (Path(f"{path}.orig{index or ''}") for index in itertools.count())
    return next(backup for backup in paths if not os.path.lexists(backup))


def _merge_params(workspace: Path, base: str, template: str) -> str:
    """Return `template` with the user's values and comments. A changed default changes no value."""
    path = workspace / PARAMS
    user = path.read_text("utf-8")
    base_values, base_comments = parse_document(base, path)
    user_values, user_comments = parse_document(user, path)
    values, comments = parse_document(template, path)
    params = validate_params(user_values, path)
    settings = dict(_iter_settings(user_values))
    if base == template and settings.keys() >= dict(_iter_settings(values)).keys():
        return user
    if not (workspace / TEMPLATE_RECORD).exists():
        defaults = dict(_iter_settings(values))
        base_settings = {
            key: value for key, value in _iter_settings(base_values) if defaults.get(key) is None
        }
        settings |= dict.fromkeys(
            _list_settings_to_empty(workspace, params, settings, base_settings)
        )
    assign_params(values, settings, path)
    return format_document(values, merge_comments(base_comments, user_comments, comments))


def _iter_settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting. A collection is one setting."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key in COLLECTION_KEYS:
            yield key, value or {}
        elif isinstance(value, dict) and prefix in ("", "data."):
            yield from _iter_settings(value, f"{key}.")
        elif value is not None or prefix not in ("", "data."):
            yield key, value


def _list_settings_to_empty(
    workspace: Path, params: Params, settings: Mapping[str, Any], base: Mapping[str, Any]
) -> list[str]:
    """Return the settings of version 0.2.0 that become null without changing what is trained.

    That version listed a value for every rule and objective, and ignored those that did not apply.

    Args:
        workspace: The directory that the paths in `params` are relative to.
        params: The user's validated settings.
        settings: The same, by dotted key.
        base: The values in version 0.2.0 of the settings that are now null by default.
    """
    unread = _list_unread_settings(workspace, params)
    if "train.loss" in unread:  # only the objective that reads it applied weight decay
        unread.append("train.weight_decay")
    changed = [key for key in base if settings.get(key) not in (None, base[key])]
    for key in changed:
        if key in unread:
            print_warning(f"{PARAMS}: emptied {key} ({settings[key]}), which the rule never read")
    # The default rate differs between rules, so it is retained for a rule that was set by name.
    retained = changed if params.rule.kind == "auto" else [*changed, "rule.rate"]
    return [key for key in base if key in unread or key not in retained]


def _list_unread_settings(workspace: Path, params: Params) -> list[str]:
    from updatenet.pipeline.rule_settings import list_unread_settings

    try:
        with contextlib.chdir(workspace):
            return list_unread_settings(params)
    except UpdateNetError as error:  # a clone has no weights until `dvc pull`
        print_warning(f"{PARAMS}: kept every setting that you changed, even if unread: {error}")
        return []


def _restore_deleted_outputs(workspace: Path) -> None:
    """Restore the outputs that DVC deleted before a stage refused the outdated workspace."""
    if not (workspace / "dvc.lock").exists():
        return
    stages = (read_yaml(workspace / "dvc.lock") or {}).get("stages", {}).values()
    hashes = {
        output["path"]: output.get("md5")
        for stage in stages
        for output in stage.get("outs", ())
        if not os.path.lexists(workspace / output["path"])
    }
    for name, expected_hash in hashes.items():  # metrics and plots are in git, not in DVC's cache
        with contextlib.suppress(OSError):
            content = run_command(workspace, "git", "show", f"HEAD:./{name}")
            if hashlib.md5(content, usedforsecurity=False).hexdigest() == expected_hash:
                write_text(workspace / name, content.decode())
    if hashes:
        with contextlib.suppress(OSError):  # a clone has no cache until `dvc pull`
            command = "-m", "dvc", "checkout", "--allow-missing", *hashes
            run_command(workspace, sys.executable, *command)
