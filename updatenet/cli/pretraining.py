"""The `pretrain` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from updatenet.cli import options
from updatenet.support.errors import UpdateNetError


def pretrain(
    dataset: options.Dataset,
    output_path: Annotated[Path, Option("--out", help="The file for the weights.")] = Path(
        "siamfc.pt"
    ),
    steps: Annotated[int, Option(min=1, help="Batches of 8 pairs.")] = 3000,
    seed: Annotated[int, Option(min=0)] = 0,
    device: options.Device = "auto",
) -> None:
    """Train a small SiamFC on annotated video."""
    if output_path.exists():
        raise UpdateNetError(f"{output_path}: already exists; remove it or choose another --out")

    from updatenet.data.layouts import load_dataset
    from updatenet.devices import resolve_device_config
    from updatenet.support.checkpoints import write_checkpoint
    from updatenet.training.pretrain import pretrain as train_siamfc

    sequences, device_config = load_dataset(dataset, "train"), resolve_device_config(device)
    write_checkpoint(output_path, train_siamfc(sequences, steps, seed, device_config))
