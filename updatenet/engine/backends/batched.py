"""The GPU back end: runs advance in batches, and the host reads their results once per chunk.

With `compiled=False` it also runs on a CPU, in eager torch.
"""

from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from updatenet.data.frames import FrameSource
from updatenet.devices import DeviceConfig, count_cores
from updatenet.engine.backends import base
from updatenet.engine.backends.batches import Capture, StartBatch, StateRow, StepBatch
from updatenet.engine.backends.crop_operator import crop_frames
from updatenet.engine.backends.cuda_graphs import capture_graph
from updatenet.engine.backends.transfer import FrameTransfer
from updatenet.engine.network import build_eager_network
from updatenet.engine.planning import identify_rule, plan_program
from updatenet.engine.runs import Recording
from updatenet.rules.base import Rule
from updatenet.runtime import clock
from updatenet.runtime.program import Program, center_boxes
from updatenet.trackers import SiameseTracker

MAX_START_BATCH_SIZE = 64  # a start embeds several search regions, and takes gradients
_RESIDENT_FRAME_COUNT = 64  # of each open sequence, at most
_ASSUMED_FRAME_SIZE = 1920, 1080  # until a sequence's first frame is decoded
_MEMORY_FRACTION = 0.25  # of the GPU, for frames


class BatchedBackend(base.Backend):
    chunk_length = 16  # runs start between chunks, so updates every 2, 4, 8 or 16 frames coincide

    def __init__(self, tracker: SiameseTracker, config: DeviceConfig) -> None:
        self._config, self._device = config, torch.empty(0, device=config.device).device
        self._network = build_eager_network(tracker, config.precision)
        self._transfer = FrameTransfer(self._device)
        self._programs: dict[tuple[str, int], Program] = {}
        self._captures: dict[Program, Capture] = {}
        self._start_batches: dict[Program, list[StartBatch]] = defaultdict(list)
        self._step_batches: dict[Program, list[StepBatch]] = defaultdict(list)
        self._frame_budget, self._pool = float(1 << 30), None
        self.thread_count, self.observer_thread_count = count_cores(), min(count_cores(), 8)
        if not config.is_cpu:
            memory_bytes = torch.cuda.get_device_properties(self._device).total_memory
            self._frame_budget = _MEMORY_FRACTION * memory_bytes
            self._pool, self.thread_count = torch.cuda.graph_pool_handle(), 1

    def get_program(self, rule: Rule, search_size: int) -> Program:
        key = identify_rule(rule), search_size
        if key not in self._programs:
            rule = rule.to(self._device)
            plan = plan_program(self._network, "", rule, search_size, splits_locate=False)
            functions = {key: planned.function for key, planned in plan.functions.items()}
            self._programs[key] = program = Program(plan.layout, functions, crop_frames)
            is_graph = (
                self._config.compiled and rule.exportable and self._network.tracker.exportable
            )
            self._captures[program] = self._capture if is_graph else lambda function, _: function
        return self._programs[key]

    def _capture(self, function: Callable[[], Any], warm_up: Callable[[], Any]) -> Any:
        return capture_graph(function, warm_up, self._pool)

    def _select_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._config.is_cpu else torch.cuda.device(self._device)

    def has_capacity(self, frame_sizes: list[tuple[int, int] | None], run_count: int) -> bool:
        sizes = (size or _ASSUMED_FRAME_SIZE for size in frame_sizes)
        resident_bytes = 3 * _RESIDENT_FRAME_COUNT * sum(width * height for width, height in sizes)
        has_room = max(run_count, len(frame_sizes)) < self._config.max_batch_size
        return has_room and resident_bytes < self._frame_budget

    def read_frames(self, source: FrameSource, indices: list[int]) -> Generator[base.Frames]:
        return self._transfer.read_frames(source, indices)

    def upload_frame(self, frame: NDArray[np.uint8]) -> base.Frames:
        return self._transfer.upload_frame(frame)

    def start(self, requests: list[base.StartRequest]) -> list[base.StartResult]:
        indices, results = defaultdict(list), dict[int, base.StartResult]()
        for index, request in enumerate(requests):
            indices[request.program].append(index)
        batch_size = min(self._config.max_batch_size, MAX_START_BATCH_SIZE)
        with self._select_device():
            for group in indices.values():
                for batch in batched(group, batch_size):
                    started = self._start_batch([requests[index] for index in batch])
                    results.update(zip(batch, started, strict=True))
        return [results[index] for index in range(len(requests))]

    def _start_batch(self, requests: list[base.StartRequest]) -> list[base.StartResult]:
        start_time, program = clock.get_time(), requests[0].program
        batch = _select_batch(
            self._start_batches[program],
            len(requests),
            lambda capacity: StartBatch(program, capacity, self._device, self._captures[program]),
        )
        frames = np.array([request.frame for request in requests])
        sums = torch.stack([pixels.view(-1, 3).sum(0) for pixels in frames["pixels"]])
        areas = torch.from_numpy(frames["width"] * frames["height"]).to(sums.device)
        table = batch.start(
            torch.from_numpy(_tabulate_frames(frames)),
            torch.from_numpy(center_boxes(np.array([request.box for request in requests]))),
            sums.double() / areas[:, None],
        )
        templates = table.tensors.pop("current")[: len(requests)].cpu().numpy()
        seconds = (clock.get_time() - start_time) / len(requests)
        return [
            base.StartResult(StateRow(table, row), template, seconds)
            for row, template in enumerate(templates)
        ]

    def step(
        self, program: Program, chunks: list[base.Chunk], recordings: tuple[Recording, ...]
    ) -> list[base.ChunkResult]:
        with self._select_device():
            example, capture = chunks[0].state.table.tensors, self._captures[program]
            batch = _select_batch(
                self._step_batches[program],
                len(chunks),
                lambda capacity: StepBatch(program, capacity, example, capture),
            )
            states = batch.load([chunk.state for chunk in chunks])
            lengths = [len(chunk.frames) for chunk in chunks]
            ages = np.array([chunk.age for chunk in chunks]) + np.arange(max(lengths))[:, None]
            is_active = np.arange(len(ages))[:, None] < lengths
            # Run by run, so each run's steps are consecutive.
            steps, rows = np.nonzero(is_active.T)[::-1]
            inputs = np.zeros((len(ages), batch.capacity, 4), np.int64)
            inputs[steps, rows, :3] = _tabulate_frames(np.concatenate([c.frames for c in chunks]))
            inputs[steps, rows, 3] = program.layout.is_due(ages[steps, rows])
            masks = {item: item.is_due(ages) & is_active for item in (_RESULT, *recordings)}
            arrays = self._run_steps(batch, inputs, masks)
        return [
            base.ChunkResult(
                state,
                arrays[_RESULT][row],
                {item.name: arrays[item][row] for item in recordings if len(arrays[item][row])},
            )
            for row, state in enumerate(states)
        ]

    def _run_steps(
        self, batch: StepBatch, inputs: NDArray[np.int64], masks: dict[Recording, NDArray[np.bool_]]
    ) -> dict[Recording, list[NDArray[Any]]]:
        """Return each run's rows of each recording, for (steps, runs) masks of the due rows."""
        steps_due = {recording: mask.any(axis=1) for recording, mask in masks.items()}
        keys = {item: base.get_rule_state_key(item.name, batch.state) for item in masks}
        copies: dict[Recording, list[torch.Tensor]] = {recording: [] for recording in masks}

        def copy(recording: Recording, tensor: torch.Tensor) -> None:
            dtype = torch.float16 if recording.is_half else None
            copies[recording].append(tensor.to(dtype=dtype, copy=True))

        updates = inputs[:, :, 3].any(axis=1).tolist()
        for step, row in enumerate(torch.from_numpy(inputs).to(self._device)):
            due = [recording for recording in masks if steps_due[recording][step]]
            for recording in due:
                if key := keys[recording]:
                    copy(recording, batch.state[key])
            outputs = batch.step(row, updates[step], any(item.name == "current" for item in due))
            for recording in due:
                if not keys[recording]:
                    copy(recording, outputs[recording.name])
        return {
            recording: _download_rows(copies[recording], mask[steps_due[recording]])
            for recording, mask in masks.items()
        }


_RESULT = Recording("result")


def _download_rows(steps: list[torch.Tensor], mask: NDArray[np.bool_]) -> list[NDArray[Any]]:
    """Return each run's rows of the (capacity, ...) tensors `steps`, where `mask[step, run]`."""
    if not steps:
        return [np.empty(0)] * mask.shape[1]
    stacked = torch.stack(steps, 1)[: mask.shape[1]]
    host = torch.empty(stacked.shape, dtype=stacked.dtype, pin_memory=stacked.is_cuda)
    arrays = host.copy_(stacked).numpy()
    is_complete = mask.all(axis=0).tolist()
    return [rows if is_complete[run] else rows[mask[:, run]] for run, rows in enumerate(arrays)]


def _tabulate_frames(frames: base.Frames) -> NDArray[np.int64]:
    return np.stack([frames["address"], frames["width"], frames["height"]], axis=1)


def _select_batch[Batch: (StartBatch, StepBatch)](
    batches: list[Batch], size: int, create: Callable[[int], Batch]
) -> Batch:
    """Return a batch for `size` runs. To capture few graphs, one up to twice as large is reused."""
    capacity = size if size < 3 else -(-size // 4) * 4
    fitting = [batch for batch in batches if size <= batch.capacity <= max(2 * capacity - 1, 8)]
    if fitting:
        return min(fitting, key=lambda batch: batch.capacity)
    batches.append(create(capacity))
    return batches[-1]
