"""GOT-10k: `SPLIT/GOT-10k_Split_NUMBER/`, with per-frame label files."""

import re
from dataclasses import replace

from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.location import Location
from updatenet.data.metadata_files import read_flags, read_properties
from updatenet.data.sequence import VideoSequence
from updatenet.data.splits import parse_split_name

_METADATA_FILES = ("cover.label", "absence.label", "cut_by_image.label", "meta_info.ini")
_SEQUENCE_NAME = re.compile(r"got-10k_([a-z]*)", re.IGNORECASE)


class GOT10kLayout(Layout):
    name = "got10k"

    def matches(self, listing: Listing) -> bool:
        has_metadata = not listing.files.isdisjoint(_METADATA_FILES)
        return has_metadata or bool(_SEQUENCE_NAME.match(listing.location.name))

    def create_entry(self, directory: Location) -> SequenceEntry:
        match = _SEQUENCE_NAME.match(directory.name)
        split = parse_split_name(match[1]) if match else None
        return replace(super().create_entry(directory), official_split=split)

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        # The official toolkit reads only the visible fraction, in which 0 implies absence.
        if (cover := entry.directory / "cover.label").is_file():
            sequence = replace(sequence, hidden=~read_flags(cover, len(sequence)))
        elif (absence := entry.directory / "absence.label").is_file():
            sequence = replace(sequence, hidden=read_flags(absence, len(sequence)))
        resolution = read_properties(entry.directory / "meta_info.ini").get("resolution", "")
        if size := re.fullmatch(r"\((\d+), *(\d+)\)", resolution):
            return replace(sequence, declared_size=(int(size[1]), int(size[2])))
        return sequence
