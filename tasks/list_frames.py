"""Hash the sizes and timestamps of each dataset's files, which .dvcignore hides from DVC."""

from functools import cache
from pathlib import Path

from tasks.stage import load_workspace_params
from updatenet.pipeline.datasets import TRAINING_SPLITS, get_dataset_paths
from updatenet.pipeline.listing import hash_listing
from updatenet.support.errors import handle_cli_errors
from updatenet.support.files import write_text


def main() -> None:
    hash_dataset = cache(hash_listing)  # one dataset often provides several splits
    with handle_cli_errors():
        for name, path in get_dataset_paths(load_workspace_params()).items():
            directory = Path("listings" if name in TRAINING_SPLITS else "listings/tests")
            write_text(directory / f"{name}.txt", f"{hash_dataset(path.resolve())}\n")


if __name__ == "__main__":
    main()
