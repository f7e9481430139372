"""VisDrone-SOT: `annotations/NAME.txt` or `initialization/NAME.txt`, and `sequences/NAME/`."""

import re
from dataclasses import replace

from updatenet.data.entries import Listing, SequenceEntry
from updatenet.data.layouts.anno import AnnoLayout

_SEQUENCE_NAME = re.compile(r"(uav\d+)_\d+_s")  # a flight, and the first frame of the clip
_SPLIT_NAME = re.compile(r"SOT-(train|val|test)", re.IGNORECASE)


class VisDroneLayout(AnnoLayout):
    name = "visdrone"
    annotation_directories = ("annotations", "initialization")
    frame_directories = ("sequences",)

    def matches_names(self, listing: Listing, names: list[str]) -> bool:
        if "sequences" not in listing.directories:
            return all(map(_SEQUENCE_NAME.fullmatch, names))
        return not (listing.location / "sequences").scan_directory().keys().isdisjoint(names)

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        entries = super().find_entries(listing)
        split = _SPLIT_NAME.search(listing.location.name) if entries else None
        return [
            replace(
                entry,
                official_split=split[1].lower() if split else None,
                video_name=_SEQUENCE_NAME.sub(r"\1", entry.name),
            )
            for entry in entries
        ]
