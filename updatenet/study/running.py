"""Running a study's variants through DVC, whose run cache restores the stages that they share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock

from updatenet.pipeline.processes import REPRODUCE, Log, run_module
from updatenet.study.experiments import save_experiment
from updatenet.study.planning import Study, Variant
from updatenet.study.workspaces import create_variant_workspace
from updatenet.support.errors import UpdateNetError

SHARED_DIRECTORY = "shared"
# DVC's bookkeeping, which concerns a temporary repository, and errors, which are raised.
_OMITTED_OUTPUT = re.compile(r"> python|\w+ lock file|error: ")


def prepare_study(
    study: Study,
    log: Log = print,
    environment: Mapping[str, str] | None = None,
    canceled: Event | None = None,
) -> None:
    """Extract the stores and track the baselines that the variants share, if there are several.

    Args:
        study: From `plan_study`.
        log: Receives each line of output.
        environment: Additional variables for the stages, such as `CUDA_VISIBLE_DEVICES`.
        canceled: Setting it kills the stages, and raises `CancelledError`.
    """
    if len(study.variants) > 1:
        with _open_workspace(study, SHARED_DIRECTORY, study.variants[0]) as directory:
            targets = f"select-test@{study.test}", "extract@s1"
            _run_module(directory, (REPRODUCE, *targets), log, environment, canceled)
            _run_module(
                directory, ("tasks.track_baselines", study.test), log, environment, canceled
            )


def run_variant(
    study: Study,
    variant: Variant,
    log: Log = print,
    environment: Mapping[str, str] | None = None,
    canceled: Event | None = None,
) -> str:
    """Train and score `variant`, and return the name of its DVC experiment.

    Calls for different variants can run at once, after `prepare_study` has returned.

    Args:
        study: From `plan_study`.
        variant: One of `study.variants`.
        log: Receives each line of output.
        environment: Additional variables for the stages, such as `CUDA_VISIBLE_DEVICES`.
        canceled: Setting it kills the stages, and raises `CancelledError`.
    """
    with _open_workspace(study, variant.name, variant) as directory:
        _run_module(directory, (REPRODUCE, f"evaluate@{study.test}"), log, environment, canceled)
        save_experiment(study.workspace, directory, name := study.get_experiment_name(variant))
    return name


@contextmanager
def _open_workspace(study: Study, name: str, variant: Variant) -> Iterator[Path]:
    directory = study.scratch_directory / name
    with FileLock(f"{directory}.lock"):
        create_variant_workspace(study.workspace, directory, study.params_texts[variant.name])
        yield directory


def _run_module(
    directory: Path,
    arguments: tuple[str, ...],
    log: Log,
    environment: Mapping[str, str] | None,
    canceled: Event | None,
) -> None:
    def log_line(line: str) -> None:
        if not _OMITTED_OUTPUT.match(line):
            log(line)

    try:
        run_module(directory, arguments, log_line, environment, canceled)
    except UpdateNetError as error:  # the inputs in `directory` are links to the user's
        raise UpdateNetError(str(error).replace(f"{directory}/", "")) from error
