"""Shared command-line arguments, and printing a comparison."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from updatenet.evaluation.comparison import Comparison

RULES = "none, auto, a rule's name, linear:RATE, a checkpoint, or package.module:Class[=CHECKPOINT]"

Dataset = Annotated[Path, Argument(help="A dataset's or one sequence's directory or zip.")]
Split = Annotated[str, Option(help="train, val or test, where the dataset has official splits.")]
Weights = Annotated[Path | None, Option(help="The tracker's weights. Default: the demo SiamFC.")]
Update = Annotated[str, Option(help=f"{RULES}.")]
Family = Annotated[
    str, Option("--tracker", help="auto, dasiamrpn-vot, dasiamrpn-otb or package.module:Class.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16 (CPU) or fp16 (GPU).")]
Benchmark = Annotated[
    str,
    Option(
        help="auto (by layout), otb, lasot, trackingnet, got10k, uav123, nfs, tc128, visdrone, "
        "vot2016 to vot2019, vot, vot-lt or plain."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print {name: {metric: value}} only.")]


def print_comparison(comparison: "Comparison", title: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(comparison.summarize(), indent=2))
    else:
        from updatenet.evaluation.tables import build_record, print_table

        print_table(build_record(comparison), title)


def print_demo_notice(weights: Path | None) -> None:
    if weights is None:
        print("No --weights: using the demo SiamFC, trained on generated clips.", file=sys.stderr)
