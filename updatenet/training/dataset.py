"""The rows of a tracked store and its truth store, served to the trainer in batches."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from updatenet.rules import Rule
from updatenet.rules.inspection import find_rule_inputs
from updatenet.store import format
from updatenet.support.errors import UpdateNetError
from updatenet.support.prefetch import prefetch
from updatenet.trackers import SiameseTracker

Indices = NDArray[np.int64]
Batch = Mapping[str, Tensor]  # (B, ...) tensors
MAX_BLOCK_SAMPLES = 128  # consecutive samples that are read together when streaming
MIN_BLOCKS_PER_BUFFER = 8
CHUNKS_PER_READ = 32


class Array(Protocol):
    """(rows, ...) values, in memory or on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: Any) -> NDArray[Any]: ...


class ConcatenatedArray:
    """The rows of several arrays, indexed by a slice or by ascending indices."""

    def __init__(self, parts: list[Array]) -> None:
        self._parts = parts
        self._offsets = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        self.shape: tuple[int, ...] = self._offsets[-1], *parts[0].shape[1:]

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        blocks = []
        for part, (begin, end) in zip(self._parts, pairwise(self._offsets), strict=True):
            if isinstance(rows, slice):
                first, stop, _ = rows.indices(self.shape[0])
                blocks.append(part[max(first - begin, 0) : max(stop - begin, 0)])
            elif (is_inside := (rows >= begin) & (rows < end)).any():
                blocks.append(part[rows[is_inside] - begin])
        return np.concatenate(blocks)


class Rows(NamedTuple):
    """A row of the array `array_name` for each sample."""

    array_name: str
    indices: Indices


# For each key of a batch: rows of a stored array, or (N, ...) values, which become float32.
Samples = dict[str, Rows | NDArray[Any]]


class TensorFormat(NamedTuple):
    """How the stored float16 arrays are served."""

    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    channels_last: bool = False  # in which a 1x1 convolution is a plain matrix product


@dataclass(frozen=True, eq=False)
class ShuffleBuffer:
    """Arrays on the device, and how a batch is assembled from them."""

    arrays: dict[str, Tensor]
    dtypes: dict[str, torch.dtype]  # that each array is served in
    index_columns: dict[str, tuple[str, int]]  # by key: the array, and a column of the indices
    value_columns: dict[str, tuple[int, tuple[int, ...]]]  # by key: the first column, and a shape


@dataclass(frozen=True, eq=False)
class IndexedBatch(Mapping[str, Tensor]):
    """Gathers a tensor when it is read, so that a CUDA graph's inputs are two small tensors."""

    buffer: ShuffleBuffer
    indices: Tensor  # (B, index columns), int64
    numbers: Tensor  # (B, value columns), float32
    is_resident: bool  # whether every epoch uses the same arrays

    def __getitem__(self, key: str) -> Tensor:
        if key in self.buffer.value_columns:
            first, shape = self.buffer.value_columns[key]
            return self.numbers[:, first : first + math.prod(shape)].reshape(-1, *shape)
        name, column = self.buffer.index_columns[key]
        array, indices = self.buffer.arrays[name], self.indices[:, column]
        if array.is_contiguous():
            return array.index_select(0, indices).to(self.buffer.dtypes[name])
        rows = array.movedim(1, -1).index_select(0, indices)
        return rows.to(self.buffer.dtypes[name]).movedim(-1, 1)

    def __iter__(self) -> Iterator[str]:
        return iter((*self.buffer.index_columns, *self.buffer.value_columns))

    def __len__(self) -> int:
        return len(self.buffer.index_columns) + len(self.buffer.value_columns)


class StoreDataset:
    """Keeps the arrays on the device if they fit in `memory_bytes`, and streams them otherwise.

    Attributes:
        tracker: the tracker that the stores were extracted with.
        columns: the tracked store's columns, with "truth_box": the ground-truth box of each row.
        arrays: the tracked store's arrays, and "truth".
        run_starts: for each row, the reset row that begins its run.
        run_ends: for each row, the last row of its run.
        stage_count: the number of tracked stores whose rows these are.
        included: whether each row may be sampled.
        tensor_format: set by the trainer.
    """

    def __init__(
        self,
        tracker: SiameseTracker,
        columns: Mapping[str, NDArray[Any]],
        arrays: Mapping[str, Array],
        memory_bytes: float,
        stage_count: int = 1,
    ) -> None:
        self.stage_count = stage_count
        self.tracker, self.columns, self.arrays = tracker, columns, arrays
        self.memory_bytes, self.tensor_format = memory_bytes, TensorFormat()
        starts, runs = np.flatnonzero(columns["reset"]), columns["reset"].cumsum() - 1
        self.run_starts, self.run_ends = starts[runs], np.append(starts[1:], len(runs))[runs] - 1
        self.included = np.ones(len(runs), bool)
        # Shared with the results of `exclude_sequences`.
        self._resident: dict[tuple[str, TensorFormat], Tensor] = {}
        self._rule_inputs: dict[type[Rule], tuple[list[str], list[str]]] = {}
        self._row_types = {
            name: format.RowType(array.shape[1:], array[:0].dtype) for name, array in arrays.items()
        }

    def exclude_sequences(self, sequence_indices: Collection[int]) -> "StoreDataset":
        """Return a view of this dataset without the samples of some sequences."""
        view = copy.copy(self)
        view.included = self.included & ~np.isin(self.columns["sequence"], list(sequence_indices))
        return view

    def get_rule_inputs(self, rule: Rule) -> tuple[list[str], list[str]]:
        """Return the result of `find_rule_inputs`, which is computed once for a class."""
        if type(rule) not in self._rule_inputs:
            self._rule_inputs[type(rule)] = find_rule_inputs(rule, self.tracker)
        return self._rule_inputs[type(rule)]

    def get_mask(self, array_name: str) -> NDArray[np.bool_]:
        """Return whether each row of the table has a row in the array."""
        if array_name not in self.arrays:
            raise UpdateNetError(
                f"the store has no array {array_name!r}: it was extracted for another rule or "
                "objective; run `dvc repro`"
            )
        column = format.get_mask_column(array_name)
        return self.columns[column] if column else np.ones_like(self.included)

    def select_rows(self, array_name: str, rows: Indices) -> Rows:
        """Return, for each of the table's `rows`, the array's last row at or before it."""
        return Rows(array_name, (self.get_mask(array_name).cumsum()[rows] - 1).clip(0))

    def iter_batches(
        self, samples: Samples, rng: np.random.Generator, batch_size: int
    ) -> Iterator[Batch]:
        """Yield each of `samples` once, shuffled. Streaming is fastest if they are in row order."""
        rows = {key: value for key, value in samples.items() if isinstance(value, Rows)}
        indices = np.stack([value.indices for value in rows.values()], axis=1).astype(np.int64)
        index_columns = {key: (rows[key].array_name, column) for column, key in enumerate(rows)}
        values, value_columns = np.empty((len(indices), 0), np.float32), {}
        for key, value in samples.items():
            if not isinstance(value, Rows):
                value_columns[key] = values.shape[1], value.shape[1:]
                values = np.hstack([values, value.reshape(len(values), -1)], dtype=np.float32)

        columns_by_array = defaultdict(list)
        for name, column in index_columns.values():
            columns_by_array[name].append(column)
        row_bytes = {name: self._row_types[name].byte_count for name in columns_by_array}
        total_bytes = sum(row_bytes[name] * self.arrays[name].shape[0] for name in row_bytes)
        is_resident, (device, dtype, _) = total_bytes <= self.memory_bytes, self.tensor_format

        def load_buffer(members: Indices) -> tuple[ShuffleBuffer, Tensor, Tensor]:
            order = rng.permutation(members)
            local_indices, arrays = indices[order], {}
            for name, columns in columns_by_array.items():
                if is_resident:
                    arrays[name] = self._get_resident_array(name)
                else:
                    unique, inverse = np.unique(local_indices[:, columns], return_inverse=True)
                    arrays[name], local_indices[:, columns] = self._load_rows(name, unique), inverse
            dtypes = {
                name: dtype if self._row_types[name].dtype == np.float16 else array.dtype
                for name, array in arrays.items()
            }
            return (
                ShuffleBuffer(arrays, dtypes, index_columns, value_columns),
                torch.from_numpy(local_indices).to(device),
                torch.from_numpy(values[order]).to(device),
            )

        if is_resident:
            buffers = iter([load_buffer(np.arange(len(indices)))])
        else:
            # Three buffers can exist at once: one in use, one ready and one being read.
            sample_bytes = sum(row_bytes[name] for name, _ in index_columns.values())
            capacity = max(batch_size, int(self.memory_bytes / (3 * sample_bytes)))
            buffers = prefetch(map(load_buffer, _group_blocks(len(indices), capacity, rng)), 1)
        for buffer, *tensors in buffers:
            for batch in zip(*(tensor.split(batch_size) for tensor in tensors), strict=True):
                yield IndexedBatch(buffer, batch[0], batch[1], is_resident)

    def _get_resident_array(self, name: str) -> Tensor:
        key = name, self.tensor_format
        if key not in self._resident:
            self._resident[key] = self._load_rows(name, np.arange(self.arrays[name].shape[0]))
        return self._resident[key]

    def _load_rows(self, name: str, rows: Indices) -> Tensor:
        """Return the ascending `rows` of an array, on the device."""
        array, row_type = self.arrays[name], self._row_types[name]
        device, dtype, channels_last = self.tensor_format
        stored_dtype = torch.from_numpy(np.empty(0, row_type.dtype)).dtype
        is_half = stored_dtype == torch.float16
        is_channels_last = is_half and channels_last and len(row_type.shape) == 3
        loaded = torch.empty(
            (len(rows), *row_type.shape),
            dtype=dtype if is_half and dtype == torch.bfloat16 else stored_dtype,
            device=device,
            memory_format=torch.channels_last if is_channels_last else torch.contiguous_format,
        )
        # Zarr holds every chunk that a call reads, so calls are bounded by chunks and not by rows.
        chunks = rows // row_type.count_rows(format.CHUNK_BYTES)
        bounds = np.unique(chunks, return_index=True)[1][::CHUNKS_PER_READ].tolist()
        for begin, end in zip(bounds, [*bounds[1:], len(rows)], strict=True):
            first, last = int(rows[begin]), int(rows[end - 1])
            is_range = last - first == end - 1 - begin  # a slice is read several times faster
            block = array[slice(first, last + 1) if is_range else rows[begin:end]]
            loaded[begin:end] = torch.from_numpy(block).to(device)
        return loaded


def _group_blocks(sample_count: int, capacity: int, rng: np.random.Generator) -> list[Indices]:
    """Split the samples into groups of at most `capacity`, each of random consecutive blocks."""
    block_size = min(MAX_BLOCK_SAMPLES, max(1, capacity // MIN_BLOCKS_PER_BUFFER))
    blocks = np.array_split(np.arange(sample_count), math.ceil(sample_count / block_size))
    group_count = math.ceil(len(blocks) / (capacity // block_size))
    groups = np.array_split(rng.permutation(len(blocks)), group_count)
    return [np.concatenate([blocks[index] for index in group]) for group in groups]
