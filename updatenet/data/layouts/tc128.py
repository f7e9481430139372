"""Temple Color 128: `NAME/NAME_gt.txt`, 1-based, for the images that `NAME_frames.txt` names."""

import re
from dataclasses import replace

import numpy as np

from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.frames import StoredFrames
from updatenet.data.layouts.ranges import select_frame_range
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import UpdateNetError

_ANNOTATION_SUFFIX = "_gt.txt"


class TC128Layout(Layout):
    name = "tc128"
    origin = 1

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        names, directory = listing.get_file_names(_ANNOTATION_SUFFIX), listing.location
        if len(names) != 1 or not listing.get_file_names("_frames.txt"):
            return []
        return [SequenceEntry(directory.name, self.name, directory, directory / names[0])]

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        (file, *_) = _list_files(entry, "_frames.txt")
        numbers = re.findall(r"\d+", file.read_text())
        if len(numbers) != 2:
            raise UpdateNetError(f"{file}: expected the first and the last image number")
        return select_frame_range(super().find_frames(entry), *map(int, numbers))

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        text = " ".join(file.read_text() for file in _list_files(entry, "_att.txt"))
        names = re.findall(r"[A-Za-z]+", text)
        return replace(sequence, tags=dict.fromkeys(names, np.ones(len(sequence), bool)))


def _list_files(entry: SequenceEntry, suffix: str) -> list[Location]:
    return [entry.directory / name for name in Listing.read(entry.directory).get_file_names(suffix)]
