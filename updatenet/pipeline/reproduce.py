"""`dvc repro` through DVC's API, as a process whose exit code is the outcome.

DVC releases its repository lock while a stage's command runs, and rereads dvc.lock under that lock
before it writes the stage's entry. Several of these processes can therefore share a workspace.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path

import dvc.stage.run
from dvc.exceptions import ReproductionError
from dvc.lock import LockError
from dvc.stage.exceptions import StageCmdFailedError

from updatenet.pipeline.graph import open_repository
from updatenet.pipeline.processes import UP_TO_DATE
from updatenet.support.errors import BAD_INPUT, UpdateNetError, handle_cli_errors


class _CommandError(StageCmdFailedError):
    """DVC's own exception has the command's exit code only in its message."""

    def __init__(self, command: str, exit_code: int) -> None:
        super().__init__(command, exit_code)
        self.exit_code = exit_code


def reproduce_stages(targets: list[str], single_item: bool) -> int:
    """Bring `targets` up to date in the working directory, and return an exit code.

    Args:
        single_item: whether to leave out the stages upstream of `targets`.
    """
    dvc.stage.run.StageCmdFailedError = _CommandError
    with open_repository(Path.cwd()) as repository:
        repository.scm_context.quiet = True
        try:
            return 0 if repository.reproduce(targets, single_item=single_item) else UP_TO_DATE
        except ReproductionError as error:
            cause = error.__cause__
            if isinstance(cause, _CommandError) and cause.exit_code == BAD_INPUT:
                return BAD_INPUT  # the command has printed the reason
            is_transient = isinstance(cause, _CommandError | LockError | OSError)
            error_class = OSError if is_transient else UpdateNetError
            raise error_class(" ".join(str(cause).split())) from error


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--single-item", action="store_true")
    with handle_cli_errors():
        sys.exit(reproduce_stages(**vars(parser.parse_args())))
