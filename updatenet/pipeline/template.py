"""The files that a workspace is created from, and the record of which version it has."""

from pathlib import Path
from typing import NoReturn

from updatenet.support.errors import UpdateNetError, handle_cli_errors
from updatenet.support.files import read_json

LIBRARY = Path(__file__).resolve().parents[1]
ASSETS = LIBRARY / "assets"
# A wheel has the workspace files inside the package; a checkout has them beside it.
TEMPLATE = LIBRARY / "template" if (LIBRARY / "template").is_dir() else LIBRARY.parent
# The template files as a workspace last received them: the base of the next three-way merge.
TEMPLATE_RECORD = Path(".updatenet/template.json")

_COPIED_FILES = ("dvc.yaml", "params.yaml", "prefect.yaml", "prefect.toml", "flows/*.py")
_IGNORED = "__pycache__/\n/scratch/\n/dvc_plots/\n.DS_Store\n"


def read_template_files() -> dict[str, str]:
    """Return the text of each file of a new workspace, by relative path."""
    paths = [path for pattern in _COPIED_FILES for path in sorted(TEMPLATE.glob(pattern))]
    return {
        **{path.relative_to(TEMPLATE).as_posix(): path.read_text("utf-8") for path in paths},
        ".gitignore": _IGNORED,
        ".dvcignore": f"{_IGNORED}/updatenet/support/progress.py\n",
    }


def read_base_files(workspace: Path) -> dict[str, str]:
    """Return the template files that `workspace` is based on. Version 0.2.0 wrote no record."""
    path = workspace / TEMPLATE_RECORD
    try:
        return read_json(path if path.exists() else ASSETS / "template-0.2.0.json")
    except ValueError as error:
        raise UpdateNetError(f"{path}: invalid JSON; restore it with `git checkout`") from error


def require_current_workspace(workspace: Path = Path()) -> None:
    """Raise UpdateNetError if `workspace` is based on another template than the installed one."""
    if workspace.resolve() == TEMPLATE or not (workspace / "dvc.yaml").exists():
        return
    if read_base_files(workspace) != read_template_files():
        raise UpdateNetError(
            "this workspace was created by another version of updatenet; run `updatenet link`"
        )


def report_missing_import(name: str) -> NoReturn:
    """The `__getattr__` of a module from which an outdated workspace's flows/ imports `name`."""
    if not name.startswith("_") and Path("flows/train_stages.py").exists():
        with handle_cli_errors():
            require_current_workspace()
    raise AttributeError(name)
