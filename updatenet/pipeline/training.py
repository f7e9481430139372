"""Building each stage's training task from params.yaml, and the folds that `choose` compares on."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.pipeline.manifest import Manifest, load_selected
from updatenet.pipeline.params import Params
from updatenet.pipeline.track_cache import open_track_cache
from updatenet.pipeline.tracking import (
    create_configured_objective,
    create_configured_rule,
    is_fine_tuning,
    load_workspace_rule,
)
from updatenet.rules import Rule
from updatenet.store.reader import open_store
from updatenet.support.files import read_json
from updatenet.trackers import SiameseTracker
from updatenet.training.choice import Fold, Validation
from updatenet.training.fit import TrainingConfig
from updatenet.training.stage import TrainingTask, fit_snapshots, open_dataset


def build_validation(params: Params, engine: Engine, sequences: list[VideoSequence]) -> Validation:
    protocol = EvaluationProtocol(**dict(params.multi_start))
    return Validation(engine, sequences, protocol, open_track_cache(params))


def load_stage_rule(params: Params, tracker: SiameseTracker, stage: str) -> Rule:
    """Return the rule that the stage after `stage` starts training from."""
    if stage == "s0" and not is_fine_tuning(params):
        return create_configured_rule(params, tracker)
    return load_workspace_rule(params, tracker, f"models/stages/{stage}.pt")


def build_training_task(params: Params, engine: Engine, stage: str, rule: Rule) -> TrainingTask:
    """Return the task of `stage`, such as "s1", starting from the weights of `rule`."""
    train, objective = params.train, create_configured_objective(params, rule)
    schedules = objective.get_schedules(rule, stage == "s1" and not is_fine_tuning(params))
    config = TrainingConfig(
        schedules, train.epochs, train.batch_size, train.optimizer, train.momentum, params.seed
    )
    stores = open_store(f"stores/{stage}.zarr"), open_store("stores/truth.zarr")
    earlier_count = int(stage[1:]) - 1 if objective.pools_stages else 0
    earlier = [open_store(f"stores/s{index + 1}.zarr") for index in range(earlier_count)]
    dataset = open_dataset(*stores, engine.tracker, train.memory_gb * 1e9, earlier)
    return TrainingTask(rule, objective, dataset, config)


def assign_folds(manifest: Manifest, params: Params) -> list[list[int]]:
    """Return the indices of each fold's sequences in `manifest`, without reading any frame."""
    groups = defaultdict(list)  # the objects of one video are held out together
    for index, content in enumerate(manifest["sequences"].values()):
        groups[content["frames"]].append(index)
    if len(videos := list(groups.values())) < 2:
        return []
    videos = [
        videos[index] for index in np.random.default_rng(params.seed).permutation(len(videos))
    ]
    # A video is held out if the videos before it have fewer than `train_sequences` sequences.
    counts = np.cumsum([0, *map(len, videos[:-1])])
    videos = videos[: counts.searchsorted(params.choose.train_sequences)]
    fold_count = min(params.choose.folds, len(videos))
    return [list(chain(*videos[index::fold_count])) for index in range(fold_count)]


def train_folds(
    params: Params, validation: Validation, manifest_path: Path, scratch: Path
) -> list[Fold]:
    """Hold out each fold of the training set, and refit every stage without it.

    Each stage uses the epoch and the schedule that `train` selected for it. If the objective
    does not cross-validate, the folds have no trained rules.

    Args:
        params: The workspace's settings.
        validation: Provides each fold's engine, protocol and track cache.
        manifest_path: The training set's manifest. Only the held-out sequences are loaded.
        scratch: The directory from which training resumes.
    """
    engine, held_out = validation.engine, assign_folds(read_json(manifest_path), params)
    indices = list(chain(*held_out))
    loaded = load_selected(manifest_path, params.data.train.path, indices)
    sequences = dict(zip(indices, loaded, strict=True))
    folds = [
        Fold(replace(validation, sequences=[sequences[index] for index in members]), {})
        for members in held_out
    ]
    initial = load_stage_rule(params, engine.tracker, "s0")
    if not folds or not create_configured_objective(params, initial).cross_validates:
        return folds
    for stage, stage_params in params.stages.items():  # the folds share a stage's loaded arrays
        selected = read_json(Path(f"models/stages/{stage}.json"))
        task = build_training_task(params, engine, stage, initial)
        config = replace(task.config, schedules=[task.config.schedules[selected["schedule"]]])
        for fold_index, (fold, members) in enumerate(zip(folds, held_out, strict=True)):
            rule = fold.rules.get(stage_params.after, initial)
            snapshots, _ = fit_snapshots(
                TrainingTask(rule, task.objective, task.dataset.exclude_sequences(members), config),
                [selected["epoch"]],
                engine.device_config,
                scratch / f"fold{fold_index}" / stage,
            )
            (fold.rules[stage],) = snapshots.values()
    return folds
