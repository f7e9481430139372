"""What the report is about: the rule's kind, settings and size, and the code that produced it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from updatenet.pipeline.environment import run_command
from updatenet.report.data import ReportData
from updatenet.support.checkpoints import read_checkpoint
from updatenet.support.errors import format_truncated_list


def describe_provenance(report_data: ReportData) -> dict[str, str]:
    """Return the facts of the workspace in the working directory, by heading."""
    selection, record = report_data.selection, report_data.tests[0].record
    facts = _describe_checkpoint("Chosen rule", Path("models/best.pt"))
    if selection.rule not in (stages := list(report_data.params.stages)):
        facts |= _describe_checkpoint("Trained rule", Path(f"models/stages/{stages[-1]}.pt"))
    return facts | {
        "Tracker": f"{record['tracker']['family']} ({report_data.params.tracker.weights.name})",
        "Hardware": ", ".join(record["hardware"].values()),
        "Commit": f"{_describe_commit()}; updatenet {version('updatenet')}",
    }


def _describe_checkpoint(heading: str, path: Path) -> dict[str, str]:
    content = read_checkpoint(path)
    settings = content["settings"] | {"every": content.get("every")}
    pairs = [
        f"{key}={_format_value(value)}" for key, value in settings.items() if value is not None
    ]
    weight_count = sum(tensor.numel() for tensor in content["state_dict"].values())
    size = f"{weight_count:,} weights, {path.stat().st_size / 1000:,.0f} kB in {path}"
    return {heading: f"{content['kind']}: {size}", f"{heading}'s settings": ", ".join(pairs)}


def _format_value(value: Any) -> str:
    """Return `value` as params.yaml spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _describe_commit() -> str:
    """Describe the workspace's HEAD. A run's own outputs are always uncommitted, so are ignored."""
    try:
        commit = run_command(Path(), "git", "rev-parse", "--short=12", "HEAD").decode().strip()
        paths = "params.yaml", "dvc.yaml", "*.py", ":!flows"
        command = "git", "diff", "--name-only", "HEAD", "--", *paths
        edited = run_command(Path(), *command).decode(errors="replace").splitlines()
    except OSError:
        return "none"
    suffix = f", with uncommitted edits to {format_truncated_list(edited)}" if edited else ""
    return f"{commit} of this workspace{suffix}"
