"""Python modules as child processes, which end with their parent and report by exit code."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

from updatenet.pipeline.environment import build_stage_environment
from updatenet.support.errors import BAD_INPUT, UpdateNetError

Log = Callable[[str], None]
REPRODUCE = "updatenet.pipeline.reproduce"
UP_TO_DATE = 3  # the exit code of `REPRODUCE` where DVC finds nothing to do
POLL_SECONDS = 0.1


def start_module(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[str]:
    """Start `python -m ARGUMENTS` in its own process group, which is killed when stdin closes.

    Args:
        environment: Additional variables.
        options: For `subprocess.Popen`.
    """
    return subprocess.Popen(
        [sys.executable, "-m", "updatenet.pipeline.supervisor", *arguments],
        env={**build_stage_environment(), "PYTHONUNBUFFERED": "1", **(environment or {})},
        stdin=subprocess.PIPE,
        process_group=0,
        errors="backslashreplace",
        **options,
    )


def run_module(
    directory: Path,
    arguments: Sequence[str],
    log: Log,
    environment: Mapping[str, str] | None = None,
    canceled: Event | None = None,
) -> bool:
    """Run `python -m ARGUMENTS` in `directory`. Return False if it exits with `UP_TO_DATE`.

    Args:
        log: Receives each line of output.
        environment: Additional variables.
        canceled: Setting it kills the process and its descendants.

    Raises:
        UpdateNetError: The exit code is `BAD_INPUT`. The message is the last line of output.
        OSError: Any other failure, which a retry may not repeat.
        CancelledError: `canceled` was set.
    """
    canceled, last_line = canceled or Event(), ""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_module(arguments, environment, cwd=directory, **pipes) as process:
        Thread(target=_clean_up_group, args=(process, canceled), daemon=True).start()
        for last_line in filter(None, map(str.rstrip, process.stdout or ())):
            log(last_line)
        process.wait()  # leaving the block closes stdin
    if process.returncode in (0, UP_TO_DATE):
        return process.returncode == 0
    if canceled.is_set():
        raise CancelledError
    message = last_line.removeprefix("error: ")
    if process.returncode == BAD_INPUT:
        raise UpdateNetError(message)
    if process.returncode < 0:
        message = f"{' '.join(arguments)} was killed by signal {-process.returncode}"
    raise OSError(message)


def _clean_up_group(process: subprocess.Popen[str], canceled: Event) -> None:
    """Stop `process` once `canceled` is set. After any exit, kill the children that it leaves."""
    while process.poll() is None:
        if canceled.wait(POLL_SECONDS) and process.stdin:
            process.stdin.close()
            process.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
