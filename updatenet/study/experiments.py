"""Recording a variant's result as a DVC experiment of the user's workspace."""

from functools import partial
from pathlib import Path

from dvc.repo.experiments.refs import ExpRefInfo

from updatenet.pipeline.environment import list_identity_options, run_command
from updatenet.pipeline.graph import open_repository


def save_experiment(workspace: Path, directory: Path, name: str) -> None:
    """Commit the result of a variant, and replace any experiment `name` on the current commit.

    `dvc exp save` would commit the links that `directory` has in place of the user's files.

    Args:
        workspace: The user's workspace. Its index and working tree are not modified.
        directory: The variant's workspace, which provides the settings, dvc.lock and the outputs.
        name: The experiment's name.
    """
    with open_repository(directory) as repository:
        outputs = [(Path(out.fs_path), out.use_cache) for out in repository.index.outs]
    paths = {path.with_name(".gitignore") if is_cached else path for path, is_cached in outputs}
    files = ["params.yaml", "dvc.lock", *(str(path) for path in paths if path.exists())]

    def run_git(*arguments: str, cwd: Path = workspace, **variables: str) -> str:
        return run_command(cwd, "git", *arguments, **variables).decode().strip()

    run_with_index = partial(run_git, GIT_INDEX_FILE=str(directory / ".git/experiment-index"))
    head, git_directory = run_git("rev-parse", "HEAD", "--absolute-git-dir").splitlines()
    run_with_index("read-tree", head)
    run_with_index("add", "--update")
    run_with_index("add", "--force", "--", *files, cwd=directory, GIT_DIR=git_directory)
    arguments = "commit-tree", "-p", head, "-m", f"Run {name}", run_with_index("write-tree")
    commit = run_git(*list_identity_options(workspace), *arguments)
    run_git("update-ref", str(ExpRefInfo(head, name)), commit)
