"""Frame sources: a directory of images or a video file, decoded to BGR."""

import itertools
import os
import threading
from collections.abc import Buffer, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from updatenet.data.images import Frame, FrameView, convert_to_frame, decode_pixels, get_frame_size
from updatenet.data.intensity import IntensityRange, measure_intensity_range
from updatenet.data.location import Archive, Location
from updatenet.support import fingerprints
from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.prefetch import map_ahead

if TYPE_CHECKING:
    from av import VideoFrame

    from updatenet.data.video_reader import VideoReader

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# A video with one of these suffixes is preferred to, say, the camera's original beside it.
_COMMON_VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg")
VIDEO_SUFFIXES = (
    *_COMMON_VIDEO_SUFFIXES,
    *(".mts", ".m2ts", ".m2t", ".ts", ".vob", ".m2v", ".mxf", ".dv", ".qt", ".3gp", ".3g2"),
    *(".wmv", ".asf", ".flv", ".f4v", ".ogv", ".divx", ".y4m", ".ivf", ".nut"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
FRAME_DIRECTORIES = ("img", "color", "frames", "images", "imgs")
DEFAULT_FRAME_RATE = 30.0

_INTENSITY_SAMPLE_COUNT = 64
_MAX_OPEN_ARCHIVES = 128
_intensity_lock = threading.Lock()


class FrameSource(Protocol):
    """What tracking needs of a sequence's frames."""

    @property
    def fingerprint(self) -> str:
        """A hash of the frames' content."""

    def read(self, indices: Iterable[int], threads: int = 1) -> Iterator[Frame]:
        """Yield the frames at the ascending 0-based `indices`, decoded on `threads` threads."""

    def read_lazily(self, indices: Iterable[int], threads: int = 1) -> Iterator[FrameView]:
        """Like `read`, but a frame may compute only the regions that are requested."""


@dataclass(frozen=True)
class ImageDirectory:
    """The image files `names`, in frame order, in `directory`."""

    directory: Location
    names: tuple[str, ...]

    rate = DEFAULT_FRAME_RATE

    def __str__(self) -> str:
        return str(self.directory)

    def count(self, expected: int | None = None) -> int:
        return len(self.names)

    def estimate_count(self) -> int | None:
        return len(self.names)

    def read(self, indices: Iterable[int] | None = None, threads: int = 1) -> Iterator[Frame]:
        """Yield the frames at `indices` (default: all), decoded ahead on `threads` threads."""
        files = self._iter_files(range(len(self.names)) if indices is None else indices)
        if threads == 1:
            return itertools.starmap(self._decode_frame, files)
        return map_ahead(self._decode_frame, files, threads, depth=threads)

    def read_lazily(
        self, indices: Iterable[int] | None = None, threads: int = 1
    ) -> Iterator[FrameView]:
        """Like `read`: an image is always decoded whole."""
        return self.read(indices, threads)

    def read_frame(self, index: int, buffer: Buffer | None = None) -> Frame:
        """Decode one frame. Thread-safe.

        Args:
            index: The 0-based frame index.
            buffer: Writable, contiguous uint8 memory. A JPEG that fits is decoded into its start,
                and the result is a view of it. Any other frame is returned in a new array.
        """
        archive = _get_archive(self.directory, self._cache_key) if self.directory.zip else None
        return self._decode_frame(*self._read_file(index, archive), buffer)

    @cached_property
    def fingerprint(self) -> str:
        files = self._iter_files(range(len(self.names)))
        return fingerprints.hash_bytes(data for data, _ in files)

    @cached_property
    def _cache_key(self) -> object:
        return object()

    @cached_property
    def _path_prefix(self) -> str:
        return f"{self.directory}{os.sep}"

    def _read_file(self, index: int, archive: Archive | None) -> tuple[bytes, str]:
        """Return the content and the path. Avoids pathlib, which is slow and holds the GIL."""
        path = self._path_prefix + self.names[index]
        if archive:
            return archive.read(self.directory.path / self.names[index]), path
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(), path

    def _iter_files(self, indices: Iterable[int]) -> Iterator[tuple[bytes, str]]:
        archive = self.directory.open_archive()  # this reference keeps it open after cache eviction
        for index in indices:
            yield self._read_file(index, archive)

    def _decode_frame(self, data: bytes, path: str, buffer: Buffer | None = None) -> Frame:
        return convert_to_frame(decode_pixels(data, path, buffer), self._get_intensity_range)

    def _get_intensity_range(self) -> IntensityRange | None:
        with _intensity_lock:  # so that only one decoding thread measures it
            return self._intensity_range

    @cached_property
    def _intensity_range(self) -> IntensityRange | None:
        def measure_range(indices: Iterable[int]) -> IntensityRange | None:
            files = self._iter_files(indices)
            return measure_intensity_range(itertools.starmap(decode_pixels, files))

        count = len(self.names)
        sample = np.linspace(0, count - 1, min(count, _INTENSITY_SAMPLE_COUNT)).round()
        return measure_range(map(int, sample)) or measure_range(range(count))


@lru_cache(maxsize=_MAX_OPEN_ARCHIVES)
def _get_archive(directory: Location, _cache_key: object) -> Archive | None:
    """Keep the zips of concurrently tracked sequences open, without a `stat` call per frame."""
    return directory.open_archive()


@dataclass(frozen=True)
class VideoFile:
    """The first video stream of the file at `path`."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def rate(self) -> float:
        """Frames per second."""
        with self._open_reader(will_decode=False) as reader:
            return reader.frame_rate or DEFAULT_FRAME_RATE

    def count(self, expected: int | None = None) -> int:
        """Count the packets, or decode and count the frames if that differs from `expected`."""
        with self._open_reader(will_decode=False) as reader:
            packet_count = reader.count_packets()
        if expected in (None, packet_count):
            return packet_count
        return sum(1 for _ in self._decode_frames(None, threads=1))

    def estimate_count(self) -> int | None:
        """Return the frame count that the header declares, if any, without reading the file."""
        with self._open_reader(will_decode=False) as reader:
            return reader.declared_frame_count or None

    def read(self, indices: Iterable[int] | None = None, threads: int = 1) -> Iterator[Frame]:
        """Yield the frames at ascending `indices` (default: all), decoded on `threads` threads."""
        return (np.asarray(frame) for frame in self.read_lazily(indices, threads))

    def read_lazily(
        self, indices: Iterable[int] | None = None, threads: int = 1
    ) -> Iterator[FrameView]:
        """Like `read`, but each frame converts only the requested regions to BGR."""
        from updatenet.data.video_frame import LazyVideoFrame, Scalers

        scalers = Scalers()
        for frame in self._decode_frames(indices, threads):
            if _is_high_depth_gray(frame):
                yield convert_to_frame(_get_gray_pixels(frame), lambda: self._intensity_range)
            else:
                yield LazyVideoFrame(frame, scalers)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprints.hash_file(self.path)

    @cached_property
    def _intensity_range(self) -> IntensityRange | None:
        return measure_intensity_range(map(_get_gray_pixels, self._decode_frames(None, threads=1)))

    def _open_reader(self, will_decode: bool = True) -> "VideoReader":
        from updatenet.data.video_reader import VideoReader  # image datasets need no PyAV

        return VideoReader(self.path, will_decode)

    def _decode_frames(self, indices: Iterable[int] | None, threads: int) -> Iterator["VideoFrame"]:
        """Seeking is inexact, so the frames between `indices` are decoded and discarded."""
        with self._open_reader() as reader:
            frames, count = reader.iter_frames(threads), 0
            if indices is None:
                yield from frames
                return
            for index in indices:
                while count <= index:
                    frame, count = next(frames, None), count + 1
                    if frame is None:
                        raise UpdateNetError(f"{self}: damaged or cut short at frame {count}")
                assert frame is not None
                yield frame


def _is_high_depth_gray(frame: "VideoFrame") -> bool:
    return frame.format.name.startswith(("gray1", "gray9", "grayf32"))


def _get_gray_pixels(frame: "VideoFrame") -> NDArray[Any]:
    return np.rot90(frame.to_ndarray(), round(frame.rotation / 90))


StoredFrames = ImageDirectory | VideoFile


def find_frames(directory: Location) -> StoredFrames:
    """Return a sequence's frames: images in `FRAME_DIRECTORIES`, a video, or images beside it."""
    names = directory.list_names()
    for subdirectory in (directory / name for name in FRAME_DIRECTORIES if name in names):
        if images := filter_by_suffix(subdirectory.list_names(), IMAGE_SUFFIXES):
            return ImageDirectory(subdirectory, images)
    images = filter_by_suffix(names, IMAGE_SUFFIXES)
    videos = filter_by_suffix(names, VIDEO_SUFFIXES)
    videos = filter_by_suffix(videos, _COMMON_VIDEO_SUFFIXES) or videos
    # A single image beside a video is its thumbnail; a video beside many images is their preview.
    if len(images) > 1 or (images and not videos):
        numbered = tuple(name for name in images if any(map(str.isdigit, name.rsplit(".")[0])))
        return ImageDirectory(directory, numbered or images)
    if len(videos) > 1:
        raise UpdateNetError(
            f"{directory}: several videos ({format_truncated_list(videos)}); keep one per directory"
        )
    if videos:
        return open_video(directory / videos[0])
    searched = ", ".join(f"{name}/" for name in FRAME_DIRECTORIES)
    raise UpdateNetError(f"{directory}: no video and no images there or in {searched}")


def open_video(file: Location) -> VideoFile:
    if file.zip:
        raise UpdateNetError(f"{file}: a video cannot be read in a zip; unpack it")
    return VideoFile(Path(file.path))


def open_frames(path: Path) -> StoredFrames:
    """Return the frames of a video file, or of a sequence's directory or zip."""
    if not path.exists():
        raise UpdateNetError(f"{path}: no such video or directory")
    if path.is_dir() or path.suffix.lower() == ".zip":
        return find_frames(Location(path).as_directory())
    return VideoFile(path)


def read_frame_size(frames: FrameSource) -> tuple[int, int]:
    """Return the width and height of the first frame."""
    return get_frame_size(next(frames.read([0])))


def filter_by_suffix(names: Iterable[str], suffixes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name.lower().endswith(suffixes))
