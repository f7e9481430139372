"""Samples per second, fitting UpdateNet to templates of DaSiamRPN-BIG's and SiamFC's shapes."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.inputs import Inputs, build_update_layers
from benchmarks.measure import Row, format_comparison, measure_rate
from updatenet.devices import DeviceConfig
from updatenet.rules import UpdateNet
from updatenet.trackers import SiameseTracker
from updatenet.training.dataset import StoreDataset
from updatenet.training.fit import Trainer, TrainingConfig
from updatenet.training.objectives import TemplateDistance

BATCH_SIZE, RUN_LENGTH, TEMPLATE_SIDE = 64, 200, 6


class _ShapeTracker(SiameseTracker):
    """Supplies only the shapes: the template objective never runs the tracker."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def embed(self, crops: Tensor) -> Tensor:
        return crops.new_zeros(len(crops), self.channels, TEMPLATE_SIDE, TEMPLATE_SIDE)

    def match(self, search: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        return (search[:, :, 0],)

    def decode(self, target: Tensor, bounds: Tensor, *maps: Tensor) -> tuple[Tensor, ...]:
        return target, target[:, 0], maps[0]


def generate_templates(array_count: int, row_count: int, channels: int) -> np.ndarray:
    shape = array_count, row_count, channels, TEMPLATE_SIDE, TEMPLATE_SIDE
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def set_up_trainer(
    device_config: DeviceConfig, channels: int, row_count: int, schedule_count: int
) -> Callable[[], int]:
    indices, tracker = np.arange(row_count), _ShapeTracker(channels)
    columns = {
        "reset": indices % RUN_LENGTH == 0,
        "initial": indices - indices % RUN_LENGTH,
        "truth_row": indices,
        "confidence": np.ones(row_count, np.float32),
    }
    templates = generate_templates(3, row_count, channels).astype(np.float16)
    arrays = dict(zip(("accumulated", "current", "truth"), templates, strict=True))
    dataset = StoreDataset(tracker, columns, arrays, memory_bytes=1e12)
    rule = UpdateNet(tracker.spec, hidden=build_update_layers(channels)[0].out_channels)
    config = TrainingConfig([(1e-6, 1e-7)] * schedule_count, 50, BATCH_SIZE)
    trainer = Trainer(rule, TemplateDistance(target_offset=0), config, device_config)

    def train_epoch() -> int:
        trainer.train_epoch(dataset)
        return row_count * schedule_count

    return train_epoch


def set_up_peer(
    device_config: DeviceConfig, channels: int, row_count: int, schedule_count: int
) -> Callable[[], int]:
    """Host arrays, copied a batch at a time; one schedule after another."""
    initial, accumulated, current, target = generate_templates(4, row_count, channels)
    networks = [
        build_update_layers(channels).to(device_config.device) for _ in range(schedule_count)
    ]
    optimizers = [
        torch.optim.SGD(network.parameters(), 1e-6, 0.9, weight_decay=5e-4) for network in networks
    ]

    def train_epoch() -> int:
        for network, optimizer in zip(networks, optimizers, strict=True):
            for batch in np.random.default_rng(0).permutation(row_count).reshape(-1, BATCH_SIZE):
                stacked = np.concatenate([initial[batch], accumulated[batch], current[batch]], 1)
                inputs, expected = (
                    torch.from_numpy(array).to(device_config.device)
                    for array in (stacked, target[batch])
                )
                output = network(inputs) + inputs[:, :channels]
                loss = torch.nn.functional.mse_loss(output, expected, reduction="sum") / BATCH_SIZE
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                loss.item()
        return row_count * schedule_count

    return train_epoch


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    for channels in (512, 256, 38):
        for schedule_count, sample_count in [
            (1, 4096),
            (24, 512 if inputs.device_config.is_cpu else 4096),
        ]:
            setting = inputs.device_config, channels, sample_count, schedule_count
            description = "one schedule" if schedule_count == 1 else "a sweep of 24"
            label = f"{channels} channels, {description}"
            yield format_comparison(
                label, measure_rate(set_up_trainer, *setting), measure_rate(set_up_peer, *setting)
            )
