"""The `check` command."""

import sys
from collections import Counter
from typing import Annotated

from typer import Option

from updatenet.cli import options
from updatenet.support.errors import BAD_INPUT


def check(
    dataset: options.Dataset,
    decode: Annotated[bool, Option(help="Decode every frame, or only each first one.")] = True,
) -> None:
    """Validate a dataset, and count its sequences and frames."""
    from updatenet.data.checking import check_dataset

    valid, errors = check_dataset(dataset, decode)
    groups = Counter((entry.layout, entry.split) for entry, _ in valid)
    for (layout, split), count in groups.items():
        sequences = [
            sequence for entry, sequence in valid if (entry.layout, entry.split) == (layout, split)
        ]
        absent_count = sum(int(sequence.absent.sum()) for sequence in sequences)
        unlabeled_count = sum(
            int((~sequence.labeled).sum()) for sequence in sequences if not sequence.first_box_only
        )
        private_count = sum(sequence.first_box_only for sequence in sequences)
        print(
            f"{layout} layout{f', {split} split' if split else ''}: {count} valid sequences, "
            f"{sum(map(len, sequences))} frames, {absent_count} without the target"
            + (f", {unlabeled_count} unlabeled" if unlabeled_count else "")
            + (f", {private_count} sequences with only a first box" if private_count else "")
        )
    for message in errors:
        print(f"error: {message}", file=sys.stderr)
    if errors:
        raise SystemExit(BAD_INPUT)
