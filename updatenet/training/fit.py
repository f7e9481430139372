"""The trainer: a copy of a rule for each learning-rate schedule, all fitted on the same batches."""

import copy
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ExponentialLR

from updatenet.devices import DeviceConfig
from updatenet.engine.backends.cuda_graphs import capture_graph
from updatenet.engine.threads import retain_freed_memory
from updatenet.rules import Rule
from updatenet.support.errors import UpdateNetError
from updatenet.trackers import SiameseTracker
from updatenet.training.dataset import Batch, IndexedBatch, StoreDataset, TensorFormat
from updatenet.training.objectives.base import Objective, Schedules
from updatenet.training.optimizers import ParameterGroup


@dataclass(frozen=True)
class TrainingConfig:
    schedules: Schedules  # the learning rate decays exponentially, once per epoch
    epochs: int
    batch_size: int = 64
    optimizer: str = "sgd"  # or "adam"
    momentum: float = 0.9  # for Adam, the first beta
    seed: int = 0


def _supports_graphs(device_config: DeviceConfig) -> bool:
    return device_config.compiled and not device_config.is_cpu


class _Replica:
    """The rule, optimizers and schedulers of one schedule."""

    def __init__(
        self, rule: Rule, rates: tuple[float, float], config: TrainingConfig, objective: Objective
    ) -> None:
        self.rule, self.parameters = rule, list(rule.parameters())
        device, (first_rate, last_rate) = self.parameters[0].device, rates
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.loss_sum = torch.zeros((), device=device)
        groups = objective.list_parameter_groups(rule)
        grouped = {parameter for group in groups for parameter in group.parameters}
        others = [parameter for parameter in self.parameters if parameter not in grouped]
        default = torch.optim.SGD if config.optimizer == "sgd" else torch.optim.Adam
        groups = [ParameterGroup(others, default, 1.0, objective.get_weight_decay()), *groups]
        self.optimizers = [
            self._create_optimizer(group, first_rate, config)
            for group in groups
            if group.parameters
        ]
        decay = (last_rate / first_rate) ** (1 / max(config.epochs - 1, 1))
        self.schedulers = [ExponentialLR(optimizer, decay) for optimizer in self.optimizers]

    def _create_optimizer(
        self, group: ParameterGroup, rate: float, config: TrainingConfig
    ) -> torch.optim.Optimizer:
        rate *= group.rate_factor
        options: dict[str, Any] = {"lr": rate, "weight_decay": group.weight_decay, "fused": True}
        if self.stream:  # a CUDA graph reads a tensor's value on each replay, but not a float's
            options["lr"] = torch.tensor(rate, device=self.loss_sum.device)
        if group.optimizer is torch.optim.SGD:
            options["momentum"] = config.momentum
        else:
            options |= {"betas": (config.momentum, 0.999), "capturable": bool(self.stream)}
        return group.optimizer(group.parameters, **options)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rule": dict(self.rule.state_dict()),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
            "rates": [float(optimizer.param_groups[0]["lr"]) for optimizer in self.optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rule.load_state_dict(state["rule"])
        saved = zip(self.optimizers, state["optimizers"], state["rates"], strict=True)
        for optimizer, optimizer_state, rate in saved:
            groups = optimizer.state_dict()["param_groups"]
            groups[0]["lr"] = groups[0]["lr"] * 0 + rate  # of the same type and device
            optimizer.load_state_dict({"state": optimizer_state, "param_groups": groups})


class Trainer:
    """Fits every parameter of `rule`, which is itself left unchanged.

    Attributes:
        losses: for each finished epoch, each schedule's mean loss.
    """

    def __init__(
        self, rule: Rule, objective: Objective, config: TrainingConfig, device_config: DeviceConfig
    ) -> None:
        retain_freed_memory()
        self._rule, self._objective, self._config = rule, objective, config
        self._device = torch.device(device_config.device)
        self._replicas = [
            _Replica(
                copy.deepcopy(rule).to(self._device).train().requires_grad_(),
                rates,
                config,
                objective,
            )
            for rates in config.schedules
        ]
        is_mixed = rule.mixed_precision and objective.mixed_precision
        # bfloat16 has the range of float32, so gradients need no scaling.
        dtype = torch.bfloat16 if is_mixed and device_config.precision != "fp32" else torch.float32
        self._tensor_format = TensorFormat(device_config.device, dtype, is_mixed)
        is_capturable = rule.exportable and objective.capturable
        self._uses_graphs = is_capturable and _supports_graphs(device_config)
        self._graphs: dict[tuple[Any, ...], tuple[IndexedBatch, Callable[[], None]]] = {}
        self.losses: list[list[float]] = []

    def state_dict(self) -> dict[str, Any]:
        replicas = [replica.state_dict() for replica in self._replicas]
        return {"replicas": replicas, "losses": self.losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for replica, replica_state in zip(self._replicas, state["replicas"], strict=True):
            replica.load_state_dict(replica_state)
        self.losses, self._graphs = list(state["losses"]), {}

    def get_rule(self, schedule_index: int) -> Rule | None:
        """Return a copy of a schedule's rule in evaluation mode; None if it has diverged."""
        state = self._replicas[schedule_index].rule.state_dict()
        if not all(value.isfinite().all() for value in state.values()):
            return None
        rule = copy.deepcopy(self._rule)
        rule.load_state_dict(state)
        return rule.eval().requires_grad_(False)

    def train_epoch(self, dataset: StoreDataset) -> None:
        config, sample_count, is_cuda = self._config, 0, self._device.type == "cuda"
        dataset.tensor_format = self._tensor_format
        dataset.get_rule_inputs(self._rule)  # it runs the rule, so it precedes the seeding
        # Seeded by the epoch, so that a resumed one has the same batches and dropout masks.
        rng = np.random.default_rng([config.seed, len(self.losses)])
        with (
            torch.cuda.device(self._device) if is_cuda else nullcontext(),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),
            warnings.catch_warnings(),
        ):
            # Warm-ups and streamed batches run a capturable optimizer outside a graph.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            torch.default_generator.manual_seed(config.seed + (len(self.losses) << 16))
            for replica in self._replicas:
                replica.loss_sum.zero_()
            for batch in self._objective.iter_batches(dataset, self._rule, rng, config.batch_size):
                sample_count += self._dispatch_step(dataset.tracker, batch)
        if sample_count == 0:
            raise UpdateNetError(f"the objective {type(self._objective).__name__} gave no batch")
        loss_sums = torch.stack([replica.loss_sum for replica in self._replicas])
        self.losses.append((loss_sums / sample_count).tolist())
        for replica in self._replicas:
            for scheduler in replica.schedulers:
                scheduler.step()

    def _dispatch_step(self, tracker: SiameseTracker, batch: Batch) -> int:
        """Run `_train_step`, as a CUDA graph where possible, and return the batch's size."""
        can_capture = self._uses_graphs and (
            tracker.exportable or not self._objective.required_arrays
        )
        if not (can_capture and isinstance(batch, IndexedBatch) and batch.is_resident):
            return self._train_step(tracker, batch)
        key = (len(batch.indices), *map(id, batch.buffer.arrays.values()))
        if key in self._graphs:
            inputs, replay = self._graphs[key]
            inputs.indices.copy_(batch.indices)
            inputs.numbers.copy_(batch.numbers)
            replay()
        else:  # the warm-up is this batch's step, and allocates the optimizers' state
            inputs = replace(batch, indices=batch.indices.clone(), numbers=batch.numbers.clone())
            step: Callable[[], Any] = partial(self._train_step, tracker, inputs)
            self._graphs[key] = inputs, capture_graph(step, step)
        return len(batch.indices)

    def _train_step(self, tracker: SiameseTracker, batch: Batch) -> int:
        tensors = dict(batch)  # gathered once for all schedules
        # In a graph, the schedules' small kernels run concurrently on their own streams.
        is_concurrent = self._uses_graphs and len(self._replicas) > 1
        streams = [replica.stream for replica in self._replicas if replica.stream and is_concurrent]
        for stream in streams:
            stream.wait_stream(torch.cuda.current_stream())
        for replica in self._replicas:
            with torch.cuda.stream(replica.stream) if is_concurrent else nullcontext():
                sample_count = self._train_replica(replica, tracker, tensors)
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)
        return sample_count

    def _train_replica(self, replica: _Replica, tracker: SiameseTracker, batch: Batch) -> int:
        is_half = self._tensor_format.dtype == torch.bfloat16
        with torch.autocast(self._device.type, torch.bfloat16, is_half, cache_enabled=False):
            losses: Tensor = self._objective.compute_loss(replica.rule, tracker, batch)
        if losses.ndim != 1 or not losses.requires_grad:
            raise UpdateNetError(
                f"the objective {type(self._objective).__name__}: expected a loss of shape (B,) "
                f"that depends on the parameters of the rule {type(self._rule).__name__}"
            )
        weights = torch.full_like(losses, 1 / len(losses))
        gradients = torch.autograd.grad(losses, replica.parameters, weights, allow_unused=True)
        for parameter, gradient in zip(replica.parameters, gradients, strict=True):
            # A fused optimizer requires a gradient to have its parameter's strides.
            is_aligned = gradient is None or gradient.stride() == parameter.stride()
            parameter.grad = gradient if is_aligned else torch.empty_like(parameter).copy_(gradient)
        for optimizer in replica.optimizers:  # each skips parameters without a gradient
            optimizer.step()
            optimizer.zero_grad()
        replica.loss_sum += losses.detach().sum()
        return len(losses)
