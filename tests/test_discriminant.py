"""The discriminant rule, and fitting it to stored search regions."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from tests.helpers import collect, extract_stores
from updatenet import UpdateNetError
from updatenet.engine import Run
from updatenet.rules import Discriminant, Evidence, Linear
from updatenet.rules.transforms import Exemplar
from updatenet.rules.transforms.flip import flip_and_blur
from updatenet.rules.whitening import whiten_channels
from updatenet.store.format import ArraySelection
from updatenet.trackers import load_tracker
from updatenet.trackers.layers import correlate
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import TrackingLoss
from updatenet.training.stage import open_dataset

EVERY = 4


def extract_with_search(engine, sequences, directory, every):
    selection = ArraySelection(("search",), every)
    return extract_stores(engine, sequences, Linear(rate=0.03), directory, False, selection)


@pytest.fixture(scope="module")
def stores(engine, sequences, tmp_path_factory):
    return extract_with_search(engine, sequences, tmp_path_factory.mktemp("s"), EVERY)


def update_once(target, search):
    rule, evidence = Discriminant(), Evidence(target, target, torch.ones(len(target)), search)
    return rule(rule.start(target), evidence)["template"]


@pytest.mark.parametrize("ridge", [1e-3, 0.05, 10.0])
def test_whitening_and_its_gradient_match_a_direct_solve(ridge):
    generator = torch.Generator().manual_seed(0)
    features, cells = (torch.randn(2, 32, count, generator=generator) for count in (20, 36))
    covariance, ridge = features @ features.mT, torch.tensor(ridge, requires_grad=True)
    variance = covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    matrix = covariance.double() / variance + ridge * torch.eye(32)
    expected = torch.linalg.solve(matrix, cells.double()).float()
    actual = whiten_channels(cells, covariance, ridge)
    assert (actual - expected).norm() < 1e-3 * expected.norm()
    gradients = [torch.autograd.grad(result.norm(), ridge)[0] for result in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=0.01, atol=0)


def test_it_finds_a_target_that_the_plain_template_loses_to_clutter():
    torch.manual_seed(0)
    search = torch.randn(20, 1, 8, 22, 22) * 0.3
    search[:, :, 0] += 3 + 3 * torch.randn(20, 1, 22, 22).cumsum(3) / 4  # a strong, smooth channel
    search[:, :, 1:, 8:14, 8:14] += torch.randn(20, 1, 7, 6, 6) * 0.5
    target = search[:, 0, :, 8:14, 8:14]

    def count_hits(template):
        return (correlate(search, template[:, None]).flatten(1).argmax(1) == 8 * 17 + 8).sum()

    assert count_hits(target) <= 12 and count_hits(update_once(target, search)) >= 18


@pytest.mark.parametrize("target", [torch.zeros(1, 8, 6, 6), torch.ones(1, 8, 6, 6)])
def test_a_blank_scene_leaves_the_template_finite(target):
    assert update_once(target, torch.zeros(1, 3, 8, 22, 22)).isfinite().all()


def test_the_mirrored_view_is_flipped_and_blurred_outside_the_box():
    crops = torch.randint(256, (1, 1, 127, 127, 3), generator=torch.Generator().manual_seed(0))
    view = flip_and_blur(Exemplar(crops.byte(), torch.tensor([[0.6, 0.2]])))[0, 0].numpy()
    flipped = crops[0, 0].flip(1).float().numpy()
    np.testing.assert_allclose(view[51:76, 25:102], flipped[51:76, 25:102], atol=1e-3)
    blurred = cv2.blur(flipped, (31, 31))
    np.testing.assert_allclose(view[15:42, 15:-15], blurred[15:42, 15:-15], atol=0.01)


def test_the_rule_averages_both_views_on_every_fourth_frame_of_its_own_run(engine, sequences):
    rule, sequence = Discriminant(rate=1, mirror=0.25), sequences[0]
    collector = collect(engine, sequence, [Run(rule, 0, 12), Run(rule, 2, 12)])
    for run, expected in enumerate([[1, 5, 9], [3, 7, 11]]):
        average = {f: step["accumulated"] for (r, f), step in collector.steps.items() if r == run}
        assert [f for f in list(average)[:-1] if (average[f] != average[f + 1]).any()] == expected

    # With a rate of 1, the average is the last blend of the two views.
    flipped_only = collect(engine, sequence, [Run(Discriminant(rate=1, mirror=1), 2, 3)])
    plain, flipped = collector.starts[1, 2], flipped_only.steps[0, 3]["accumulated"]
    np.testing.assert_allclose(average[3], 0.75 * plain + 0.25 * flipped, atol=1e-3)
    boxes = sequence.annotation.copy()
    boxes[7] += collector.tracks[1].boxes[5] - sequence.boxes[7]
    restarted = collect(engine, replace(sequence, annotation=boxes), [Run(rule, 7, 8)])
    expected_blend = restarted.steps[0, 8]["accumulated"]
    error = np.linalg.norm(average[8] - expected_blend)
    assert error < 0.2 * np.linalg.norm(restarted.starts[0, 7] - expected_blend)


def test_the_store_holds_the_search_features_of_the_searched_frames(engine, sequences, stores):
    searched = stores[0].table.query("searched")
    assert searched.frame.tolist() == list(range(1, 60, EVERY)) * 3
    collector = collect(engine, sequences[1], [Run(Linear(rate=0.03), 0, 9)])
    stored = stores[0]["search"][len(searched) // 3 + 2]
    np.testing.assert_allclose(stored, collector.steps[0, 9]["search"], atol=0.01, rtol=1e-3)


def test_the_loss_is_the_overlap_lost_by_the_trackers_own_step():
    tracker, target = load_tracker(), torch.tensor([[100.0, 100, 40, 60]])
    response = torch.zeros(1, 3, 17, 17)
    response[0, 1, 6, 11] = 1
    moved = tracker.decode(target, torch.tensor([[300.0, 300]]), response)[0]
    shifted = moved + torch.tensor([20.0, 0, 0, 0])
    losses = [tracker.loss(target, truth, response).item() for truth in (moved, shifted)]
    assert losses == pytest.approx([0, 2 / 3], abs=0.06)


def test_the_loss_is_lowest_at_the_true_scale():
    tracker, target = load_tracker(), torch.tensor([[100.0, 100, 40, 60]])
    responses = torch.zeros(3, 3, 17, 17)
    responses[:, :, 8, 8] = 1 + 0.2 * torch.eye(3)
    for best, factor in enumerate([0.8, 1, 1.2]):
        truth = target * torch.tensor([1, 1, factor, factor])
        assert tracker.loss(target.expand(3, 4), truth.expand(3, 4), responses).argmin() == best


@pytest.mark.parametrize("memory_bytes", [1e9, 1e3])
def test_training_lowers_the_loss_whether_streamed_or_resident(engine, stores, memory_bytes):
    dataset = open_dataset(*stores, engine.tracker, memory_bytes)
    config = TrainingConfig([(0.1, 0.02), (1e-9, 1e-9)], 8, 16, "adam")
    trainer = Trainer(Discriminant(), TrackingLoss(), config, engine.device_config)
    for _ in range(config.epochs):
        trainer.train_epoch(dataset)
    trained_loss, untrained_loss = trainer.losses[-1]
    assert trained_loss < untrained_loss - 0.002


def test_a_sample_updates_on_the_frame_before_its_region_and_sees_only_earlier_ones(engine, stores):
    dataset, rng = open_dataset(*stores, engine.tracker, 1e9), np.random.default_rng(0)
    (batch,) = TrackingLoss().iter_batches(dataset, Discriminant(), rng, 1000)
    (tracked, truth), batch = stores, dict(batch)
    table, searched = tracked.table, tracked.table.query("searched")
    search, current = (torch.tensor(tracked[name][:]).float() for name in ("search", "current"))
    for index, template in enumerate(batch["current.0"]):
        row = (current - template).flatten(1).norm(dim=1).argmin().item() + 1
        region, earlier_region_count = searched.index.get_loc(row), table.frame[row] // EVERY
        assert torch.equal(batch["search"][index], search[region])
        assert torch.equal(batch["search.0"][index], search[region - 1])
        for step in (-1, -2):
            assert batch[f"is_valid.{step}"][index] == (earlier_region_count + step > 0)
            if earlier_region_count + step > 0:
                assert torch.equal(batch[f"search.{step}"][index], search[region - 1 + step])
        assert torch.equal(batch["initial"][index], current[row - table.frame[row]])
        assert (batch["previous_box"][index].numpy() == tracked.columns["box"][row - 1]).all()
        assert (batch["truth_box"][index].numpy() == truth["box"][table.truth_row[row]]).all()


def test_sequences_too_short_for_a_sample_are_an_error(engine, sequences, tmp_path):
    stores = extract_with_search(engine, sequences[:1], tmp_path, 100)
    dataset, rng = open_dataset(*stores, engine.tracker, 1e9), np.random.default_rng(0)
    with pytest.raises(UpdateNetError, match=r"lower extract\.search_every"):
        TrackingLoss().iter_batches(dataset, Discriminant(), rng, 16)
