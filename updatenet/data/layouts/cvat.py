"""CVAT for video 1.1: the XML export of a job, a task or a project, with images or videos."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import enclose_rotated_boxes
from updatenet.data.entries import Listing
from updatenet.data.export_fields import parse_coordinate, parse_frame_number
from updatenet.data.exports import (
    ExportedVideo,
    FrameAnnotation,
    ObjectTrack,
    create_track,
    disambiguate_names,
)
from updatenet.data.frames import (
    FRAME_DIRECTORIES,
    IMAGE_SUFFIXES,
    ImageDirectory,
    StoredFrames,
    filter_by_suffix,
    open_video,
)
from updatenet.data.layouts.export import ExportLayout
from updatenet.data.location import Location
from updatenet.data.splits import parse_split_name
from updatenet.data.video_matching import list_videos, match_video
from updatenet.data.xml_tree import read_xml
from updatenet.support.errors import UpdateNetError, print_warning

_DEFAULT_FILE = "annotations.xml"
_ROOT_ELEMENT = re.compile(rb"<(!DOCTYPE )?annotations\b")
_IMAGE_NAME = re.compile(r"frame_(\d{6,})\.\w+")
_SHAPE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": (),
}
_OCCLUDED = 4  # the column of `ObjectTrack.values`; the box is NaN where the object is outside


@dataclass(eq=False, kw_only=True)
class _Task(ExportedVideo):
    """A task or a job.

    Args:
        annotated_frames: the video's frames that CVAT showed.
        offset: what a project adds to this task's frame numbers, in boxes and image names.
        images: the exported frames; in a project, those of other tasks too.
        source_name: the video's file name according to the export.
    """

    annotated_frames: range
    offset: int = 0
    images: ImageDirectory | None = None
    source_name: str = ""

    @property
    def _reads_images(self) -> bool:
        """Exported images are exactly what was annotated, but only a video has skipped frames."""
        return bool(self.images) and not (self.video_file and self.annotated_frames.step > 1)

    @cached_property
    def _image_names(self) -> dict[int, str]:
        """The file name of each of the video's frames that has an image."""
        assert self.images
        names, annotated = self.images.names, self.annotated_frames
        if len(names) == len(annotated):
            return dict(zip(annotated, names, strict=True))
        matches = filter(None, map(_IMAGE_NAME.fullmatch, names))
        numbered = {int(match[1]) - self.offset: match[0] for match in matches}
        if selected := {key: name for key, name in numbered.items() if 0 <= key <= annotated[-1]}:
            return selected
        raise UpdateNetError(
            f"{self.images}: has {len(names)} images, but {self.file} annotates {len(annotated)} "
            f"frames of {self.name}; export it again with its images"
        )

    @cached_property
    def _frame_numbers(self) -> NDArray[np.int64]:
        """(N,), the number in the video of each frame of the sequence."""
        if self._reads_images:
            return np.array(list(self._image_names))
        count = required_count = self.annotated_frames[-1] + 1
        if self.video_file and (count := self.frames.count()) != required_count:
            count = self.frames.count(required_count)
        if count < required_count:
            raise UpdateNetError(
                f"{self.video_file}: has {count} frames, but {self.file} annotates frame "
                f"{required_count - 1}; use the video that was annotated"
            )
        return np.arange(count)

    def find_frames(self) -> StoredFrames:
        if self.images and self._reads_images:
            return replace(self.images, names=tuple(self._image_names.values()))
        if self.video_file:
            return open_video(self.video_file)
        raise UpdateNetError(
            f"{self.file}: no frames for {self.name}; export it with its images, or put "
            f"{self.source_name or 'its video'} beside it"
        )

    def expand_track(self, track: ObjectTrack) -> FrameAnnotation:
        numbers, annotated = self._frame_numbers, self.annotated_frames
        has_box = np.isfinite(track.values[:, 0])
        if len(missing := np.setdiff1d(track.frame_numbers[has_box], numbers)):
            raise UpdateNetError(
                f"{self.images}: has no image of frame {missing[0] + self.offset}, which "
                f"{self.file} annotates; export it again with its images"
            )
        rows = track.frame_numbers.searchsorted(numbers, "right") - 1  # the latest at each frame
        has_row = track.frame_numbers[rows] == numbers
        # CVAT writes a box on every frame until `outside`, so a gap is a frame that it skipped.
        is_skipped = ~has_row & (rows >= 0) & has_box[rows]
        is_shown = np.isin(numbers, np.arange(annotated.start, annotated.stop, annotated.step))
        values = np.where(has_row[:, None], track.values[rows], np.nan)
        unlabeled = is_skipped | ~(is_shown | has_row)
        return FrameAnnotation(values[:, :4].copy(), unlabeled, values[:, _OCCLUDED] == 1)


class CVATLayout(ExportLayout):
    name = "cvat"

    def list_exports(self, listing: Listing) -> list[Location]:
        files = (listing.location / name for name in listing.get_file_names(".xml"))
        return [
            file
            for file in files
            if file.name == _DEFAULT_FILE
            or _ROOT_ELEMENT.search(file.read_prefix(4096).replace(b"\0", b""))  # UTF-16 too
        ]

    def read_videos(self, listing: Listing, files: list[Location]) -> list[ExportedVideo]:
        videos = list_videos(listing.location)
        parsers = (_Parser(listing, file, videos, len(files) == 1) for file in files)
        return [task for parser in parsers for task in parser.parse_tasks()]


class _Parser:
    def __init__(
        self, listing: Listing, file: Location, videos: list[Location], is_only_export: bool
    ) -> None:
        self._listing, self._file, self._is_only_export = listing, file, is_only_export
        self._root, self._line_numbers = read_xml(file)
        self._videos = videos

    @contextmanager
    def _locate_errors(self, element: Element) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            line_number = self._line_numbers[element]
            raise UpdateNetError(f"{self._file}, line {line_number}: {error}") from None

    def parse_tasks(self) -> list[_Task]:
        if (image := self._root.find("image")) is not None:
            with self._locate_errors(image):
                raise ValueError('"CVAT for images" has no tracks; export "CVAT for video 1.1"')
        project_tasks = self._root.findall("meta/project/tasks/task")
        tasks: dict[str | None, _Task]
        tasks = self._parse_project(project_tasks) if project_tasks else {None: self._parse_task()}
        for index, element in enumerate(self._root.findall("track")):
            with self._locate_errors(element):
                task_id = element.get("task_id") if project_tasks else None
                if task_id not in tasks:
                    raise ValueError(f"task_id is {task_id!r:.40}, which <meta> does not list")
            if rows := self._parse_shapes(element, tasks[task_id]):
                identifier, label = element.get("id", str(index)), element.get("label", "")
                tasks[task_id].tracks.append(create_track(identifier, label, rows))
            else:
                print_warning(
                    f"{self._file}, line {self._line_numbers[element]}: skipped a track (no "
                    f"{', '.join(_SHAPE_ATTRIBUTES)})"
                )
        return list(tasks.values())

    def _parse_task(self) -> _Task:
        element = next(iter(self._root.findall("meta/task") + self._root.findall("meta/job")), None)
        with self._locate_errors(self._root):
            if element is None:
                raise ValueError('no <meta> with a task or a job; export "CVAT for video 1.1"')
        directory, stem = self._listing.location, self._file.path.stem
        task = self._create_task(element, directory.name if stem == "annotations" else stem)
        if self._is_only_export:
            subdirectories = (directory / name for name in FRAME_DIRECTORIES)
            task.images = next(filter(None, map(_find_images, subdirectories)), None)
            own_videos = [video for video in self._videos if video.zip == directory.zip]
            if not task.video_file and len(own_videos) == 1:
                task.video_file = own_videos[0]
            if not (task.images or task.video_file):
                task.images = _find_images(directory, depth=0)
        return task

    def _parse_project(self, elements: list[Element]) -> dict[str | None, _Task]:
        tasks: dict[str | None, _Task] = {}
        offsets: dict[str, int] = defaultdict(int)  # each subset numbers its frames consecutively
        for element in elements:
            task = self._create_task(element, element.findtext("name", "").strip() or "task")
            subset, frames = element.findtext("subset") or "default", task.annotated_frames
            task.offset, task.split = offsets[subset], parse_split_name(subset)
            offsets[subset] += frames.start + frames.step * len(frames)
            if subset in (self._listing.location / "images").scan_directory():
                task.images = _find_images(self._listing.location / "images" / subset)
            tasks[element.findtext("id")] = task
        disambiguate_names(tasks.values(), tasks)
        return tasks

    def _create_task(self, element: Element, name: str) -> _Task:
        def find_text(path: str) -> str:
            """A job has some of its properties beside it, not inside."""
            return (element.findtext(path) or self._root.findtext(f"meta/{path}") or "").strip()

        with self._locate_errors(element):
            step_match = re.search(r"step\s*=\s*(\d+)", find_text("frame_filter"))
            step = parse_frame_number(step_match[1], "step", 1) if step_match else 1
            start = parse_frame_number(find_text("start_frame") or 0, "<start_frame>")
            size = parse_frame_number(find_text("size"), "<size>", 1)
            last = parse_frame_number(start + (size - 1) * step, "the last frame")
            width, height = (
                parse_frame_number(find_text(f"original_size/{side}") or 0, f"<{side}>")
                for side in ("width", "height")
            )
        source_name = find_text("source")
        # Several exports may have one `source`, so a video that is named like this file wins.
        names = [self._file.name, source_name, f"{name}.mp4", find_text("name")]
        return _Task(
            name=name,
            file=self._file,
            declared_size=(width, height) if width and height else None,
            video_file=match_video(self._videos, filter(None, names)),
            annotated_frames=range(start, last + 1, step),
            source_name=source_name,
        )

    def _parse_shapes(self, track: Element, task: _Task) -> dict[int, list[float]]:
        rows: dict[int, list[float]] = {}
        annotated = task.annotated_frames
        for shape in track:
            if shape.tag not in _SHAPE_ATTRIBUTES:
                continue
            with self._locate_errors(shape):
                number = parse_frame_number(shape.get("frame"), "frame") - task.offset
                is_outside = _parse_flag(shape, "outside")
                if number in rows:
                    raise ValueError(f"the track has frame {shape.get('frame')} twice")
                if not (is_outside or annotated.start <= number <= annotated[-1]):
                    first, last = annotated.start + task.offset, annotated[-1] + task.offset
                    raise ValueError(f"frame is {shape.get('frame')}; expected {first} to {last}")
                box = [np.nan] * 4 if is_outside else _parse_box(shape)
                rows[number] = [*box, _parse_flag(shape, "occluded") and not is_outside]
        return rows


def _parse_flag(shape: Element, name: str) -> bool:
    if (value := shape.get(name, "0").lower()) not in ("0", "1", "false", "true"):
        raise ValueError(f"{name} is {value!r:.40}; expected 0 or 1")
    return value in ("1", "true")


def _parse_box(shape: Element) -> list[float]:
    """Return the axis-aligned bounds of a shape, as x, y, w, h."""
    box = [parse_coordinate(shape.get(name), name) for name in _SHAPE_ATTRIBUTES[shape.tag]]
    if shape.tag == "box":
        box[2:] = box[2] - box[0], box[3] - box[1]
    elif shape.tag == "ellipse":
        box = [box[0] - box[2], box[1] - box[3], 2 * box[2], 2 * box[3]]
    elif shape.tag == "polygon":
        fields = re.split("[,;]", shape.get("points", ""))
        points = np.reshape([parse_coordinate(field, "points") for field in fields], (-1, 2))
        box = [*points.min(axis=0), *np.ptp(points, axis=0)]
    if min(box[2:]) < 0:
        raise ValueError(f"the {shape.tag} is {box[2]:g}x{box[3]:g}; expected a positive size")
    if degrees := parse_coordinate(shape.get("rotation", 0), "rotation"):
        return enclose_rotated_boxes(np.array(box), np.array(degrees), pivot=0.5).tolist()
    return box


def _find_images(directory: Location, depth: int = 4) -> ImageDirectory | None:
    """Return the images in `directory`, or in its only subdirectory: uploads keep their path."""
    names = directory.list_names()
    if images := filter_by_suffix(names, IMAGE_SUFFIXES):
        return ImageDirectory(directory, images)
    return _find_images(directory / names[0], depth - 1) if depth and len(names) == 1 else None
