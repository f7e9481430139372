"""Segments of a video, each reordered and recolored in its own way, as one frame source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from updatenet.data.boxes import Floats
from updatenet.data.frames import FrameSource
from updatenet.data.images import Frame, FrameView
from updatenet.support.fingerprints import hash_json


@dataclass(frozen=True, eq=False)
class Segment:
    """The frames of one run.

    Attributes:
        indices: the source's frames, in the order in which they are played.
        is_flipped: whether they are flipped left to right.
        color_matrix: (3, 3), applied to each BGR pixel; None for the original colors.
    """

    indices: range
    is_flipped: bool = False
    color_matrix: Floats | None = None

    @property
    def is_augmented(self) -> bool:
        return self.is_flipped or self.color_matrix is not None

    @property
    def lowest_index(self) -> int:
        return min(self.indices[0], self.indices[-1])


class AugmentedFrame:
    """A `FrameView` that transforms only the requested regions."""

    def __init__(self, frame: Frame, segment: Segment) -> None:
        self._pixels = frame[:, ::-1] if segment.is_flipped else frame
        self._segment, self.shape = segment, frame.shape

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Frame:
        return self[:, :]

    def __getitem__(self, region: tuple[slice, slice]) -> Frame:
        pixels, matrix = self._pixels[region], self._segment.color_matrix
        if pixels.size and self._segment.is_flipped:  # OpenCV is faster than a strided copy
            pixels = np.asarray(cv2.flip(pixels[:, ::-1], 1))
        if pixels.size and matrix is not None:
            pixels = np.asarray(cv2.transform(pixels, matrix))
        return pixels


@dataclass(frozen=True, eq=False)
class SegmentedFrames:
    """The concatenated `segments`, which are sorted by their lowest index.

    The source is decoded once. At most as many frames are held as the longest segment spans.
    """

    source: FrameSource
    segments: tuple[Segment, ...]

    @property
    def fingerprint(self) -> str:
        transforms = [
            (list(segment.indices), segment.is_flipped, np.asarray(segment.color_matrix).tolist())
            for segment in self.segments
        ]
        return hash_json(self.source.fingerprint, transforms)

    def read(self, indices: Iterable[int], threads: int = 1) -> Iterator[Frame]:
        return (np.asarray(frame) for frame in self.read_lazily(indices, threads))

    def read_lazily(self, indices: Iterable[int], threads: int = 1) -> Iterator[FrameView]:
        """Yield the frames at the ascending `indices`."""
        entries = [(segment, index) for segment in self.segments for index in segment.indices]
        requested = [entries[index] for index in indices]
        last_uses = {index: position for position, (_, index) in enumerate(requested)}
        order = sorted(last_uses)
        decoded, held = zip(order, self.source.read(order, threads), strict=True), {}
        for position, (segment, index) in enumerate(requested):
            while index not in held:
                decoded_index, frame = next(decoded)
                held[decoded_index] = frame
            frame = held.pop(index) if last_uses[index] == position else held[index]
            yield AugmentedFrame(frame, segment)
