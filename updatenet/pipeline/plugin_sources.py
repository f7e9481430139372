"""The source of a user's tracker, rule or objective, as a path inside the workspace."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from updatenet.pipeline.editing import update_params
from updatenet.pipeline.links import create_link
from updatenet.pipeline.params import Params, load_params
from updatenet.support.errors import UpdateNetError
from updatenet.support.plugins import (
    add_import_root,
    find_import_root,
    is_plugin_path,
    list_import_roots,
)

# Not the workspace's top level, where a package named `models` or `data` would be a DVC output.
PLUGIN_DIRECTORY = Path("plugins")


def add_plugin_import_roots(params: Params) -> None:
    """Make the user's classes importable. The working directory is the workspace."""
    for code, import_paths in _list_plugins(params).values():
        for import_path in import_paths:
            add_import_root(code, import_path)


def share_plugins_with_cluster(params: Params) -> None:
    """Make the user's classes importable on `resources.cluster`. Local workers inherit them."""
    plugins = [(code, path) for code, paths in _list_plugins(params).values() for path in paths]
    if plugins and params.resources.cluster not in (None, "local"):
        from updatenet.pipeline.cluster_imports import register_import_roots

        directories = [root for code, path in plugins for root in list_import_roots(code, path)]
        register_import_roots(params.resources.cluster, directories, [path for _, path in plugins])


def link_plugin_sources(workspace: Path) -> Params:
    """Set `tracker.code` and `rule.code` to relative paths that define the configured classes.

    A source outside `workspace` is linked into `PLUGIN_DIRECTORY`. Returns the new settings.
    """
    params_path, changes = workspace / "params.yaml", {}
    params = load_params(params_path)
    for key, (code, import_paths) in _list_plugins(params).items():
        sources = {_link_source(workspace, key, code, path) for path in import_paths}
        if len(sources) > 1:
            raise UpdateNetError(
                f"params.yaml: {key} is one path, so define {' and '.join(import_paths)} in the "
                "same file or package"
            )
        if sources - {code}:
            changes[key] = sources.pop().as_posix()
    update_params(params_path, changes)
    return load_params(params_path) if changes else params


def _list_plugins(params: Params) -> dict[str, tuple[Path, list[str]]]:
    """Return each `code` setting's value, and the import paths that it must define."""

    def select_import_paths(*names: str | None) -> list[str]:
        return [name for name in names if name and is_plugin_path(name)]

    tracker, rule = params.tracker, params.rule
    return {
        "tracker.code": (tracker.code, select_import_paths(tracker.family)),
        "rule.code": (rule.code, select_import_paths(rule.kind, params.train.objective)),
    }


def _link_source(workspace: Path, key: str, code: Path, import_path: str) -> Path:
    """Return the path, relative to `workspace`, of the source that defines `import_path`."""
    workspace = Path(os.path.abspath(workspace))  # noqa: PTH100 (symlinks must stay unresolved)
    source = _find_source(workspace, code, import_path)
    if source is None or (root := find_import_root(source, import_path)) is None:
        raise UpdateNetError(
            f"params.yaml: {import_path}: no such module; put its file in the workspace, or set "
            f"{key} to its path"
        )
    if root.is_relative_to(workspace):
        return source.relative_to(workspace)
    top_level = source.relative_to(root).parts[0]
    create_link(workspace / PLUGIN_DIRECTORY / top_level, root / top_level)
    return PLUGIN_DIRECTORY / source.relative_to(root)


def _find_source(workspace: Path, code: Path, import_path: str) -> Path | None:
    """Return `code` if it defines `import_path`; otherwise the source that Python finds."""
    for path in (workspace / code, code):
        if find_import_root(code, import_path) and path.exists():
            return Path(os.path.abspath(path))  # noqa: PTH100
    top_level, *submodules = import_path.partition(":")[0].split(".")
    directories = [workspace, workspace / PLUGIN_DIRECTORY, Path.cwd(), *sys.path]
    importlib.invalidate_caches()
    spec = PathFinder.find_spec(top_level, list(map(str, directories)))
    if (spec := spec or importlib.util.find_spec(top_level)) is None:
        return None
    packages = [Path(location) for location in spec.submodule_search_locations or ()]
    if spec.origin:
        return packages[0] if packages else Path(spec.origin)
    # A namespace package is any directory, so only the module inside it is the source.
    modules = [package.joinpath(*submodules) for package in packages]
    paths = [path for module in modules for path in (module.with_suffix(".py"), module)]
    return next((path for path in paths if submodules and path.exists()), None)
