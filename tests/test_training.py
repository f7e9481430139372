"""The trainer, and one stage of training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import extract_stores, run_cli
from updatenet import UpdateNetError
from updatenet.engine import Engine, resolve_device_config
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.rules import Anchored, Linear, NoUpdate, UpdateNet, create_rule, hash_rule
from updatenet.rules.registry import instantiate_rule
from updatenet.store.format import ArraySelection
from updatenet.trackers import load_tracker
from updatenet.training import fit
from updatenet.training.choice import Validation, get_mean_iou
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import TemplateDistance, create_objective
from updatenet.training.stage import TrainingTask, fit_snapshots, open_dataset, train_stage

CPU = resolve_device_config("cpu", "fp32")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SCHEDULES = [(1e-3, 1e-4), (1e-4, 1e-4), (3e-3, 1e-3)]


@pytest.fixture(scope="module")
def stores(sequences, tmp_path_factory):
    """Extracted in eager torch, so that the GPU tests need no OpenVINO."""
    engine = Engine(load_tracker(), replace(CPU, compiled=False))
    directory, selection = tmp_path_factory.mktemp("stores"), ArraySelection(("search",), 4)
    return extract_stores(engine, sequences, Linear(rate=0.01), directory, selection=selection)


@pytest.fixture(scope="module")
def dataset(stores):
    return open_dataset(*stores, load_tracker(), 1e9)


def train(stores, kind, schedules, device_config=CPU, optimizer="adam", memory_bytes=1e9):
    """Return the trainer after three epochs with the rule's own objective."""
    tracker = load_tracker().to(device_config.device)
    rule, dataset = create_rule(kind, tracker.spec), open_dataset(*stores, tracker, memory_bytes)
    config = TrainingConfig(schedules, 3, 32, optimizer)
    trainer = Trainer(rule, create_objective(rule.objective), config, device_config)
    for _ in range(config.epochs):
        trainer.train_epoch(dataset)
    return trainer


@pytest.mark.parametrize("kind", ["updatenet", "anchored", "fusion"])
def test_schedules_trained_together_equal_those_trained_alone(stores, kind):
    together = np.array(train(stores, kind, SCHEDULES).losses)
    alone = np.hstack([train(stores, kind, [schedule]).losses for schedule in SCHEDULES])
    np.testing.assert_array_equal(together, alone)
    assert (together[-1] < together[0]).all()


@pytest.mark.parametrize("kind", ["updatenet", "anchored", "fusion"])
@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_learns_what_fp32_does(stores, device, kind):
    half = resolve_device_config(device, "bf16" if device == "cpu" else "fp16")
    actual, expected = (train(stores, kind, SCHEDULES[:2], config) for config in (half, CPU))
    assert actual.losses != expected.losses
    np.testing.assert_allclose(actual.losses, expected.losses, rtol=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "optimizer", "schedules", "memory_bytes"),
    [
        ("updatenet", "sgd", [(1e-5, 1e-7)], 1e9),
        ("updatenet", "adam", SCHEDULES, 1e9),
        ("updatenet", "adam", SCHEDULES, 1e5),
        ("discriminant", "adam", [(0.3, 0.03), (0.01, 0.01)], 1e9),
        ("examples.recurrent_rule:Gru", "adam", SCHEDULES, 1e9),
    ],
)
def test_cuda_graphs_learn_what_a_cpu_does(stores, kind, optimizer, schedules, memory_bytes):
    actual, expected = (
        train(stores, kind, schedules, config, optimizer, memory_bytes)
        for config in (resolve_device_config("cuda", "fp32"), CPU)
    )
    np.testing.assert_allclose(actual.losses, expected.losses, rtol=0.01)


class RejectHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(
            function.tags
        ), function
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", ["anchored", "discriminant", "examples.recurrent_rule:Gru"])
def test_replayed_steps_read_static_inputs_and_make_no_host_read(stores, monkeypatch, kind):
    expected, captured = train(stores, kind, SCHEDULES[:1]).losses, []

    def capture_on_cpu(function, warm_up):
        warm_up()
        captured.append(function)

        def replay():
            with RejectHostReads():
                function()

        return replay

    monkeypatch.setattr(fit, "capture_graph", capture_on_cpu)
    monkeypatch.setattr(fit, "_supports_graphs", lambda device_config: True)
    assert train(stores, kind, SCHEDULES[:1]).losses == expected
    assert len(captured) == 2  # for the full batches, and for each epoch's last one


def test_streaming_yields_the_same_samples_as_resident_arrays(stores):
    def list_samples(memory_bytes):
        dataset = open_dataset(*stores, load_tracker(), memory_bytes)
        rule, rng = create_rule("updatenet", dataset.tracker.spec), np.random.default_rng(0)
        batches = list(TemplateDistance(unroll=2).iter_batches(dataset, rule, rng, 16))
        columns = [torch.cat([batch[key] for batch in batches]) for key in batches[0]]
        samples = torch.cat([column.reshape(len(column), -1) for column in columns], 1)
        arrays = [array for batch in batches for array in batch.buffer.arrays.values()]
        return sorted(row.numpy().tobytes() for row in samples), max(map(len, arrays))

    resident, resident_row_count = list_samples(1e9)
    streamed, streamed_row_count = list_samples(1e6)
    assert streamed == resident and len(set(resident)) > 150
    assert streamed_row_count < 50 and resident_row_count >= 177


@pytest.mark.parametrize("objective", ["template", "tracking"])
def test_a_fold_has_no_sample_from_its_own_sequences(dataset, objective):
    rule, rng = create_rule("updatenet", dataset.tracker.spec), np.random.default_rng(0)
    for view, expected in [(dataset.exclude_sequences([1]), {0, 2}), (dataset, {0, 1, 2})]:
        samples = create_objective(objective).select_samples(view, rule, rng)
        assert set(dataset.columns["sequence"][samples["current.0"].indices]) == expected


class WithDropout(UpdateNet):
    def forward(self, memory, evidence):
        current = functional.dropout(evidence.current, 0.5, self.training)
        return super().forward(memory, evidence._replace(current=current))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("device", DEVICES)
def test_interrupted_training_resumes_at_its_epoch(
    stores, tmp_path, monkeypatch, device, optimizer
):
    tracker, device_config = load_tracker().to(device), resolve_device_config(device, "fp32")
    rule = instantiate_rule(WithDropout if device == "cpu" else UpdateNet, tracker.spec)
    config = TrainingConfig([(1e-4, 1e-6)], 4, 32, optimizer)
    task = TrainingTask(rule, TemplateDistance(), open_dataset(*stores, tracker, 1e9), config)
    expected_rules, expected_losses = fit_snapshots(task, [1, 4], device_config, tmp_path / "a")
    train_epoch, started_epochs = Trainer.train_epoch, []

    def interrupt_third_epoch(trainer, dataset):
        started_epochs.append(len(trainer.losses))
        if len(started_epochs) == 3:
            raise KeyboardInterrupt
        train_epoch(trainer, dataset)

    monkeypatch.setattr(Trainer, "train_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit_snapshots(task, [1, 4], device_config, tmp_path / "b")
    rules, losses = fit_snapshots(task, [1, 4], device_config, tmp_path / "b")
    assert started_epochs == [0, 1, 2, 2, 3]
    np.testing.assert_allclose(losses, expected_losses, rtol=0 if device == "cpu" else 1e-4)
    if device == "cpu":
        assert list(map(hash_rule, rules.values())) == list(map(hash_rule, expected_rules.values()))


def run_stage(engine, sequences, dataset, scratch, schedules, epochs=4):
    validation = Validation(engine, sequences, EvaluationProtocol(starts=1, frames=40), scratch)
    rule = instantiate_rule(Anchored, engine.spec, hidden=16, rate=0.05, gate=0.3)
    task = TrainingTask(
        rule, TemplateDistance(), dataset, TrainingConfig(schedules, epochs, 32, "adam")
    )
    return train_stage(task, [1], validation, scratch), validation


def test_a_stage_selects_the_snapshot_that_tracks_best(engine, sequences, dataset, tmp_path):
    schedules = [(1e-2, 1e-2), (1e-6, 1e-6)]
    result, validation = run_stage(engine, sequences, dataset, tmp_path, schedules)
    overlaps = [row["mean_iou"] for row in result.candidates]
    assert len(set(overlaps)) > 1 and result.metrics["val"] == max(overlaps)
    scores = replace(validation, cache=None).score_rules({"best": result.best})
    assert get_mean_iou(scores["best"]) == pytest.approx(max(overlaps), abs=1e-6)


def test_a_diverged_schedule_is_dropped_and_all_diverged_is_an_error(
    engine, sequences, dataset, tmp_path
):
    arguments = engine, sequences[:1], dataset
    result, _ = run_stage(*arguments, tmp_path / "a", [(1e30, 1e30), (1e-4, 1e-4)], 1)
    assert [row["schedule"] for row in result.candidates] == ["0.0001 to 0.0001"]
    with pytest.raises(UpdateNetError, match=r"diverged; lower train\.first_rates"):
        run_stage(*arguments, tmp_path / "b", [(1e30, 1e30)], 1)


def test_pretraining_gives_weights_that_track(clips, sequences, tmp_path):
    assert run_cli("pretrain", clips, "--out", tmp_path / "w.pt", "--steps", 60).code == 0
    engine = Engine(load_tracker(tmp_path / "w.pt"))
    validation = Validation(engine, sequences, EvaluationProtocol(starts=1, frames=20), tmp_path)
    assert get_mean_iou(validation.score_rules({"none": NoUpdate()})["none"]) > 0.6
    assert "already exists" in run_cli("pretrain", clips, "--out", tmp_path / "w.pt").error
