"""Linking a user's datasets into a workspace."""

from collections.abc import Collection, Mapping
from pathlib import Path

from updatenet.data.discovery import discover_sequences
from updatenet.data.split_file import SPLIT_FILE, update_split_file
from updatenet.pipeline.editing import format_document, parse_document, update_params
from updatenet.pipeline.links import create_link, validate_link_path
from updatenet.pipeline.listing import extend_graph
from updatenet.pipeline.params import Params, load_params
from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.files import remove_path, write_text

TRAINING_SPLITS = ("train", "val")
SINGLE_DATASET = "--data"  # not a valid name of a test set
# A dataset's directory or zip, by name: "train", "val", a test set's, or `SINGLE_DATASET`.
Datasets = Mapping[str, Path]


def parse_datasets(
    train: Path | None, val: Path | None, tests: list[str], data: Path | None = None
) -> Datasets:
    """Parse `--train`, `--val`, each `--test [NAME=]PATH` and `--data`, which need sequences."""
    datasets = {name: path for name, path in {"train": train, "val": val}.items() if path}
    for text in tests:
        name, _, path = ("", "", text) if Path(text).exists() else text.partition("=")
        name, path = (name or "test", path) if path else ("test", text)
        if name.lower() in (*TRAINING_SPLITS, *map(str.lower, datasets)):
            raise UpdateNetError(f"--test {text}: give each test set a unique name, as NAME=PATH")
        datasets[name] = Path(path).expanduser()
    if data and not {*TRAINING_SPLITS, "test"}.isdisjoint(map(str.lower, datasets)):
        raise UpdateNetError(
            "--data provides train, val and test; remove --train and --val, and name each further "
            "test set, as --test NAME=PATH"
        )
    for name, dataset in datasets.items():
        discover_sequences(dataset, name if name in TRAINING_SPLITS else "test")
    if data:
        discover_sequences(data)
        datasets[SINGLE_DATASET] = data
    return datasets


def get_link_path(name: str, dataset: Path) -> str:
    """Return the default location of a dataset's link. Readers detect a zip by its suffix."""
    path = "data/all" if name == SINGLE_DATASET else f"data/{name}"
    return f"{path}.zip" if _is_zip(dataset) else path


def get_dataset_paths(params: Params) -> dict[str, Path]:
    """Return each dataset's configured path, by name."""
    tests = {name: test.path for name, test in params.tests.items()}
    return tests | {"train": params.data.train.path, "val": params.data.val.path}


def list_linked_outputs(workspace: Path, params: Params) -> list[str]:
    """Return the `generate` entries whose output is a symbolic link, which DVC would overwrite."""
    return [name for name in params.generate if (workspace / "data" / name).is_symlink()]


def link_datasets(workspace: Path, datasets: Datasets) -> None:
    """Link `datasets` into `workspace`, and remove every linked path from DVC's outputs."""
    params = load_params(workspace / "params.yaml")
    old_paths, datasets = get_dataset_paths(params), dict(datasets)
    single_dataset = datasets.pop(SINGLE_DATASET, None)
    datasets = {_match_name(name, old_paths): path for name, path in datasets.items()}
    new_paths = _assign_link_paths(old_paths, datasets)
    if single_dataset:
        new_paths |= _link_single_dataset(workspace, single_dataset, params, datasets.keys())
    targets = {
        new_paths[name]: dataset.resolve()
        for name, dataset in datasets.items()
        if (workspace / new_paths[name]).resolve() != dataset.resolve()
    }
    replaced = [name for name in params.generate if Path("data", name) in targets]
    if single_dataset:  # the generated clips that no dataset uses any longer
        unused_paths = set(old_paths.values()).difference(new_paths.values(), targets)
        replaced += [name for name in params.generate if Path("data", name) in unused_paths]
    generated = [Path("data", name) for name in replaced if _is_generated(workspace, name)]
    for path, target in targets.items():
        if target.is_relative_to(workspace.resolve() / path):
            raise UpdateNetError(f"{target}: is inside {path}, which its link replaces; move it")
        if path not in generated:
            validate_link_path(workspace / path, target)

    # A path must be removed from DVC's outputs before it becomes a link.
    changes: dict[str, object] = {
        f"{'data' if name in TRAINING_SPLITS else 'tests'}.{name}.path": path.as_posix()
        for name, path in new_paths.items()
        if path != old_paths[name]
    }
    if removed_names := {*replaced, *list_linked_outputs(workspace, params)}:
        changes["generate"] = {
            name: dict(clips)
            for name, clips in params.generate.items()
            if name not in removed_names
        }
    update_params(workspace / "params.yaml", changes)
    _remove_output_records(workspace, removed_names)
    for path in generated:
        remove_path(workspace / path)
    for path, target in targets.items():
        create_link(workspace / path, target)


def _link_single_dataset(
    workspace: Path, dataset: Path, params: Params, excluded_names: Collection[str]
) -> dict[str, Path]:
    """Link and split `dataset`, and return the new path of each dataset that it provides."""
    path, old_paths = Path(get_link_path(SINGLE_DATASET, dataset)), get_dataset_paths(params)
    link = workspace / path
    previous_target = link.readlink() if link.is_symlink() else None
    create_link(link, dataset.resolve())
    try:
        update_split_file(workspace, path, params.seed)
    except UpdateNetError:
        if previous_target:
            create_link(link, previous_target)
        elif link.is_symlink():
            link.unlink()
        raise
    if SPLIT_FILE not in (workspace / "dvc.yaml").read_text("utf-8"):
        extend_graph(workspace, "split-dataset.yaml")
    names = [name for name in params.tests if old_paths[name] == old_paths.get("test")]
    return {name: path for name in (*TRAINING_SPLITS, *names) if name not in excluded_names}


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _match_name(name: str, paths: Mapping[str, Path]) -> str:
    """Return the key of `paths` that equals `name` in any letter case."""
    matches = [key for key in paths if key.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else validate_choice("dataset", name, paths)


def _assign_link_paths(paths: Mapping[str, Path], datasets: Datasets) -> dict[str, Path]:
    """Return the path of every dataset once `datasets` are linked.

    Datasets can share a path, as `test-reset` does with `test`. They follow the dataset that the
    path is named after, unless they are in `datasets` themselves.
    """
    new_paths = dict(paths)
    for name, dataset in datasets.items():
        path = paths[name]
        dependents = [other for other in paths if other != name and paths[other] == path]
        is_owner = not dependents or path.stem == name
        if not is_owner or _is_zip(path) != _is_zip(dataset):
            new_paths[name] = Path(get_link_path(name, dataset))
        if is_owner:
            new_paths |= {other: new_paths[name] for other in dependents if other not in datasets}
    return new_paths


def _is_generated(workspace: Path, name: str) -> bool:
    """Return whether `data/NAME` is a directory with exactly the content that dvc.lock records."""
    path = workspace / "data" / name
    if path.is_symlink() or not path.exists():
        return False
    from dvc.repo import Repo

    with Repo(str(workspace)) as repo:
        (output,) = repo.find_outs_by_path(str(path.absolute()))
        return not output.changed_checksum()


def _remove_output_records(workspace: Path, names: set[str]) -> None:
    """Remove DVC's records of `generate@NAME`: in dvc.lock, its state and data/.gitignore."""
    lock_path, ignore_path = workspace / "dvc.lock", workspace / "data/.gitignore"
    if names and lock_path.exists():
        lock, comments = parse_document(lock_path.read_text("utf-8"), lock_path)
        for name in names:
            lock.get("stages", {}).pop(f"generate@{name}", None)
        write_text(lock_path, format_document(lock, comments))
        from dvc.repo import Repo

        # `dvc checkout` deletes the paths that it once checked out and that are no longer outputs.
        with Repo(str(workspace)) as repo, repo.state.links as checked_out_paths:
            for name in names:
                checked_out_paths.pop(str(Path("data", name)), None)
    if names and ignore_path.exists():
        lines = ignore_path.read_text("utf-8").splitlines(keepends=True)
        write_text(ignore_path, "".join(line for line in lines if line.strip()[1:] not in names))
