"""One stage of training: fit, resuming by epoch, and select the snapshot that tracks best."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from updatenet.devices import DeviceConfig
from updatenet.evaluation.comparison import round_metric
from updatenet.rules import Rule
from updatenet.store.reader import Store
from updatenet.support.checkpoints import read_checkpoint, write_checkpoint
from updatenet.support.errors import UpdateNetError
from updatenet.support.progress import show_progress
from updatenet.trackers import SiameseTracker
from updatenet.training.choice import Validation, get_mean_iou
from updatenet.training.dataset import Array, ConcatenatedArray, StoreDataset
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import Objective


@dataclass(frozen=True)
class TrainingTask:
    """What a stage fits."""

    rule: Rule  # with the initial weights
    objective: Objective
    dataset: StoreDataset
    config: TrainingConfig


@dataclass(frozen=True)
class StageResult:
    best: Rule
    selected: dict[str, int]  # the epoch and the schedule's index of `best`
    metrics: dict[str, Any]
    losses: list[dict[str, Any]]
    candidates: list[dict[str, Any]]


def open_dataset(
    tracked: Store,
    truth: Store,
    tracker: SiameseTracker,
    memory_bytes: float,
    earlier: Sequence[Store] = (),
) -> StoreDataset:
    """Return the dataset of the `earlier` and the `tracked` stores, which all refer to `truth`."""
    stores = [*earlier, tracked]
    for store in stores:
        truth.require_origin(store.attributes)
    columns = {
        name: np.concatenate([store.columns[name] for store in stores]) for name in tracked.columns
    }
    columns.setdefault("truth_box", truth.columns["box"][columns["truth_row"]])
    arrays: dict[str, Array] = {"truth": truth["truth"]}
    for name in set(tracked.group.array_keys()) - set(columns):
        parts: list[Array] = [store[name] for store in stores]
        arrays[name] = ConcatenatedArray(parts) if earlier else tracked[name]
    return StoreDataset(tracker, columns, arrays, memory_bytes, len(stores))


def fit_snapshots(
    task: TrainingTask, epochs: Collection[int], device_config: DeviceConfig, scratch: Path
) -> tuple[dict[tuple[int, int], Rule], list[list[float]]]:
    """Train up to the last of `epochs`, resuming from the checkpoints in `scratch`.

    Returns:
        The rule for each of `epochs` and each schedule's index, unless it diverged; and
        `Trainer.losses`.
    """
    paths = {
        (epoch, schedule): scratch / f"epoch{epoch}-schedule{schedule}.pt"
        for epoch in sorted(epochs)
        for schedule in range(len(task.config.schedules))
    }
    trainer = Trainer(task.rule, task.objective, task.config, device_config)
    if (trainer_path := scratch / "trainer.pt").exists():
        trainer.load_state_dict(read_checkpoint(trainer_path))
    with show_progress("train", max(epochs) - len(trainer.losses)) as advance:
        while len(trainer.losses) < max(epochs):
            trainer.train_epoch(task.dataset)
            for (epoch, schedule), path in paths.items():
                if (
                    epoch == len(trainer.losses)
                    and (rule := trainer.get_rule(schedule)) is not None
                ):
                    write_checkpoint(path, dict(rule.state_dict()))
            write_checkpoint(trainer_path, trainer.state_dict())
            advance(1)
    rules = {key: copy.deepcopy(task.rule) for key, path in paths.items() if path.exists()}
    if not rules:
        raise UpdateNetError(
            "training diverged; lower train.first_rates and train.later_rates, "
            "or train.constant_rates for the tracking objective"
        )
    for key, snapshot in rules.items():
        snapshot.eval().requires_grad_(False).load_state_dict(read_checkpoint(paths[key]))
    return rules, trainer.losses


def train_stage(
    task: TrainingTask, compare_epochs: Collection[int], validation: Validation, scratch: Path
) -> StageResult:
    """Compare the last epoch and `compare_epochs` by tracking: a lower loss often tracks worse."""
    config = task.config
    epochs = {epoch for epoch in compare_epochs if epoch < config.epochs} | {config.epochs}
    rules, history = fit_snapshots(task, epochs, validation.engine.device_config, scratch)
    scores = validation.score_rules({str(key): rule for key, rule in rules.items()})
    overlaps = {key: get_mean_iou(scores[str(key)]) for key in rules}
    best = max(overlaps, key=overlaps.__getitem__)
    labels = [f"{first:g} to {last:g}" for first, last in config.schedules]
    return StageResult(
        rules[best],
        {"epoch": best[0], "schedule": best[1]},
        {"val": round_metric(overlaps[best])},
        [
            {"epoch": epoch, "schedule": label, "loss": round_metric(loss)}
            for epoch, losses in enumerate(history, start=1)
            for label, loss in zip(labels, losses, strict=True)
        ],
        [
            {"epoch": epoch, "schedule": labels[schedule], "mean_iou": round_metric(overlap)}
            for (epoch, schedule), overlap in overlaps.items()
        ],
    )
