"""Rollouts, their store, and the joint objective's samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers import write_boxes, write_frames
from updatenet import open_store
from updatenet.data.frames import ImageDirectory
from updatenet.data.layouts import load_dataset
from updatenet.engine import Engine, resolve_device_config
from updatenet.rules import create_rule
from updatenet.rules.refinement import Refiner, RefinerConfig
from updatenet.rules.refinement.matcher import Match, PatchFeatures
from updatenet.rules.refinement.patches import PatchFormat, sample_patches
from updatenet.store.extraction import extract_tracked, extract_truth
from updatenet.store.rollouts import RolloutConfig, plan_rollouts
from updatenet.trackers import load_tracker
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives.joint import JointLoss
from updatenet.training.objectives.refinement import compute_refinement_loss, select_patch_pairs
from updatenet.training.stage import open_dataset

FRAME_COUNT, FRAME_BYTES = 41, 160 * 120 * 3


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    """A bright rectangle that moves and widens on a black frame."""
    root, frames = tmp_path_factory.mktemp("data"), np.zeros((FRAME_COUNT, 120, 160, 3), np.uint8)
    boxes = [(20 + 2 * index, 30 + index // 2, 24 + index // 8, 30) for index in range(FRAME_COUNT)]
    for frame, (x, y, width, height) in zip(frames, boxes, strict=True):
        frame[y : y + height, x : x + width] = 150, 170, 190
    write_frames(root / "rectangle", frames)
    write_boxes(root / "rectangle/groundtruth.txt", boxes)
    return load_dataset(root)


def find_bright_box(image):
    rows, columns = np.nonzero(image.mean(2) > image.mean(2).max() / 2)
    return np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])


def test_boxes_follow_the_augmented_frames_which_are_decoded_once(rectangles, monkeypatch):
    decoded, decode = [], ImageDirectory._decode_frame
    monkeypatch.setattr(
        ImageDirectory, "_decode_frame", lambda *args: decoded.append(args[2]) or decode(*args)
    )
    segments = []
    for playback in plan_rollouts(rectangles * 9, RolloutConfig(10_000)):
        sequence, decoded[:] = playback.sequence, []
        segments += sequence.frames.segments
        actual = np.array(list(map(find_bright_box, sequence.frames.read(range(len(sequence))))))
        is_last = playback.restart.find_failures(sequence, slice(None), actual)
        is_first = np.roll(is_last, 1)
        np.testing.assert_array_equal(actual[~is_first], sequence.boxes[~is_first])
        assert 0 < np.abs(actual[is_first] - sequence.boxes[is_first]).max() < 3
        assert len(decoded) == len(set(decoded))
    assert {segment.indices.step for segment in segments} == {-2, -1, 1, 2}
    assert {segment.is_flipped for segment in segments} == {False, True}


def test_runs_are_shortened_to_fit_the_memory(rectangles):
    (playback,) = plan_rollouts(rectangles, RolloutConfig(80, 20 * FRAME_BYTES))
    spans = [np.ptp(segment.indices) + 1 for segment in playback.sequence.frames.segments]
    assert max(spans) <= 10 and playback.memory_share <= 0.5


@pytest.fixture(scope="module")
def eager_engine():
    return Engine(load_tracker(), resolve_device_config("cpu", "fp32", compiled=False))


def extract_dataset(engine, sequences, directory, stage_count):
    rule, stores = create_rule("learned-discriminant", engine.spec), []
    extract_truth(engine, sequences, directory / "truth.zarr", directory / "truth")
    truth, selection = (
        open_store(directory / "truth.zarr"),
        JointLoss().select_arrays(rule, engine.tracker),
    )
    for stage in range(stage_count):
        paths = directory / f"s{stage}.zarr", directory / f"s{stage}"
        rollouts = RolloutConfig(45, seed=(stage,))
        extract_tracked(engine, sequences, rule, True, truth, *paths, selection, rollouts)
        stores.append(open_store(paths[0]))
    return stores, open_dataset(stores[-1], truth, engine.tracker, 1e9, stores[:-1])


@pytest.fixture(scope="module")
def pooled(eager_engine, rectangles, tmp_path_factory):
    return extract_dataset(eager_engine, rectangles, tmp_path_factory.mktemp("stores"), 2)


def test_stages_are_pooled_and_rows_name_their_source_frames(pooled, rectangles):
    stores, dataset = pooled
    patches = np.concatenate([store["patch"][:] for store in stores])
    assert len(patches) == dataset.get_mask("patch").sum()
    assert np.array_equal(dataset.arrays["patch"][np.arange(1, len(patches), 2)], patches[1::2])
    assert np.array_equal(dataset.arrays["patch"][3:-2], patches[3:-2])
    table = stores[0].table.query("not reset")
    assert np.array_equal(table.truth_y, rectangles[0].boxes[table.frame, 1])
    assert np.array_equal(table.current_error.isna(), table.augmented)


def test_a_pairs_offsets_lead_from_the_query_to_the_references_box(pooled):
    _, dataset = pooled
    rng = np.random.default_rng(0)
    (batch,) = dataset.iter_batches(select_patch_pairs(dataset, 100, rng), rng, 100)
    # The rectangle in each patch, as center and size in units of that patch's box.
    query, reference = (
        np.array([find_bright_box(patch) for patch in patches.permute(0, 2, 3, 1).numpy()]) / 32
        for key in ("query", "reference")
        for patches in [sample_patches(batch[key], batch[f"{key}_box"], PatchFormat(96, 3))]
    )
    for boxes in (query, reference):
        boxes[:, :2] += boxes[:, 2:] / 2 - 1.5
    scales = query[:, 2:] / reference[:, 2:]
    expected = np.hstack([query[:, :2] - scales * reference[:, :2], np.log(scales)])
    offsets = batch["offsets"].numpy()
    assert np.abs(offsets).mean() > 0.07 and np.abs(offsets - expected).mean() < 0.035


class GradientMatcher(torch.nn.Module):
    """Its outputs for x and y are the query's gradients along them, so it treats both alike."""

    def encode(self, patches):
        return PatchFeatures(patches, patches)

    def fit_reference(self, features):
        return None

    def forward(self, features, reference):
        gradients = [features.fine.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (3, 2)]
        values = torch.stack(gradients * 2, 1) / 10
        return Match(values, -values, values.sum(1))


def test_transposing_a_pair_leaves_a_symmetric_matchers_loss_unchanged(pooled):
    rng, refiner = np.random.default_rng(0), Refiner(RefinerConfig())
    refiner.matcher = GradientMatcher()
    (batch,) = pooled[1].iter_batches(select_patch_pairs(pooled[1], 40, rng), rng, 40)
    plain, transposed = (
        compute_refinement_loss(refiner, {**batch, "is_transposed": torch.full((40,), flag)})
        for flag in (0.0, 1.0)
    )
    torch.testing.assert_close(plain, transposed, rtol=1e-4, atol=1e-4)


def test_an_epoch_trains_every_part(pooled, eager_engine):
    rule = create_rule("learned-discriminant", eager_engine.spec)
    config = TrainingConfig([(4e-3, 4e-3)], 3, 32, "adam")
    trainer = Trainer(rule, JointLoss(), config, eager_engine.device_config)
    for _ in range(config.epochs):
        trainer.train_epoch(pooled[1])
    trained = trainer.get_rule(0)
    weights = dict(trained.named_parameters())
    assert [key for key, value in rule.named_parameters() if torch.equal(value, weights[key])] == []
    # Each epoch draws other samples, so its loss is not comparable. These are the same for both.
    rng = np.random.default_rng(0)
    (batch,) = pooled[1].iter_batches(select_patch_pairs(pooled[1], 200, rng), rng, 200)
    before, after = (
        compute_refinement_loss(item.get_refiner(), batch).mean() for item in (rule, trained)
    )
    assert after < before - 0.1


@pytest.mark.gpu
def test_a_gpu_extracts_and_trains_as_a_cpu_does(pooled, eager_engine, rectangles, tmp_path):
    gpu_engine, losses = Engine(load_tracker()), []
    _, gpu_dataset = extract_dataset(gpu_engine, rectangles, tmp_path, 2)
    for engine, dataset in (eager_engine, pooled[1]), (gpu_engine, gpu_dataset):
        rule = create_rule("learned-discriminant", engine.spec)
        config = TrainingConfig([(1e-3, 1e-3)], 3, 32, "adam")
        trainer = Trainer(rule, JointLoss(), config, engine.device_config)
        for _ in range(config.epochs):
            trainer.train_epoch(dataset)
        losses.append(trainer.losses)
    np.testing.assert_allclose(*losses, atol=0.05)


def test_keyframes_give_patches(eager_engine, rectangles, tmp_path):
    sparse = replace(rectangles[0], unlabeled=np.arange(FRAME_COUNT) % 10 > 0)
    _, dataset = extract_dataset(eager_engine, [sparse], tmp_path, 1)
    columns = dataset.columns
    assert np.array_equal(columns["has_patch"], (columns["frame"] % 10 == 0) & ~columns["reset"])
    samples = select_patch_pairs(dataset, 20, np.random.default_rng(0))
    assert samples["is_present"].all()
