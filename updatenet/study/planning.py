"""Resolving a study's name to its variants and their settings in one workspace."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from updatenet.evaluation.registry import BENCHMARKS
from updatenet.pipeline.editing import edit_params_text, parse_params
from updatenet.pipeline.params import NO_INITIAL_RULE, OBJECTIVE_KEYS, Params, TestSetParams
from updatenet.pipeline.scratch import SCRATCH_ROOT
from updatenet.pipeline.template import require_current_workspace
from updatenet.study.definitions import FUSION_RULE, LINEAR_RATE, PAPER_RULE, STUDIES, Variant
from updatenet.support.errors import UpdateNetError, validate_choice

STUDY_NAMES = tuple(STUDIES)
PAPER_BENCHMARK = "vot2018"
# No variant tracks anything that its table does not show.
_FIXED_SETTINGS = {
    "choose.rule": "last",
    "choose.linear_rates": [LINEAR_RATE],
    "export.enabled": False,
}


@dataclass(frozen=True)
class Study:
    """A study in one workspace. It can be pickled, and later edits to params.yaml do not alter it.

    Args:
        name: One of `STUDY_NAMES`.
        workspace: An absolute path.
        test: The name of the test set.
        variants: In the table's order.
        params_texts: Each variant's params.yaml, by `Variant.name`.
    """

    name: str
    workspace: Path
    test: str
    variants: tuple[Variant, ...]
    params_texts: Mapping[str, str]

    @property
    def scratch_directory(self) -> Path:
        """Holds each variant's workspace, until the table is written."""
        return self.workspace / SCRATCH_ROOT / "studies" / self.name

    def get_experiment_name(self, variant: Variant) -> str:
        return f"{self.name}-{variant.name}"


def plan_study(
    workspace: Path, name: str, test: str | None = None, overrides: Mapping[str, Any] | None = None
) -> Study:
    """Validate the settings, and return the study's variants. Nothing is written.

    Args:
        workspace: The workspace's directory.
        name: One of `STUDY_NAMES`.
        test: A key of `tests` in params.yaml. By default VOT2018, or else the first test set with
            the reset protocol, or else the first. A study always uses the reset protocol.
        overrides: Values by dotted key of params.yaml, for every variant.
    """
    definition, overrides = STUDIES[validate_choice("study", name, STUDIES)], dict(overrides or {})
    path = workspace / "params.yaml"
    if not all((workspace / entry).exists() for entry in (path.name, "dvc.yaml", ".dvc", ".git")):
        raise UpdateNetError(f"{workspace.absolute()}: not a workspace; run `updatenet init`")
    require_current_workspace(workspace)

    text = path.read_text("utf-8")
    fixed: dict[str, Any] = dict(_FIXED_SETTINGS)
    if definition.uses_paper_rule:
        fixed |= {"rule.kind": PAPER_RULE, "train.initial_rule": NO_INITIAL_RULE.as_posix()}
        overrides = dict.fromkeys(_list_other_rule_keys(parse_params(text, path))) | overrides
    params = parse_params(text := edit_params_text(text, overrides | fixed, path), path)

    test = validate_choice("test set", test or _select_test(params, workspace), params.tests)
    variants = tuple(definition.list_variants(params))
    common = _build_test_settings(params, test, workspace) | _resolve_paths(params, workspace)
    for key, value in overrides.items():
        if value is not None and (key in fixed or all(key in item.changes for item in variants)):
            raise UpdateNetError(f"{key}: the study {name} sets it; remove that override")
    texts = {
        variant.name: edit_params_text(text, common | dict(variant.changes), path)
        for variant in variants
    }
    return Study(name, workspace.absolute(), test, variants, texts)


def _list_other_rule_keys(params: Params) -> list[str]:
    """Return the settings that were written for a rule or an objective other than the paper's."""
    kind = params.rule.kind
    keys = [] if kind == PAPER_RULE else [f"rule.{key}" for key in params.rule.get_config()]
    return (
        keys if kind in (PAPER_RULE, FUSION_RULE) else [*keys, *OBJECTIVE_KEYS, "train.objective"]
    )


def _uses_reset_protocol(test: TestSetParams) -> bool:
    if test.protocol == "auto" and test.benchmark in BENCHMARKS:
        return BENCHMARKS[test.benchmark].protocols[0] == "reset"
    return test.protocol == "reset"


def _select_test(params: Params, workspace: Path) -> str:
    def compute_priority(name: str) -> tuple[bool, ...]:
        test = params.tests[name]
        exists = (workspace / test.path).exists()  # the paper preset lists unlinked test sets
        return exists, test.benchmark == PAPER_BENCHMARK, _uses_reset_protocol(test)

    return max(params.tests, key=compute_priority)


def _build_test_settings(params: Params, name: str, workspace: Path) -> dict[str, Any]:
    """Return a `tests` section with only `name`, so that an experiment has no stale metrics."""
    test = params.tests[name]
    settings = dict(test) | {"path": _resolve_path(test.path, workspace)}
    if not _uses_reset_protocol(test):
        settings |= {"protocol": "reset", "benchmark": "auto"}
    return {"tests": {name: settings}}


def _resolve_paths(params: Params, workspace: Path) -> dict[str, Any]:
    keys = "data.train.path", "data.val.path", "tracker.weights", "train.initial_rule"
    return {key: _resolve_path(attrgetter(key)(params), workspace) for key in keys}


def _resolve_path(path: Path, workspace: Path) -> str:
    """Make `path` absolute if it leaves the workspace, since a variant runs in another one."""
    return ((workspace / path).resolve() if ".." in path.parts else path).as_posix()
