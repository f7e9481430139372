"""The paper's equations, and which frames make a training sample."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.helpers import collect, extract_stores
from updatenet.engine import Run, resolve_device_config
from updatenet.rules import (
    Anchored,
    Control,
    Discriminant,
    Evidence,
    Fusion,
    Linear,
    NoUpdate,
    UpdateNet,
)
from updatenet.trackers import TemplateSpec
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import TemplateDistance
from updatenet.training.stage import open_dataset

SPEC = TemplateSpec(((8, 6, 6),))
CPU = resolve_device_config("cpu", "fp32")


def generate_templates():
    torch.manual_seed(0)
    return torch.randn(3, 2, 8, 6, 6)


def apply_rule(rule, initial, previous, current, confidence=1.0):
    evidence = Evidence(initial, current, torch.full((len(initial),), confidence))
    return rule(dict.fromkeys(rule.start(initial), previous), evidence)["template"]


def test_equation_1_is_a_running_average():
    initial, previous, current = generate_templates()
    expected = (1 - 0.3) * previous + 0.3 * current
    torch.testing.assert_close(apply_rule(Linear(rate=0.3), initial, previous, current), expected)
    torch.testing.assert_close(apply_rule(Fusion(rate=0.3), initial, previous, current), expected)


@pytest.mark.parametrize("skip", ["initial", "accumulated", "current", "none"])
def test_equation_2_is_two_convolutions_and_a_skip(skip):
    initial, previous, current = generate_templates()
    rule = UpdateNet(SPEC, hidden=5, skip=skip)
    inner, outer = rule.mixer.inner, rule.mixer.outer
    stacked = torch.cat([initial, previous, current], 1)
    hidden = functional.conv2d(stacked, inner.weight[..., None, None], inner.bias).relu()
    change = functional.conv2d(hidden, outer.weight[..., None, None], outer.bias)
    skipped = {"initial": initial, "accumulated": previous, "current": current, "none": 0}[skip]
    torch.testing.assert_close(apply_rule(rule, initial, previous, current), skipped + change)


def test_the_anchored_rule_starts_as_a_gated_average():
    initial, previous, current = generate_templates()
    rule = Anchored(SPEC, hidden=5, rate=0.2, share=0.25, gate=0.3)
    for confidence, rate in [(5.0, 0.2), (0.3, 0.1), (-5.0, 0.0)]:
        expected = 0.75 * initial + 0.25 * ((1 - rate) * previous + rate * current)
        torch.testing.assert_close(
            apply_rule(rule, initial, previous, current, confidence), expected
        )


def test_the_control_runs_its_rule_once_and_on_the_first_template_alone(engine, sequences):
    rule = Discriminant(rate=0.5)
    steps = collect(engine, sequences[0], [Run(Control(rule), 0, 12)]).steps
    initial, search = (torch.tensor(steps[0, 1][name])[None] for name in ("template", "search"))
    once = rule(rule.start(initial), Evidence(initial, initial, torch.ones(1), search))["template"]
    for frame in range(2, 13):
        np.testing.assert_allclose(steps[0, frame]["template"], once[0].detach(), atol=1e-3)


@pytest.fixture(scope="module")
def occluded_sequences(sequences):
    """Two clips with an absence, the first also with a jump that the tracker cannot follow."""
    boxes = sequences[2].annotation.copy()
    boxes[30, :2] = np.where(boxes[30, :2] > 120, 0, (270, 200))
    hidden = np.isin(np.arange(60), [10, 11, 12])
    return [
        replace(sequences[2], annotation=boxes, hidden=hidden),
        replace(sequences[1], hidden=hidden),
    ]


@pytest.fixture(scope="module")
def stores(engine, occluded_sequences, tmp_path_factory):
    return extract_stores(
        engine, occluded_sequences, Linear(rate=0.1), tmp_path_factory.mktemp("stores")
    )


def test_on_the_first_frame_all_three_templates_are_the_true_one(stores):
    tracked, truth = stores
    starts = tracked.table.query("reset")
    assert starts[["sequence", "frame"]].to_numpy()[:, 1].tolist() == [0, 31, 0]
    initial = truth["truth"][starts.initial.to_numpy()]
    assert (truth.table.frame[starts.initial].to_numpy() == starts.frame.to_numpy()).all()
    assert (tracked["accumulated"][starts.index.to_numpy()] == initial).all()
    assert (tracked["current"][starts.index.to_numpy()] == initial).all()


def test_equation_4_stage_one_accumulates_linearly(stores):
    previous, current = (stores[0][name][:30].astype(float) for name in ("accumulated", "current"))
    np.testing.assert_allclose(previous[1:], 0.9 * previous[:-1] + 0.1 * current[:-1], atol=0.01)


@torch.no_grad()
def test_equation_5_later_stages_accumulate_with_the_last_network(engine, sequences, tmp_path):
    torch.manual_seed(0)
    rule = UpdateNet(engine.spec, hidden=16)
    store, _ = extract_stores(engine, sequences[:1], rule, tmp_path, restart=False)
    previous, current = (
        torch.tensor(store[name][:]).float() for name in ("accumulated", "current")
    )
    expected = apply_rule(rule, previous[:1].expand(58, -1, -1, -1), previous[1:-1], current[1:-1])
    torch.testing.assert_close(previous[2:], expected, atol=0.02, rtol=0.01)
    assert (previous[1] == previous[0]).all()  # the second frame is searched with T0


@torch.no_grad()
def test_the_current_template_is_cropped_at_the_predicted_box(engine, sequences):
    collector = collect(engine, sequences[2], [Run(Linear(rate=0.1), 0, 8)])
    boxes = sequences[2].annotation.copy()
    boxes[8] += collector.tracks[0].boxes[8] - sequences[2].boxes[8]
    relabeled = replace(sequences[2], annotation=boxes)
    expected = collect(engine, relabeled, [Run(NoUpdate(), 8, 8)]).starts[0, 8]
    np.testing.assert_allclose(collector.steps[0, 8]["current"], expected, atol=1e-4)


def select_samples(engine, stores, **config):
    dataset, rng = open_dataset(*stores, engine.tracker, 1e9), np.random.default_rng(0)
    samples = TemplateDistance(**config).select_samples(dataset, Fusion(), rng)
    return (samples[key].indices for key in ("current.0", "initial", "target.0"))


@pytest.mark.parametrize("offset", [0, 1, 3])
def test_targets_are_present_frames_of_the_same_unbroken_run(
    engine, stores, occluded_sequences, offset
):
    tracked, truth = stores
    row_indices, _, target_indices = select_samples(engine, stores, target_offset=offset)
    rows, targets = tracked.table.iloc[row_indices], truth.table.iloc[target_indices]
    assert rows.sequence.tolist() == targets.sequence.tolist()
    assert (targets.frame.to_numpy() == rows.frame.to_numpy() + offset).all()
    expected = [
        (sequence.name, frame)
        for sequence, runs in zip(occluded_sequences, ([(0, 30), (31, 59)], [(0, 59)]), strict=True)
        for first, last in runs
        for frame in range(first, last + 1 - offset)
        if sequence.present[frame + offset]
    ]
    assert list(zip(rows.sequence, rows.frame, strict=True)) == expected


def test_absent_frames_have_no_true_template(stores, occluded_sequences):
    truth = stores[1]
    expected = [
        (clip.name, frame) for clip in occluded_sequences for frame in np.flatnonzero(clip.present)
    ]
    assert list(zip(truth.table.sequence, truth.table.frame, strict=True)) == expected
    assert len(truth["truth"]) == len(expected) <= 114


def load_all_samples(engine, stores):
    (tracked, truth), (rows, initial, target) = stores, select_samples(engine, stores)
    arrays = (
        truth["truth"][initial],
        tracked["accumulated"][rows],
        tracked["current"][rows],
        truth["truth"][target],
    )
    return [torch.tensor(array).float() for array in arrays]


@pytest.mark.parametrize(("loss", "power"), [("squared", 2), ("distance", 1)])
@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 1e-5), ("adam", 1e-3)])
def test_equation_3_training_matches_a_plain_torch_loop(
    engine, stores, loss, power, optimizer, rate
):
    *inputs, target = load_all_samples(engine, stores)
    torch.manual_seed(0)
    rule = UpdateNet(engine.spec, hidden=16)
    config = TrainingConfig([(rate, rate / 100)], 3, len(target), optimizer)
    trainer = Trainer(rule, TemplateDistance(loss=loss, weight_decay=0.5), config, CPU)
    optimizer_class, options = (
        (torch.optim.SGD, {"momentum": 0.9}) if optimizer == "sgd" else (torch.optim.Adam, {})
    )
    reference = optimizer_class(rule.parameters(), rate, weight_decay=0.5, **options)
    for epoch in range(3):
        trainer.train_epoch(open_dataset(*stores, engine.tracker, 1e9))
        reference.param_groups[0]["lr"] = rate / 10**epoch
        value = (apply_rule(rule, *inputs) - target).flatten(1).norm(dim=1).pow(power).mean()
        reference.zero_grad()
        value.backward()
        reference.step()
        assert trainer.losses[epoch] == pytest.approx([value.item()], rel=1e-4)
    torch.testing.assert_close(
        trainer.get_rule(0).state_dict(), rule.state_dict(), atol=1e-6, rtol=1e-3
    )


def test_a_random_initial_template_comes_from_earlier_in_the_run(engine, stores):
    row_indices, initial_indices, _ = select_samples(engine, stores, initial="random")
    rows = stores[0].table.iloc[row_indices]
    initial = stores[1].table.iloc[initial_indices]
    assert initial.sequence.tolist() == rows.sequence.tolist()
    assert (initial.frame.to_numpy() <= rows.frame.to_numpy()).all()
    assert (initial_indices >= rows.initial).all() and (initial_indices > rows.initial).mean() > 0.8
