"""A variant's own workspace, which shares the inputs and the caches of the user's.

`dvc exp run --temp` would stash the user's files while it starts, and discard a killed stage's
scratch directory.
"""

import shutil
from pathlib import Path

from dvc.repo import Repo

from updatenet.pipeline.datasets import get_dataset_paths
from updatenet.pipeline.environment import run_command
from updatenet.pipeline.graph import open_repository
from updatenet.pipeline.params import load_params
from updatenet.pipeline.scratch import SCRATCH_ROOT, TRACK_CACHE_ROOT
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import remove_path, write_text

# With dvc.lock, a variant reuses pulled outputs, which the run cache does not list.
_COPIED_FILES = ("dvc.yaml", "dvc.lock", ".dvcignore", ".gitignore")


def create_variant_workspace(workspace: Path, directory: Path, params_text: str) -> None:
    """Create a DVC repository that runs the graph of `workspace` with other settings.

    Args:
        workspace: The user's workspace, as an absolute path. It provides the code, the datasets,
            DVC's cache with its run cache, and the track cache.
        directory: The new repository. Its content is replaced, except for its scratch space.
        params_text: Its params.yaml.
    """
    (directory / SCRATCH_ROOT).mkdir(parents=True, exist_ok=True)
    directory.parent.touch()  # scratch directories expire by their modification time
    for path in {*directory.iterdir(), directory / TRACK_CACHE_ROOT} - {directory / SCRATCH_ROOT}:
        remove_path(path)
    (workspace / TRACK_CACHE_ROOT).mkdir(exist_ok=True)
    (directory / TRACK_CACHE_ROOT).symlink_to(workspace / TRACK_CACHE_ROOT)

    write_text(directory / "params.yaml", params_text)
    for name in _COPIED_FILES:
        if (workspace / name).exists():
            shutil.copyfile(workspace / name, directory / name)
    run_command(directory, "git", "init", "--quiet")
    (directory / ".dvc").mkdir()
    with open_repository(workspace) as source, open_repository(directory) as repository:
        _share_cache(source, repository)
        outputs = {Path(out.fs_path) for out in repository.index.outs}
        dependencies = {Path(dep.fs_path) for dep in repository.index.deps if dep.is_in_repo}
        root = Path(repository.root_dir)
    _link_inputs(workspace, root, dependencies, outputs)
    for path in get_dataset_paths(load_params(root / "params.yaml")).values():
        if not (root / path).exists() and not _overlaps_output(root / path, outputs):
            raise UpdateNetError(f"{path}: no such dataset; run `updatenet link` or `dvc pull`")


def _share_cache(source: Repo, repository: Repo) -> None:
    with repository.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
        config["cache"].update(dir=source.cache.local_cache_dir, type="reflink,hardlink,copy")
        if group := source.config["cache"].get("shared"):
            config["cache"]["shared"] = group


def _overlaps_output(path: Path, outputs: set[Path]) -> bool:
    return any(output.is_relative_to(path) or path.is_relative_to(output) for output in outputs)


def _link_inputs(workspace: Path, root: Path, dependencies: set[Path], outputs: set[Path]) -> None:
    """Link each entry of `workspace` that holds no output, and the inputs within the others."""
    entries = {root / path.name for path in workspace.iterdir() if path.suffix != ".dvc"}
    for path in sorted(entries | dependencies):  # a directory precedes its content
        target = workspace / path.relative_to(root)
        if not _overlaps_output(path, outputs) and not path.exists() and target.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
