import importlib
import platform
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import torch

from benchmarks.inputs import Inputs
from updatenet.devices import count_cores, resolve_device_config

# Each is a module with `iter_rows(inputs)`, imported on use: `gpu` needs no OpenVINO or DVC.
DEFAULT_PARTS = ("tracking", "opencv", "training", "scoring", "interfaces", "scaling", "accuracy")
PARTS = (*DEFAULT_PARTS, "export", "gpu")


def main() -> None:
    parser = ArgumentParser(description="Print a Markdown table for each part.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {' '.join(PARTS)}")
    parser.add_argument(
        "--data", type=Path, default=Path("../shared"), help="clips/, weights/, scores/"
    )
    parser.add_argument("--precision", default="auto", help="ours; the peers always use fp32")
    parser.add_argument(
        "--rule",
        action="append",
        default=[],
        metavar="TRACKER=RULE",
        help="for export, as in nanotrackv2=best.pt or VitTrack=auto; repeats",
    )
    parser.add_argument("--frames", type=int, default=80, help="for export: the most of each clip")
    arguments = parser.parse_args()
    if not all("=" in text for text in arguments.rule):
        parser.error("--rule takes TRACKER=RULE")
    rules = dict(text.split("=", 1) for text in arguments.rule)
    part_options = {"export": {"rules": rules, "frame_limit": arguments.frames}}
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if not (arguments.data / "clips").is_dir():
        parser.error(f"{arguments.data} has no clips/; see docs/speed.md")
    if "gpu" in arguments.parts and not torch.cuda.is_available():
        parser.error("the part gpu needs a CUDA device")
    config = resolve_device_config(precision=arguments.precision)
    machine = platform.machine() if config.is_cpu else torch.cuda.get_device_name()
    print(f"{machine}, {count_cores()} cores, {config.describe()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(arguments.data.resolve(), Path(directory), config)
        for part in arguments.parts or DEFAULT_PARTS:
            module = importlib.import_module(f"benchmarks.{part}")
            rows = module.iter_rows(inputs, **part_options.get(part, {}))
            for index, row in enumerate(rows):
                if index == 0:
                    print(f"\n## {part}\n\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
                print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
