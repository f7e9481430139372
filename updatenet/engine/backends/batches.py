"""A program's start and step on fixed-capacity tensors, which a GPU runs as CUDA graphs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from updatenet.runtime.program import Program, State, select_persistent

# Takes a function and a warm-up without side effects; returns a function that does the same faster.
Capture = Callable[[Callable[[], State], Callable[[], State]], Callable[[], State]]


@dataclass(eq=False)
class StateTable:
    tensors: State


class StateRow(NamedTuple):
    """One run's state."""

    table: StateTable
    row: int


def start_batch(program: Program, frames: Tensor, boxes: Tensor, means: Tensor) -> State:
    return program.start(program.initialize(frames, {"box": boxes, "means": means}))


def step_batch(
    program: Program, inputs: Tensor, state: State, updates: bool, extracts: bool
) -> State:
    """Return the next state.

    Args:
        inputs: (B, 4) int64: the frame's address, width and height, and 1 if an update is due.
        state: the persistent state.
    """
    state = state | {"bounds": inputs[:, 1:3].float(), "due": inputs[:, 3] > 0}
    return program.step(inputs[:, :3], state, updates=updates, extracts=extracts)


class StartBatch:
    def __init__(self, program: Program, capacity: int, device: torch.device, capture: Capture):
        self.capacity = capacity
        self._frames = torch.zeros(capacity, 3, dtype=torch.int64, device=device)
        self._boxes, self._means = (torch.ones(capacity, n, device=device) for n in (4, 3))
        start = partial(start_batch, program, self._frames, self._boxes, self._means)
        self._start = capture(start, start)

    def start(self, frames: Tensor, boxes: Tensor, means: Tensor) -> StateTable:
        """Start at most `capacity` runs. The arguments are those of `start_batch`."""
        self._frames.zero_()
        for buffer, values in (self._frames, frames), (self._boxes, boxes), (self._means, means):
            buffer[: len(values)] = values
        return StateTable({key: value.clone() for key, value in self._start().items()})


class StepBatch:
    """Holds the state of up to `capacity` runs, and updates it in place."""

    def __init__(self, program: Program, capacity: int, example: State, capture: Capture) -> None:
        self.capacity, self._program, self._capture = capacity, program, capture
        self.state = {
            key: value[:1].expand(capacity, *value.shape[1:]).contiguous().clone()
            for key, value in select_persistent(example).items()
        }
        self._inputs = example["target"].new_zeros(capacity, 4, dtype=torch.int64)
        self._table = StateTable(self.state)
        self._steps: dict[tuple[bool, bool], Callable[[], State]] = {}

    def load(self, rows: list[StateRow]) -> list[StateRow]:
        """Move `rows` to the front of `self.state`, and return their new locations."""
        if all(row == (self._table, index) for index, row in enumerate(rows)):
            return rows
        # Runs that this batch held until now keep their state in a copy.
        self._table.tensors = {key: value.clone() for key, value in self.state.items()}
        self._table, moves = StateTable(self.state), defaultdict(list)
        for index, (table, row) in enumerate(rows):
            moves[table].append((row, index))
        for table, pairs in moves.items():
            sources, destinations = torch.tensor(pairs).T.to(self._inputs.device)
            for key, value in self.state.items():
                value.index_copy_(0, destinations, table.tensors[key].index_select(0, sources))
        return [StateRow(self._table, index) for index in range(len(rows))]

    def step(self, inputs: Tensor, updates: bool, extracts: bool) -> State:
        """Run `step_batch`. Its outputs are valid until the next call of any batch."""
        self._inputs.copy_(inputs, non_blocking=True)
        variant = updates, extracts
        if variant not in self._steps:
            compute = partial(step_batch, self._program, self._inputs, self.state, *variant)
            self._steps[variant] = self._capture(lambda: self._store(compute()), compute)
        return self._steps[variant]()

    def _store(self, outputs: State) -> State:
        for key, value in self.state.items():
            if outputs[key] is not value:
                value.copy_(outputs[key])
        return outputs
