"""A user's own data: a directory per sequence, with a groundtruth.txt and its frames."""

import re

from updatenet.data.entries import ANNOTATION_FILE, Layout, Listing, SequenceEntry
from updatenet.support.errors import print_warning

_NUMBERED_ANNOTATION = re.compile(r"groundtruth(_rect)?[-._]?\d+\.txt")


class PlainLayout(Layout):
    name = "plain"

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        entries = super().find_entries(listing)
        if entries and (names := sorted(filter(_NUMBERED_ANNOTATION.fullmatch, listing.files))):
            print_warning(
                f"{listing.location}: skipped {', '.join(names)} (only {ANNOTATION_FILE} is read)"
            )
        return entries
