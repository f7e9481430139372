"""The `generate` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def generate(
    directory: Annotated[Path, Argument(help="The output directory.")],
    clips: Annotated[int, Option(min=1, max=10_000)] = 10,
    frames: Annotated[int, Option(min=2, max=100_000)] = 120,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Generate annotated demo clips."""
    from updatenet.data.generated import generate_clips
    from updatenet.support.outputs import replace_output_directory

    # Each seed owns its clips, so that several seeds can fill one directory.
    with replace_output_directory(directory, command=f"generate --seed {seed}") as staging:
        generate_clips(staging, clips, frames, seed)
