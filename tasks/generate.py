"""Generate one split of the demo clips."""

import sys

from tasks.stage import run_stage
from updatenet.data.generated import generate_clips


def main(name: str) -> None:
    with run_stage(f"generate@{name}") as context:
        settings = context.params.generate[name]
        generate_clips(
            context.prepare_output(f"data/{name}"), settings.clips, settings.frames, settings.seed
        )


if __name__ == "__main__":
    main(sys.argv[1])
