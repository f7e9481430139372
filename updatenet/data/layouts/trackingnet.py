"""TrackingNet: chunks `TRAIN_0` to `TRAIN_11` and `TEST`, with `anno/`, `zips/` and `frames/`."""

import re
from dataclasses import replace

from updatenet.data.entries import Listing, SequenceEntry
from updatenet.data.layouts.anno import AnnoLayout

_CHUNK_NAME = re.compile(r"(TRAIN)_\d+|(TEST)")
_SEQUENCE_NAME = re.compile(r"(?=.*[A-Z])[\w-]{11}_\d+")  # a YouTube ID and an object number


class TrackingNetLayout(AnnoLayout):
    name = "trackingnet"
    frame_directories = ("frames", "zips")

    def matches_names(self, listing: Listing, names: list[str]) -> bool:
        if "sequences" in listing.directories:
            return False
        return (
            bool(_CHUNK_NAME.fullmatch(listing.location.name))
            or "zips" in listing.directories
            or sum(map(bool, map(_SEQUENCE_NAME.fullmatch, names))) > 0.9 * len(names)
        )

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        entries = [
            replace(entry, video_name=entry.name.rpartition("_")[0])
            for entry in super().find_entries(listing)
        ]
        if (
            entries
            and listing.parent
            and (chunk := _CHUNK_NAME.fullmatch(listing.location.name.upper()))
        ):
            return [replace(entry, split=(chunk[1] or chunk[2]).lower()) for entry in entries]
        return entries
