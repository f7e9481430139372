"""Label Studio: the JSON or JSON-MIN export of a video project, with its videos."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from updatenet.data.boxes import DECIMALS, enclose_rotated_boxes
from updatenet.data.entries import Listing
from updatenet.data.export_fields import parse_coordinate, parse_frame_number, read_export
from updatenet.data.exports import (
    ExportedObject,
    ExportedVideo,
    FrameAnnotation,
    ObjectTrack,
    create_track,
    disambiguate_names,
)
from updatenet.data.frames import VIDEO_SUFFIXES, StoredFrames, open_video, read_frame_size
from updatenet.data.layouts.export import ExportLayout
from updatenet.data.location import Location
from updatenet.data.video_matching import list_videos, match_video
from updatenet.support.errors import UpdateNetError, print_warning

_SIGNATURE = re.compile(rb'"videorectangle"|"framesCount"|"sequence"\s*:\s*\[\s*\{[^{}]*"enabled"')
_SIGNATURE_BYTES = 16 << 20
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_ROTATION, _ENABLED = 4, 5  # the columns of `ObjectTrack.values`; its boxes are percentages
_DURATION_TOLERANCE_SECONDS = 0.25


@dataclass(eq=False, kw_only=True)
class _Task(ExportedVideo):
    """A task. Label Studio numbers frames at the project's frame rate, not at the video's.

    Args:
        source_name: the video's file name according to the export.
        declared_count: the number of frames at the project's frame rate, if known.
        declared_rate: the project's frame rate, if known.
    """

    source_name: str
    declared_count: int | None = None
    declared_rate: float | None = None

    def find_frames(self) -> StoredFrames:
        if self.video_file is None:
            raise UpdateNetError(
                f"{self.file}: expected one video named {self.source_name} in or below its "
                "directory; Label Studio exports no videos, so copy it there"
            )
        return open_video(self.video_file)

    @cached_property
    def _timeline(self) -> tuple[int, float]:
        """The video's frame count, and the number of its frames per Label Studio frame."""
        count = self.frames.count(self.declared_count)
        if self.declared_count and abs(count - self.declared_count) <= 1:
            return count, 1.0
        scale = self.frames.rate / (self.declared_rate or self.frames.rate)
        last_keyframe = max(int(track.frame_numbers[-1]) for track in self.tracks)
        surplus = count - (self.declared_count or last_keyframe) * scale
        tolerance = _DURATION_TOLERANCE_SECONDS * self.frames.rate
        if surplus < -tolerance or (self.declared_count and surplus > tolerance):
            raise UpdateNetError(
                f"{self.video_file}: lasts {count / self.frames.rate:.2f} s, but {self.file} "
                f"annotates {(count - surplus) / self.frames.rate:.2f} s; use the video that was "
                "annotated"
            )
        return count, scale

    @cached_property
    def _size(self) -> tuple[int, int]:
        return read_frame_size(self.frames)

    def expand_track(self, track: ObjectTrack) -> FrameAnnotation:
        count, scale = self._timeline
        keyframes, indices = np.floor(track.frame_numbers * scale + 1e-3), np.arange(count)
        values = np.stack([np.interp(indices, keyframes, column) for column in track.values.T], 1)
        boxes = values[:, :4] * np.tile(self._size, 2) / 100
        boxes = enclose_rotated_boxes(boxes, values[:, _ROTATION], pivot=0).round(DECIMALS)
        rows = keyframes.searchsorted(indices, "right") - 1  # the latest keyframe at each frame
        is_visible = (rows >= 0) & (
            (track.values[rows, _ENABLED] > 0) | np.isin(indices, keyframes)
        )
        return FrameAnnotation(np.where(is_visible[:, None], boxes, np.nan))


class LabelStudioLayout(ExportLayout):
    name = "label-studio"

    def list_exports(self, listing: Listing) -> list[Location]:
        files = (listing.location / name for name in listing.get_file_names(".json"))
        return [
            file
            for file in files
            if _SIGNATURE.search(file.read_prefix(_SIGNATURE_BYTES).replace(b"\0", b""))
        ]

    def read_videos(self, listing: Listing, files: list[Location]) -> list[ExportedVideo]:
        video_files = list_videos(listing.location)
        records = [(file, *item) for file in files for item in enumerate(_read_records(file), 1)]
        tasks: dict[str, ExportedVideo] = {}  # by the video's path on the server
        identifiers = []
        for file, index, record in records:
            identifier = record.get("id", index) if isinstance(record, dict) else index
            try:
                path = _find_video_path(record)
                if path in tasks:
                    raise ValueError(f"another task or annotation has {path}; export only one")
                tasks[path] = _parse_task(record, file, path, video_files)
            except ValueError as error:
                raise UpdateNetError(f"{file}, task {identifier}: {error}") from None
            except (KeyError, TypeError, AttributeError, IndexError) as error:
                raise UpdateNetError(
                    f"{file}, task {identifier}: not a task of a video project ({error!r}); export "
                    "it again as JSON"
                ) from None
            identifiers.append(identifier)
        paths: dict[Location, str] = {}
        for path, task in tasks.items():
            if task.video_file and paths.setdefault(task.video_file, path) != path:
                raise UpdateNetError(
                    f"{task.video_file}: matches both {paths[task.video_file]} and {path} of "
                    f"{task.file.name}; give each video that full name"
                )
        disambiguate_names(tasks.values(), identifiers)
        return list(tasks.values())

    def is_trackable(self, exported_object: ExportedObject) -> bool:
        values = exported_object.track.values
        return len(values) > 1 or bool(values[0, _ENABLED])


def _read_records(file: Location) -> list[Any]:
    try:
        content = json.loads(read_export(file))
    except json.JSONDecodeError as error:
        raise UpdateNetError(
            f"{file}, line {error.lineno}, column {error.colno}: invalid JSON ({error.msg}); "
            "export it again"
        ) from None
    except (ValueError, RecursionError) as error:
        raise UpdateNetError(f"{file}: invalid JSON ({error}); export it again") from None
    return content if isinstance(content, list) else [content]


def _find_video_path(record: dict[str, Any]) -> str:
    """Return the path in the URL of a task's video. The project chooses the key's name."""
    data = record.get("data", record)
    for value in (data.get("video"), *data.values()):
        if isinstance(value, str):
            url = urlsplit(value)
            path = parse_qs(url.query).get("d", [unquote(url.path)])[0]  # `d`: local storage
            if path.lower().endswith(VIDEO_SUFFIXES):
                return path.replace("\\", "/")
    raise ValueError("its data names no video file")


def _parse_task(
    record: dict[str, Any], file: Location, path: str, video_files: list[Location]
) -> _Task:
    server_path = PurePosixPath(path)
    original_path = server_path.with_name(_UPLOAD_PREFIX.sub("", server_path.name))
    task = _Task(
        name=original_path.stem,
        file=file,
        video_file=match_video(video_files, [path, str(original_path)]),
        source_name=original_path.name,
    )
    for index, region in enumerate(_iter_regions(record, file), start=1):
        try:
            rows = dict(map(_parse_keyframe, region["sequence"]))
        except ValueError as error:
            raise ValueError(f"object {index}: {error}") from None
        if not rows:
            continue
        label = str((region.get("labels") or [""])[0])
        task.tracks.append(create_track(str(index), label, rows))
        if region.get("framesCount"):
            task.declared_count = round(parse_coordinate(region["framesCount"], "framesCount"))
        last = region["sequence"][-1]
        if (seconds := parse_coordinate(last.get("time") or 0, "time")) > 0:
            task.declared_rate = float(last["frame"]) / seconds
        elif task.declared_count and region.get("duration"):
            duration = parse_coordinate(region["duration"], "duration")
            task.declared_rate = task.declared_count / duration if duration > 0 else None
    return task


def _iter_regions(record: dict[str, Any], file: Location) -> Iterator[dict[str, Any]]:
    """Yield the video rectangles of a task's ground truth, or else of its latest annotation."""
    if "data" not in record:  # JSON-MIN has them under the name of the control tag
        regions = [item for value in record.values() if isinstance(value, list) for item in value]
        yield from (item for item in regions if isinstance(item, dict) and "sequence" in item)
        return
    annotations = [item for item in record.get("annotations", ()) if not item.get("was_cancelled")]
    annotations.sort(key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at", "")))
    if len(annotations) > 1 and not annotations[-1].get("ground_truth"):
        print_warning(
            f"{file}, task {record.get('id')}: read the latest of {len(annotations)} annotations; "
            "mark another as ground truth to read that one"
        )
    for result in annotations[-1]["result"] if annotations else ():
        if result.get("type") == "videorectangle":
            yield result["value"]


def _parse_keyframe(keyframe: dict[str, Any]) -> tuple[int, list[float]]:
    """Return the 0-based frame number and the values of `keyframe`."""
    number = parse_frame_number(keyframe.get("frame"), "frame", minimum=1)
    x, y, width, height = (
        parse_coordinate(keyframe.get(name), f"{name} of frame {number}")
        for name in ("x", "y", "width", "height")
    )
    rotation = parse_coordinate(keyframe.get("rotation") or 0, f"rotation of frame {number}")
    if (is_enabled := keyframe.get("enabled", True)) not in (True, False):
        raise ValueError(f"enabled of frame {number} is {is_enabled!r:.40}; expected true or false")
    # A box that was drawn from right to left has a negative size.
    box = [min(x, x + width), min(y, y + height), abs(width), abs(height)]
    return number - 1, [*box, (rotation + 180) % 360 - 180, is_enabled]
