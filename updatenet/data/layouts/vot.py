"""VOT: a list.txt of sequence directories, each with per-frame tags and a `sequence` file."""

import re
from dataclasses import replace

from updatenet.data.boxfiles import BOX, CODE, POLYGON
from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.metadata_files import read_flags, read_properties
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import format_truncated_list, print_warning

_INDEX_FILE = "list.txt"
_TAG_SUFFIXES = (".tag", ".label")
_ANNOTATION_ARCHIVE = re.compile(r"(.+)[-_.](anno|annotations?|gt|groundtruth)", re.IGNORECASE)


class VOTLayout(Layout):
    name = "vot"
    row_widths = (BOX, POLYGON, CODE)  # the toolkit writes a code where the target is absent

    def matches(self, listing: Listing) -> bool:
        return (
            (listing.parent is not None and _INDEX_FILE in listing.parent.files)
            or "sequence" in listing.files
            or any(name.endswith(_TAG_SUFFIXES) for name in listing.files)
        )

    def refine_entries(self, listing: Listing, entries: list[SequenceEntry]) -> list[SequenceEntry]:
        """Drop the archives that downloaders leave, and name missing listed sequences."""
        names = {entry.name for entry in entries}
        file = listing.location / _INDEX_FILE
        has_index = entries and _INDEX_FILE in listing.files
        listed_names = set(map(str.strip, file.read_text().splitlines())) if has_index else set()
        # Some datasets are zipped in parts, and each part has the index of the whole.
        if not file.zip and (missing := sorted(listed_names - names - listing.directories - {""})):
            print_warning(f"{file}: lists {format_truncated_list(missing)}, which are missing")

        def is_leftover(entry: SequenceEntry) -> bool:
            if entry.name in listed_names or f"{entry.name}.zip" not in listing.files:
                return False
            match = _ANNOTATION_ARCHIVE.fullmatch(entry.name)
            if match and match[1] in names:
                return True
            if listed_names:
                print_warning(
                    f"{listing.location}: skipped {entry.name}.zip (not in {_INDEX_FILE})"
                )
            return bool(listed_names)

        return [entry for entry in entries if not (entry.directory.zip and is_leftover(entry))]

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        names = entry.directory.scan_directory()
        tags = {
            name.rpartition(".")[0]: read_flags(entry.directory / name, len(sequence), pad=True)
            for name in sorted(names)
            if name.endswith(_TAG_SUFFIXES) and not name.startswith(".")
        }
        properties = read_properties(entry.directory / "sequence")
        width, height = properties.get("width", ""), properties.get("height", "")
        size = (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None
        return replace(sequence, tags=tags, declared_size=size)
