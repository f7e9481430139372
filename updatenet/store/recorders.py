"""Observers that write the rows of one sequence to its buffer."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from updatenet.data.boxes import Mask, compute_iou
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status
from updatenet.engine import Observer, Recording, Track
from updatenet.store import format
from updatenet.store.buffers import SequenceBuffer
from updatenet.store.reader import LazyArray
from updatenet.store.rollouts import Playback

_TRUTH_BLOCK_BYTES = 4 << 20
PATCH_INTERVAL = 4  # frames between stored patches, where every frame is labeled


class TruthRecorder(Observer):
    """Records a one-frame run on each frame where the target is present."""

    def __init__(self, sequence: VideoSequence, buffer: SequenceBuffer) -> None:
        self._sequence, self._buffer = sequence, buffer

    def record_start(self, run_index: int, frame_index: int, template: NDArray[Any]) -> None:
        self._buffer.append("truth", _convert_to_half(template[None]))

    def finish(self, tracks: list[Track]) -> None:
        frames = np.flatnonzero(self._sequence.present)
        boxes = self._sequence.boxes[frames].astype(np.float32)
        self._buffer.finish({"frame": frames.astype(np.int32), "box": boxes})


class TrackedRecorder(Observer):
    """Records one run, with its restarts.

    Args:
        source: the original sequence.
        playback: the frames that the run tracks.
        buffer: receives the rows.
        recordings: the source of each array of `buffer`.
        truth: the truth store's templates.
        truth_offset: the first row of `source` in `truth`.
        selection: the schedule of `recordings`.
    """

    def __init__(
        self,
        source: VideoSequence,
        playback: Playback,
        buffer: SequenceBuffer,
        recordings: dict[str, Recording],
        truth: LazyArray,
        truth_offset: int,
        selection: format.ArraySelection,
    ) -> None:
        labeled = playback.sequence.labeled
        # By mask column: the frames to keep, of arrays that are recorded on every step.
        self._frame_masks = {format.PATCH_MASK: _select_labeled_frames(labeled, PATCH_INTERVAL)}
        if selection.state_lead and not labeled.all():  # a fixed interval can miss every keyframe
            searched = _select_labeled_frames(labeled, selection.every)
            has_state = np.pad(searched, (0, selection.state_lead))[selection.state_lead :]
            self._frame_masks |= {"searched": searched, "has_state": has_state}
        self._playback, self._buffer = playback, buffer
        self._sources = {
            name: replace(recording, every=1, offset=0)
            if format.get_mask_column(name) in self._frame_masks
            else recording
            for name, recording in recordings.items()
        }
        self.recordings = tuple(self._sources.values())
        # For an absent target this is the last present row, and its error is discarded.
        truth_rows = truth_offset + (source.present.cumsum() - 1).clip(0)
        self._truth, self._truth_rows = truth, truth_rows[playback.source_indices]
        self._truth_block, self._truth_block_offset = np.empty(0), 0
        self._errors: dict[str, list[NDArray[Any]]] = {
            name: [] for name in format.TEMPLATES["tracked"]
        }

    def record_start(self, run_index: int, frame_index: int, template: NDArray[Any]) -> None:
        templates = dict.fromkeys(self._errors, _convert_to_half(template[None]))
        self.record_steps(run_index, slice(frame_index, frame_index + 1), templates)

    def record_steps(self, run_index: int, frames: slice, arrays: dict[str, NDArray[Any]]) -> None:
        for name, recording in self._sources.items():
            if (rows := arrays.get(recording.name)) is not None:
                if (column := format.get_mask_column(name)) in self._frame_masks:
                    rows = rows[self._frame_masks[column][frames]]
                if len(rows):
                    shape = self._buffer.row_types[name].shape
                    self._buffer.append(name, _crop_center(rows, shape))
        if self._playback.is_augmented[frames.start]:  # the true templates are of other pixels
            for errors in self._errors.values():
                errors.append(np.full(frames.stop - frames.start, np.nan, np.float32))
            return
        truth = torch.from_numpy(self._read_truth(self._truth_rows[frames])).flatten(1).float()
        norms = truth.norm(dim=1)
        for name, errors in self._errors.items():
            difference = torch.from_numpy(arrays[name]).float().flatten(1).sub_(truth)
            errors.append((difference.norm(dim=1) / norms).numpy())

    def _read_truth(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return `rows`, from a block that is read ahead: Zarr's calls are slow."""
        first, last, offset = int(rows.min()), int(rows.max()), self._truth_block_offset
        if first < offset or last >= offset + len(self._truth_block):
            row_count = format.RowType(self._truth.shape[1:]).count_rows(_TRUTH_BLOCK_BYTES)
            if rows[0] > rows[-1]:
                first = max(first - row_count, 0)
            else:
                last += row_count
            self._truth_block, self._truth_block_offset = self._truth[first : last + 1], first
        return self._truth_block[rows - self._truth_block_offset]

    def finish(self, tracks: list[Track]) -> None:
        (track,), sequence = tracks, self._playback.sequence
        rows = np.flatnonzero(track.status != Status.SKIPPED)
        frames, reset = rows + track.first, track.status[rows] == Status.STARTED
        present, truth_rows = sequence.present[frames], self._truth_rows[frames]
        overlap = np.where(present, compute_iou(track.boxes[rows], sequence.boxes[frames]), np.nan)
        table = {
            "frame": self._playback.source_indices[frames].astype(np.int32),
            "initial": truth_rows[reset][reset.cumsum() - 1],
            "truth_row": np.where(present, truth_rows, -1),
            "box": track.boxes[rows].astype(np.float32),
            "truth_box": sequence.boxes[frames].astype(np.float32),
            "augmented": self._playback.is_augmented[frames],
            "overlap": overlap.astype(np.float32),
            "score": track.scores[rows].astype(np.float32),
            "confidence": np.where(reset, 1, track.confidence[rows]).astype(np.float32),
            "reset": reset,
            "searched": np.zeros_like(reset),
        }
        ages = frames - np.maximum.accumulate(np.where(reset, frames, 0)) - 1
        for name, recording in self._sources.items():
            if column := format.get_mask_column(name):
                table[column] = recording.is_due(ages) & ~reset
        for column in table.keys() & self._frame_masks.keys():
            table[column] &= self._frame_masks[column][frames]
        for name, errors in self._errors.items():
            table[f"{name}_error"] = np.where(present, np.concatenate(errors), np.nan)
            errors.clear()
        self._truth_block = np.empty(0)
        self._buffer.finish(table)


def _select_labeled_frames(labeled: Mask, interval: int) -> Mask:
    """Return labeled frames that are about `interval` frames apart, or all if they are farther."""
    return labeled & (labeled.cumsum() % max(round(interval * labeled.mean()), 1) == 0)


def _convert_to_half(values: NDArray[Any]) -> NDArray[np.float16]:
    return torch.from_numpy(values).half().numpy()  # many times faster than NumPy's conversion


def _crop_center(rows: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Crop or pad the last two axes to `shape`. A small target may have its own search size."""
    if rows.shape[1:] == shape:
        return rows
    height, width = shape[-2] - rows.shape[-2], shape[-1] - rows.shape[-1]
    margins = width // 2, width - width // 2, height // 2, height - height // 2
    return functional.pad(torch.from_numpy(rows), margins).numpy()
