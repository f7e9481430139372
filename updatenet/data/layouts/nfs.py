"""Need for Speed: `NAME/RATE/NAME.txt` and `NAME/RATE/NAME/`, at 30 and 240 frames per second."""

from dataclasses import replace

import numpy as np

from updatenet.data.boxes import Floats
from updatenet.data.delimited import iter_fields
from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.export_fields import parse_coordinate
from updatenet.data.frames import ImageDirectory, StoredFrames, find_frames
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import UpdateNetError

_RATES = ("30", "240")  # in order of precedence; published results use 30
_RATE_RATIO = 8
_COLUMN_NAMES = ("id", "xmin", "ymin", "xmax", "ymax", "frame", "lost")


class NFSLayout(Layout):
    name = "nfs"

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        for rate in filter(listing.directories.__contains__, _RATES):
            directory = listing.location / rate
            names = Listing.read(directory).get_file_names(".txt")
            if len(names) == 1 and (
                (name := names[0].removesuffix(".txt")) == listing.location.name
                or (directory / name).scan_directory()
            ):
                return [SequenceEntry(name, self.name, listing.location, directory / names[0])]
        return []

    def read_annotation(self, entry: SequenceEntry) -> VideoSequence:
        rows = _read_rows(entry.annotation_file)
        images = entry.annotation_file.parent / entry.name
        image_count = find_frames(images).count() if images.list_names() else None
        # Many 30 fps files are copies of the 240 fps file.
        other_file = entry.directory / f"240/{entry.name}.txt"
        if image_count:
            is_copy = abs(len(rows) / image_count - _RATE_RATIO) < 1
        else:
            has_other = other_file != entry.annotation_file and other_file.is_file()
            is_copy = has_other and abs(len(_read_rows(other_file)) - len(rows)) <= 1
        rows = rows[:: _RATE_RATIO if is_copy else 1]
        if image_count == len(rows) - 1:
            rows = rows[:-1]
        boxes = np.hstack([rows[:, 1:3], rows[:, 3:5] - rows[:, 1:3]])
        source = str(entry.annotation_file)
        return VideoSequence(entry.name, source, boxes, hidden=rows[:, 6] != 0, layout=self.name)

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        frames = find_frames(entry.annotation_file.parent / entry.name)
        row_count = len(self.read_annotation(entry))
        if isinstance(frames, ImageDirectory) and len(frames.names) == row_count + 1:
            return replace(frames, names=frames.names[:-1])
        return frames


def _read_rows(file: Location) -> Floats:
    """Return (N, 7), the `_COLUMN_NAMES` of each line."""
    rows = []
    for line_number, fields in iter_fields(file):
        try:
            if len(fields) < len(_COLUMN_NAMES):
                raise ValueError(f"expected the columns {' '.join(_COLUMN_NAMES)}")
            rows.append(list(map(parse_coordinate, fields, _COLUMN_NAMES)))
        except ValueError as error:
            raise UpdateNetError(f"{file}, line {line_number}: {error}") from None
    return np.reshape(rows, (-1, len(_COLUMN_NAMES)))
