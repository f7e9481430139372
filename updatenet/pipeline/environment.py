"""The environment for DVC and Prefect commands started from Python."""

import os
import subprocess
import sys
from pathlib import Path

from updatenet.pipeline.template import report_missing_import

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def build_stage_environment() -> dict[str, str]:
    """Return an environment in which `python`, which the stages run, is this interpreter."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return {**os.environ, **NO_TELEMETRY, "PATH": path}


def run_command(directory: Path, *command: str, **variables: str) -> bytes:
    """Run `command` in `directory` and return its stdout. Raises OSError if it fails.

    Args:
        variables: Additional environment variables.
    """
    environment = build_stage_environment() | variables
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())
        raise OSError(f"`{' '.join(command)}` failed: {message}")
    return result.stdout


def list_identity_options(repository: Path) -> list[str]:
    """Return the options that let git commit in `repository` if the user has no identity."""
    try:
        run_command(repository, "git", "var", "GIT_AUTHOR_IDENT")
    except OSError:
        return ["-c", "user.name=updatenet", "-c", "user.email="]
    return []


__getattr__ = report_missing_import
