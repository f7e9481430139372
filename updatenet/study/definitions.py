"""Each study's variants, and the rows of its table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from updatenet.pipeline.params import Params

PAPER_RULE, PAPER_SKIP, FUSION_RULE = "updatenet", "initial", "fusion"
LINEAR_RATE = 0.0102  # the paper's baseline
SWEPT_RATES = (0.005, 0.02, 0.05, 0.1, 0.15, 0.2)  # Figure 7 covers 0 to 0.2
SKIPS = ("none", "current", "accumulated", PAPER_SKIP)  # in the order of Table 1
TABLE1_STAGE_COUNT = 3


@dataclass(frozen=True)
class TableRow:
    """One rule that a variant scores. `result` is its name in the variant's scores.json."""

    result: str
    update: str
    rate: float | None = None
    skip: str | None = None
    stage: int | None = None


@dataclass(frozen=True)
class Variant:
    """One DVC experiment: the `changes` to params.yaml by dotted key, and the `rows` it scores."""

    name: str
    changes: Mapping[str, Any]
    rows: tuple[TableRow, ...]


@dataclass(frozen=True)
class StudyDefinition:
    """A study.

    Args:
        title: Of its table.
        list_variants: Takes the settings that the variants have in common.
        uses_paper_rule: Whether it trains `PAPER_RULE`, whichever rule the workspace has.
        baseline: The `TableRow.result` that gains are measured from.
    """

    title: str
    list_variants: Callable[[Params], list[Variant]]
    uses_paper_rule: bool = True
    baseline: str = "linear"


BASELINE_ROWS = TableRow("none", "none"), TableRow("linear", "linear", LINEAR_RATE)


def _create_skip_variant(params: Params, skip: str, stage_count: int) -> Variant:
    # DVC compares values as written, so a null default stays null to share the training.
    is_default = skip == PAPER_SKIP and "skip" not in params.rule.get_config()
    value = None if is_default else skip
    changes = {"rule.skip": value, "stages": stage_count, "evaluate.rules": ["stages"]}
    return Variant(skip, changes, _list_stage_rows(PAPER_RULE, stage_count, skip))


def _list_stage_rows(update: str, count: int, skip: str | None = None) -> tuple[TableRow, ...]:
    return tuple(TableRow(f"s{stage}", update, None, skip, stage) for stage in range(1, count + 1))


def _list_skip_variants(params: Params) -> list[Variant]:
    return [_create_skip_variant(params, skip, 1) for skip in SKIPS]


def _list_table1_variants(params: Params) -> list[Variant]:
    return [
        _create_skip_variant(params, skip, TABLE1_STAGE_COUNT if skip == PAPER_SKIP else 1)
        for skip in SKIPS
    ]


def _list_stage_variants(params: Params) -> list[Variant]:
    """Stage K is also the result of a run with K stages, so one variant has every row."""
    rows = _list_stage_rows(params.rule.kind, len(params.stages))
    return [Variant("all", {"evaluate.rules": ["stages"]}, rows)]


def _list_fusion_variants(params: Params) -> list[Variant]:
    unread = dict.fromkeys(f"rule.{key}" for key in params.rule.get_config().keys() - {"every"})
    return [
        Variant(
            kind,
            {**changes, "rule.kind": kind, "evaluate.rules": []},
            (TableRow("best", kind, stage=len(params.stages)),),
        )
        for kind, changes in {FUSION_RULE: unread, PAPER_RULE: {}}.items()
    ]


def _list_rate_variants(params: Params) -> list[Variant]:
    """One variant tracks every rate, so that each frame is decoded once."""
    rows = [TableRow(f"linear:{rate}", "linear", rate) for rate in SWEPT_RATES]
    changes = {"evaluate.rules": [row.result for row in rows]}
    learned = TableRow("best", params.rule.kind, stage=len(params.stages))
    return [Variant("all", changes, (*rows, learned))]


STUDIES = {
    "skip": StudyDefinition("The origin of the skip connection", _list_skip_variants),
    "stages": StudyDefinition("The number of stages", _list_stage_variants, uses_paper_rule=False),
    "fusion": StudyDefinition("UpdateNet against three learned weights", _list_fusion_variants),
    "rate": StudyDefinition(
        "The linear rule's rate", _list_rate_variants, uses_paper_rule=False, baseline="none"
    ),
    "table1": StudyDefinition("The paper's Table 1", _list_table1_variants),
}
