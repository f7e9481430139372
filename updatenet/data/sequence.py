"""One annotated target in one video."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from updatenet.data.boxes import Floats, Mask, has_area
from updatenet.data.frames import FrameSource, read_frame_size
from updatenet.support import fingerprints
from updatenet.support.errors import UpdateNetError


@dataclass(frozen=True, eq=False)
class VideoSequence:
    """A sequence's annotation and frames.

    Args:
        name: unique within the dataset's split.
        source: the path of the annotation file, for messages.
        annotation: (N, 4) boxes in the benchmark's coordinates.
        video: the frames; None if only the annotation was loaded.
        polygons: (N, 8), if the benchmark has rotated boxes.
        hidden: (N,), the benchmark's absence flags.
        origin: the coordinate of the first pixel in the benchmark, 0 or 1.
        layout: the name of the dataset layout.
        declared_size: the frame width and height according to a metadata file.
        tags: maps an attribute to the (N,) mask of the frames that have it.
        first_box_only: only frame 1 is annotated, as in a test split with private labels.
        aliases: other names under which toolkits store this sequence's results.
        skipped_frame_count: leading frames of the video that the benchmark excludes.
        find_frames: locates the frames on first use, if `video` is None.
        unlabeled: (N,), the frames that were not annotated, as between keyframes; None for none.
    """

    name: str
    source: str
    annotation: Floats
    video: FrameSource | None = None
    polygons: Floats | None = None
    hidden: Mask | None = None
    origin: int = 0
    layout: str = "plain"
    declared_size: tuple[int, int] | None = None
    tags: Mapping[str, Mask] = field(default_factory=dict)
    first_box_only: bool = False
    aliases: tuple[str, ...] = ()
    skipped_frame_count: int = 0
    find_frames: Callable[[], FrameSource] | None = None
    unlabeled: Mask | None = None

    def __len__(self) -> int:
        return len(self.annotation)

    @property
    def frames(self) -> FrameSource:
        if self.video is not None:
            return self.video
        message = f"{self.source}: no frames, and no file that states their size"
        if self.find_frames is None:
            raise UpdateNetError(message)
        try:
            return self.find_frames()
        except UpdateNetError as error:
            raise UpdateNetError(f"{message} ({error})") from error

    @property
    def offset(self) -> Floats:
        """(4,), converts a 0-based box to the benchmark's coordinates when added to it."""
        return np.array([self.origin, self.origin, 0.0, 0.0])

    @cached_property
    def labeled(self) -> Mask:
        """(N,), whether the frame is annotated. Where it is not, the target's state is unknown."""
        if self.first_box_only:
            return np.arange(len(self)) == 0
        return np.ones(len(self), bool) if self.unlabeled is None else ~self.unlabeled

    @cached_property
    def present(self) -> Mask:
        """(N,), whether the frame is labeled, and the target is visible and has a box."""
        visible = has_area(self.annotation) & self.labeled
        return visible if self.hidden is None else visible & ~self.hidden

    @cached_property
    def absent(self) -> Mask:
        """(N,), whether the frame is labeled, and the target is not present."""
        return self.labeled & ~self.present

    @cached_property
    def is_scorable(self) -> bool:
        """Whether any frame besides the initialization frame has a box."""
        return not self.first_box_only and bool(np.count_nonzero(self.present) > 1)

    @cached_property
    def boxes(self) -> Floats:
        """(N, 4), 0-based; NaN where the target is absent or the frame is unlabeled."""
        boxes = np.where(self.present[:, None], self.annotation - self.offset, np.nan)
        return np.ascontiguousarray(boxes)

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height of the first frame."""
        return self.declared_size or read_frame_size(self.frames)

    @cached_property
    def boxes_fingerprint(self) -> str:
        arrays = (self.boxes, self.polygons, self.unlabeled)
        return fingerprints.hash_bytes(array.tobytes() for array in arrays if array is not None)

    @property
    def scoring_fingerprint(self) -> str:
        """A hash of the inputs of scoring other than `boxes`."""
        tags = {name: fingerprints.hash_bytes([mask.tobytes()]) for name, mask in self.tags.items()}
        annotation = fingerprints.hash_bytes([self.annotation.tobytes()])
        return fingerprints.hash_json(self.layout, self.declared_size, tags, annotation)


def hash_frames(sequences: list[VideoSequence]) -> list[str]:
    """Return the fingerprint of each sequence's frames, computed in parallel."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda sequence: sequence.frames.fingerprint, sequences))
