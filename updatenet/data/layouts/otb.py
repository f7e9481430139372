"""OTB: `NAME/img/` and 1-based boxes in `groundtruth_rect.txt`, or in one file per target."""

import re
from dataclasses import replace

from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.frames import ImageDirectory, StoredFrames
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import print_warning

# The first and last evaluated image numbers, where a directory has more images.
_FRAME_RANGES = {
    "david": (300, 770),
    "diving": (1, 215),
    "football1": (1, 74),
    "freeman3": (1, 460),
    "freeman4": (1, 283),
    "tiger1": (6, 354),
}
# Human4 has only its second target, so toolkits use either name.
_ALIASES = {"human4-2": ("Human4",), "human4": ("Human4-2",)}
_ANNOTATION_FILE = re.compile(r"groundtruth_rect(?:\.(\d+))?\.txt")
# pysot's instructions copy a video with several targets to one directory per target.
_TARGET_DIRECTORY = re.compile(r"(Jogging|Skating2|Human4)[-_.]([12])", re.IGNORECASE)


class OTBLayout(Layout):
    name = "otb"
    origin = 1

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        directory = listing.location
        matches = sorted(
            filter(None, map(_ANNOTATION_FILE.fullmatch, listing.files)), key=_get_number
        )
        video_name = directory.name
        if target := _TARGET_DIRECTORY.fullmatch(video_name):
            own_matches = [match for match in matches if match[1] == target[2]]
            if own_matches:
                video_name, matches = target[1], own_matches
        entries = []
        for match in matches:
            name, file = (
                f"{video_name}-{match[1]}" if match[1] else video_name,
                directory / match[0],
            )
            if not match[1] or file.read_bytes().strip():
                entries.append(SequenceEntry(name, self.name, directory, file))
            elif name.lower() != "human4-1":
                print_warning(f"{directory}: skipped {match[0]} (empty)")
        return entries

    def refine_entries(self, listing: Listing, entries: list[SequenceEntry]) -> list[SequenceEntry]:
        """Drop a per-target copy whose original directory is also present."""
        unique: dict[object, SequenceEntry] = {}
        for index, entry in enumerate(entries):
            target = _TARGET_DIRECTORY.fullmatch(entry.name) if entry.layout == self.name else None
            key = (
                (target.groups(), entry.split, entry.annotation_file.read_bytes())
                if target
                else index
            )
            unique.setdefault(key, entry)
        return list(unique.values())

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        frames = super().find_frames(entry)
        first, last = _FRAME_RANGES.get(entry.name.lower(), (1, 0))
        if isinstance(frames, ImageDirectory) and 0 < last <= len(frames.names):
            return replace(frames, names=frames.names[first - 1 : last])
        return frames

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        key = entry.name.lower()
        if key in _ALIASES:
            return replace(sequence, aliases=_ALIASES[key])
        if key not in _FRAME_RANGES:
            return sequence
        first, last = _FRAME_RANGES[key]
        # Tiger1 annotates five frames that the benchmark excludes.
        boxes = sequence.annotation[first - 1 :] if len(sequence) == last else sequence.annotation
        return replace(sequence, annotation=boxes, skipped_frame_count=first - 1)


def _get_number(match: re.Match[str]) -> int:
    return int(match[1] or 0)
