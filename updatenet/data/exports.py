"""The content of an annotation tool's export: videos, each with the tracks of several objects."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import Floats, Mask
from updatenet.data.frames import StoredFrames, read_frame_size
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError

_MAX_NAME_BYTES = 100


@dataclass(frozen=True, eq=False)
class ObjectTrack:
    """The K rows of one object, in the order of their frames.

    Args:
        identifier: unique within its video.
        label: the object's class; may be empty.
        frame_numbers: (K,), 0-based and strictly ascending.
        values: (K, C), starting with x, y, w, h; the format defines the other columns.
    """

    identifier: str
    label: str
    frame_numbers: NDArray[np.int64]
    values: Floats


class FrameAnnotation(NamedTuple):
    """One object on each of N frames: (N, 4) boxes, NaN where there is none, and (N,) masks."""

    boxes: Floats
    unlabeled: Mask | None = None
    occluded: Mask | None = None


@dataclass(eq=False, kw_only=True)
class ExportedVideo(ABC):
    """One video of an export. Its objects share `frames`, which are then hashed only once.

    Args:
        name: the prefix of its sequences' names.
        file: the export.
        tracks: its objects.
        declared_size: the frame width and height according to the export.
        origin: the coordinate of the first pixel.
        split: train, val or test, if the export assigns one.
        video_file: the video, unless the frames are images or missing.
    """

    name: str
    file: Location
    tracks: list[ObjectTrack] = field(default_factory=list)
    declared_size: tuple[int, int] | None = None
    origin: int = 0
    split: str | None = None
    video_file: Location | None = None

    @abstractmethod
    def find_frames(self) -> StoredFrames:
        """Return the frames, or raise `UpdateNetError` with the location that they should have."""

    @abstractmethod
    def expand_track(self, track: ObjectTrack) -> FrameAnnotation:
        """Return the annotation of `track` on each frame."""

    @cached_property
    def frames(self) -> StoredFrames:
        frames = self.find_frames()
        if self.declared_size:
            size = read_frame_size(frames)
            if size != self.declared_size:
                actual, expected = ("{}x{}".format(*item) for item in (size, self.declared_size))
                raise UpdateNetError(
                    f"{frames}: the frames are {actual}, but {self.file} annotates {expected}; "
                    "use the frames that were annotated"
                )
        return frames


class ExportedObject(NamedTuple):
    video: ExportedVideo
    track: ObjectTrack


def create_track(identifier: str, label: str, rows: dict[int, list[float]]) -> ObjectTrack:
    """Return the track of `rows`, which maps a 0-based frame number to its values."""
    numbers = sorted(rows)
    values = np.array([rows[number] for number in numbers], np.float64)
    return ObjectTrack(identifier, label, np.array(numbers, np.int64), values)


def sanitize_name(text: str) -> str:
    """Return `text` as a part of a portable file name, which result files need."""
    name = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFC", text)).strip("._")
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def disambiguate_names(videos: Iterable[ExportedVideo], identifiers: Iterable[object]) -> None:
    """Append its identifier to the name of each of `videos` that an earlier one has."""
    counts: Counter[str] = Counter()
    for video, identifier in zip(videos, identifiers, strict=True):
        counts[video.name] += 1
        if counts[video.name] > 1:
            video.name += f"-{identifier}"
