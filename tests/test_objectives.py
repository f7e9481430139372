"""Any rule trains with any objective, from the state that extraction stores."""

import numpy as np
import pytest
import torch
from torch import nn

from examples.recurrent_rule import Gru
from tests.helpers import collect, extract_stores
from updatenet import UpdateNetError
from updatenet.engine import Run
from updatenet.rules import Linear, Rule, create_rule
from updatenet.rules.inspection import find_rule_inputs
from updatenet.rules.registry import instantiate_rule
from updatenet.store.format import ArraySelection
from updatenet.training import objectives
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import TemplateDistance, TrackingLoss, create_objective
from updatenet.training.stage import open_dataset


class Counting(Rule):
    """Has state that float16 cannot hold, reads the response, and updates every third frame."""

    every = 3

    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(0.5))

    def start(self, initial):
        count = torch.full((len(initial),), 2**40, dtype=torch.int64)
        peaks = torch.full((len(initial), 1), 1e6)
        return {"template": initial, "count": count, "is_odd": count < 0, "peaks": peaks}

    def forward(self, memory, evidence):
        rate = self.rate / (memory["count"] - 2**40 + 2).view(-1, 1, 1, 1)
        return {
            "template": memory["template"].lerp(evidence.current, rate),
            "count": memory["count"] + 1,
            "is_odd": ~memory["is_odd"],
            "peaks": memory["peaks"] + evidence.response.flatten(1).amax(1, keepdim=True).sign(),
        }


def extract_dataset(engine, sequences, directory, rule, objective, tracking_rule=None):
    selection = objective.select_arrays(rule, engine.tracker)
    stores = extract_stores(engine, sequences, tracking_rule or rule, directory, False, selection)
    return open_dataset(*stores, engine.tracker, 1e9), stores[0]


def load_all_samples(dataset, rule, objective):
    """Return one batch of all samples, and the row of each one's first update."""
    rng = np.random.default_rng(0)
    samples = objective.select_samples(dataset, rule, rng)
    (batch,) = dataset.iter_batches(samples | {"row": samples["current.0"].indices}, rng, 10**6)
    return batch, batch["row"].long().numpy()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("updatenet", ([], ["template"])),
        ("anchored", ([], ["accumulated"])),
        ("discriminant", (["search"], ["accumulated", "updates", "mean", "covariance"])),
        (f"{__name__}:Counting", (["response"], ["template", "count", "is_odd", "peaks"])),
    ],
)
def test_the_inputs_of_a_rule_are_detected(engine, kind, expected):
    assert find_rule_inputs(create_rule(kind, engine.spec), engine.tracker) == expected


@pytest.mark.parametrize(
    ("objective", "expected_ages"),
    [
        (TemplateDistance(unroll=3), range(0, 59, 3)),
        (TrackingLoss(search_every=6, unroll=2), range(2, 59, 6)),
    ],
)
def test_state_of_any_type_is_stored_exactly_on_the_needed_rows(
    engine, sequences, tmp_path, objective, expected_ages
):
    _, store = extract_dataset(engine, sequences[:1], tmp_path, Counting(), objective)
    assert store.table.query("has_state").frame.tolist() == [age + 1 for age in expected_ages]
    update_counts = -(-np.array(expected_ages) // 3)
    assert store["state_count"][:].tolist() == (2**40 + update_counts).tolist()
    assert store["state_is_odd"][:].tolist() == (update_counts % 2 == 1).tolist()
    assert store["state_peaks"][:][:, 0].tolist() == (1e6 + update_counts).tolist()
    assert "state_template" not in store.group  # it is the array `accumulated`


@pytest.mark.parametrize("rule_class", [Gru, Counting])
@torch.no_grad()
def test_unrolling_reproduces_the_templates_of_tracking(engine, sequences, tmp_path, rule_class):
    rule, objective = instantiate_rule(rule_class, engine.spec), TemplateDistance(unroll=3)
    if rule_class is Gru:
        rule.output.weight.normal_(0, 0.05, generator=torch.Generator().manual_seed(0))
    dataset, store = extract_dataset(engine, sequences[:1], tmp_path, rule, objective)
    batch, rows = load_all_samples(dataset, rule, objective)
    templates, memories = store["accumulated"][:], list(objectives.unroll_rule(rule, batch))
    assert len(memories) == 3 and np.abs(templates[30] - templates[0]).max() > 0.05
    for step, memory in enumerate(memories):
        next_rows = rows + step * rule.every + 1
        in_run = next_rows < len(store)
        actual, expected = memory["template"][in_run], templates[next_rows[in_run]]
        np.testing.assert_allclose(actual, expected, atol=0.005, rtol=0.002)


def test_the_unrolled_loss_is_the_mean_over_updates_in_the_run(engine, sequences, tmp_path):
    rule, objective = create_rule("fusion", engine.spec, rate=0.3), TemplateDistance(unroll=2)
    dataset, _ = extract_dataset(engine, sequences[:1], tmp_path, rule, objective)
    batch, rows = load_all_samples(dataset, rule, objective)
    assert (dataset.columns["truth_row"] == np.arange(60)).all()
    accumulated, current, truth = (
        torch.tensor(dataset.arrays[name][:]).float()
        for name in ("accumulated", "current", "truth")
    )
    rate, expected = torch.tensor(0.3, requires_grad=True), []
    for row in rows:
        template, distances = accumulated[row], []
        for update_row in range(row, min(row + 2, 59)):
            template = 0.7 * template + rate * current[update_row]
            distances.append((template - truth[update_row + 1]).square().sum())
        expected.append(torch.stack(distances).mean())
    losses = objective.compute_loss(rule.requires_grad_(), engine.tracker, batch)
    torch.testing.assert_close(losses, torch.stack(expected), rtol=1e-4, atol=1e-4)
    (losses.sum() + sum(expected)).backward()
    torch.testing.assert_close(rule.shares.grad[2], rate.grad, rtol=1e-3, atol=0)


def test_a_rule_warms_up_its_own_state_on_a_store_of_the_linear_rule(engine, sequences, tmp_path):
    rule, objective = Counting(), TemplateDistance()
    dataset, _ = extract_dataset(engine, sequences[:2], tmp_path, rule, objective, Linear())
    batch, rows = load_all_samples(dataset, rule, objective)
    (memory,) = objectives.unroll_rule(rule, batch)
    earlier_update_counts = (dataset.columns["frame"][rows] - 1) // 3
    assert (memory["count"] - 2**40).tolist() == (1 + earlier_update_counts.clip(max=2)).tolist()


def test_a_transformed_initial_template_is_the_one_that_trains(engine, sequences, tmp_path):
    rule, objective = create_rule("discriminant", engine.spec), TrackingLoss()
    dataset, _ = extract_dataset(engine, sequences[:1], tmp_path, rule, objective)
    collector = collect(engine, sequences[0], [Run(rule, 0, 1)])
    transformed, plain = collector.steps[0, 1]["template"], collector.starts[0, 0]
    assert np.abs(transformed - plain).max() > 0.1
    for initial in load_all_samples(dataset, rule, objective)[0]["initial"]:
        np.testing.assert_allclose(initial, transformed, atol=1e-3, rtol=1e-3)


class CosineLoss(objectives.Objective):
    def iter_batches(self, dataset, rule, rng, batch_size):
        valid = objectives.find_valid_rows(dataset, rule) & (dataset.columns["truth_row"] >= 0)
        rows = np.flatnonzero(valid)
        samples = objectives.select_updates(dataset, rule, rows)
        samples["target"] = objectives.Rows("truth", dataset.columns["truth_row"][rows])
        return dataset.iter_batches(samples, rng, batch_size)

    def compute_loss(self, rule, tracker, batch):
        (memory,) = objectives.unroll_rule(rule, batch)
        template, target = memory["template"].flatten(1), batch["target"].flatten(1)
        return 1 - torch.cosine_similarity(template, target)


@pytest.fixture(scope="module")
def linear_dataset(engine, sequences, tmp_path_factory):
    directory, selection = tmp_path_factory.mktemp("s"), ArraySelection(("search", "response"), 4)
    stores = extract_stores(engine, sequences[:1], Linear(rate=0.05), directory, False, selection)
    return open_dataset(*stores, engine.tracker, 1e9)


@pytest.mark.parametrize("objective", ["template", TrackingLoss(unroll=2), CosineLoss])
@pytest.mark.parametrize(
    "kind",
    [
        *("updatenet", "anchored", "fusion", "discriminant", "calibrated"),
        *("examples.recurrent_rule:Gru", f"{__name__}:Counting"),
    ],
)
def test_every_parameter_trains_with_every_objective(engine, linear_dataset, kind, objective):
    rule, config = create_rule(kind, engine.spec), TrainingConfig([(1e-2, 1e-2)], 2, 32, "adam")
    overrides = {"weight_decay": 0}  # which would change parameters without a gradient
    trainer = Trainer(rule, create_objective(objective, **overrides), config, engine.device_config)
    for _ in range(config.epochs):
        trainer.train_epoch(linear_dataset)
    for name, trained in trainer.get_rule(0).named_parameters():
        assert (trained - rule.get_parameter(name)).abs().max() > 1e-3, name


def test_settings_override_those_of_an_instance_without_changing_it():
    objective = create_objective(Gru.objective, loss="distance")
    assert (objective.config.unroll, objective.config.loss) == (4, "distance")
    assert Gru.objective.config.loss == "squared"
    with pytest.raises(UpdateNetError, match="TrackingLoss has no setting 'loss'"):
        create_objective("tracking", loss="distance")
    with pytest.raises(UpdateNetError, match=r"boxes.*template, tracking"):
        create_objective("boxes")


def test_a_store_without_a_required_array_is_an_error(engine, sequences, tmp_path):
    rule = create_rule("fusion", engine.spec)
    dataset, _ = extract_dataset(engine, sequences[:1], tmp_path, rule, TemplateDistance())
    with pytest.raises(UpdateNetError, match=r"no array 'search'.*dvc repro"):
        load_all_samples(dataset, rule, TrackingLoss())
