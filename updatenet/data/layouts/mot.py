"""MOT: `gt/gt.txt` with rows of `frame,id,x,y,w,h,...`, and the frames in `img1/`."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from updatenet.data.delimited import iter_fields
from updatenet.data.entries import Listing
from updatenet.data.export_fields import parse_coordinate, parse_frame_number
from updatenet.data.exports import (
    ExportedObject,
    ExportedVideo,
    FrameAnnotation,
    ObjectTrack,
    create_track,
)
from updatenet.data.frames import StoredFrames, find_frames
from updatenet.data.headers import is_supported_header
from updatenet.data.keyframes import infer_unlabeled_frames
from updatenet.data.layouts.export import ExportLayout
from updatenet.data.location import Location
from updatenet.data.metadata_files import read_properties
from updatenet.support.errors import UpdateNetError

_COLUMN_NAMES = ("frame", "id", "x", "y", "w", "h", "not_ignored", "class", "visibility")
_MIN_COLUMN_COUNT = 6
_NOT_IGNORED, _CLASS, _VISIBILITY = 4, 5, 6  # the columns of `ObjectTrack.values`
_DEFAULT_VALUES = (1.0, 0.0, 1.0)


@dataclass(eq=False, kw_only=True)
class _MOTVideo(ExportedVideo):
    """`declared_count` is the `seqLength` of seqinfo.ini."""

    frame_directory: Location
    declared_count: int | None

    def find_frames(self) -> StoredFrames:
        frames = find_frames(self.frame_directory)
        if self.declared_count and frames.count(self.declared_count) != self.declared_count:
            raise UpdateNetError(
                f"{frames}: has {frames.count()} frames, but seqLength is {self.declared_count}"
            )
        return frames

    @cached_property
    def _frame_count(self) -> int:
        required_count = 1 + max(int(track.frame_numbers[-1]) for track in self.tracks)
        try:
            count = self.declared_count or find_frames(self.frame_directory).count()
        except UpdateNetError:  # scoring needs no frames; tracking reports the error
            return required_count
        if count < required_count:
            raise UpdateNetError(
                f"{self.file}: annotates frame {required_count}, but {self.name} has {count} "
                "frames; frames are numbered consecutively from 1"
            )
        return count

    def expand_track(self, track: ObjectTrack) -> FrameAnnotation:
        values = np.full((self._frame_count, track.values.shape[1]), np.nan)
        values[track.frame_numbers] = track.values
        unlabeled = values[:, _NOT_IGNORED] == 0
        if (between_keyframes := infer_unlabeled_frames(np.isfinite(values[:, 0]))) is not None:
            unlabeled |= between_keyframes
        boxes = values[:, :4].copy()
        boxes[unlabeled] = np.nan
        return FrameAnnotation(boxes, unlabeled, values[:, _VISIBILITY] < 1)


class MOTLayout(ExportLayout):
    name = "mot"

    def list_exports(self, listing: Listing) -> list[Location]:
        file = listing.location / "gt/gt.txt"
        if "gt" in listing.directories and file.is_file():
            return [file]
        has_mot_files = "img1" in listing.directories or "seqinfo.ini" in listing.files
        return [listing.location / "gt.txt"] if has_mot_files and "gt.txt" in listing.files else []

    def read_videos(self, listing: Listing, files: list[Location]) -> list[ExportedVideo]:
        (file,) = files
        directory, label_file = listing.location, file.parent / "labels.txt"
        info_file = directory / "seqinfo.ini"
        properties = read_properties(info_file)
        labels = label_file.read_text().splitlines() if label_file.is_file() else []
        is_motchallenge = info_file.is_file() and not labels  # otherwise as CVAT exports it
        try:
            count, width, height = (
                parse_frame_number(properties.get(key.lower(), 0), key)
                for key in ("seqLength", "imWidth", "imHeight")
            )
        except ValueError as error:
            raise UpdateNetError(f"{info_file}: {error}") from None
        image_directory = properties.get("imdir", "img1")
        has_images = image_directory in listing.directories
        video = _MOTVideo(
            name=directory.name,
            file=file,
            declared_size=(width, height) if width and height else None,
            origin=int(is_motchallenge),
            frame_directory=directory / image_directory if has_images else directory,
            declared_count=count or None,
        )
        for identifier, rows in sorted(_read_rows(file).items()):
            class_index = int(next(iter(rows.values()))[_CLASS]) - 1
            label = labels[class_index].strip() if 0 <= class_index < len(labels) else ""
            track = create_track(str(identifier), label, rows)
            if is_motchallenge:  # CVAT writes 0 for any occlusion, even a partial one
                track.values[track.values[:, _VISIBILITY] == 0, 2:4] = 0
            video.tracks.append(track)
        return [video]

    def is_trackable(self, exported_object: ExportedObject) -> bool:
        values = exported_object.track.values
        return bool(((values[:, 2:4] > 0).all(axis=1) & (values[:, _NOT_IGNORED] != 0)).sum() > 1)


def _read_rows(file: Location) -> dict[int, dict[int, list[float]]]:
    """Return each object's values by 0-based frame number."""
    objects: dict[int, dict[int, list[float]]] = defaultdict(dict)
    column_count = 0
    for line_number, fields in iter_fields(file):
        try:
            if fields[0].startswith("#") and objects:
                continue
            if not objects and not fields[0][:1].isdigit():
                _validate_header(fields)
                continue
            column_count = column_count or len(fields)
            if len(fields) != column_count or column_count < _MIN_COLUMN_COUNT:
                expected = column_count if objects else f"at least {_MIN_COLUMN_COUNT}"
                raise ValueError(f"{len(fields)} columns; expected {expected}: frame,id,x,y,w,h")
            frame_number = parse_frame_number(fields[0], "frame", minimum=1) - 1
            rows = objects[parse_frame_number(fields[1], "id")]
            if frame_number in rows:
                raise ValueError(f"id {fields[1]} has frame {fields[0]} twice")
            rows[frame_number] = _parse_values(fields)
        except ValueError as error:
            raise UpdateNetError(f"{file}, line {line_number}: {error}") from None
    if not objects:
        raise UpdateNetError(f"{file}: contains no boxes")
    if all(max(row[2:4]) <= 1 for rows in objects.values() for row in rows.values()):
        raise UpdateNetError(f"{file}: no box exceeds 1x1; expected pixels, not fractions")
    return objects


def _parse_values(fields: list[str]) -> list[float]:
    # With 10 columns, those after the seventh are world coordinates.
    names = _COLUMN_NAMES[2 : 7 if len(fields) > len(_COLUMN_NAMES) else None]
    if all(field.lower() == "nan" for field in fields[2:6]):  # absent, like an empty box
        fields = [*fields[:2], *"0000", *fields[6:]]
    values = list(map(parse_coordinate, fields[2:], names))
    if min(values[2:4]) < 0:
        raise ValueError(f"the box is {values[2]:g}x{values[3]:g}; expected a positive size")
    values += _DEFAULT_VALUES[len(values) - 4 :]
    if values[_VISIBILITY] < 0:  # unknown
        values[_VISIBILITY] = 1
    return values


def _validate_header(fields: list[str]) -> None:
    """Accept a title, or a header whose first columns are the frame, the id and the box."""
    if len(fields) >= _MIN_COLUMN_COUNT and not (
        "frame" in fields[0].lower() and is_supported_header(",".join(fields[2:6]), 4)
    ):
        raise ValueError(f"expected the columns frame,id,x,y,w,h, found {','.join(fields)[:80]!r}")
