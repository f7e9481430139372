"""LaSOT: `CLASS/CLASS-NUMBER/`, with 1-based boxes and two files of absence flags."""

from dataclasses import replace

import numpy as np

from updatenet.data.entries import ANNOTATION_FILE, Layout, Listing, SequenceEntry
from updatenet.data.location import Location
from updatenet.data.metadata_files import read_flags
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import format_truncated_list, print_warning

_FLAG_FILES = ("full_occlusion.txt", "out_of_view.txt")
_SPLIT_FILE = "testing_set.txt"
# The official test split: 4 of the 20 sequences of each class.
_TEST_TABLE = """
airplane:1,9,13,15 basketball:1,6,7,11 bear:2,4,6,17 bicycle:2,7,9,18 bird:2,3,15,17 boat:3,4,12,17
book:3,10,11,19 bottle:1,12,14,18 bus:2,5,17,19 car:2,6,9,17 cat:1,3,18,20 cattle:2,7,12,13
chameleon:3,6,11,20 coin:3,6,7,18 crab:3,6,12,18 crocodile:3,4,10,14 cup:1,4,7,17 deer:4,8,10,14
dog:1,7,15,19 drone:2,7,13,15 electricfan:1,10,18,20 elephant:1,12,16,18 flag:2,3,5,9 fox:2,3,5,20
frog:3,4,9,20 gametarget:1,2,7,13 gecko:1,5,16,19 giraffe:2,10,13,15 goldfish:3,7,8,10
gorilla:4,6,9,13 guitar:3,8,10,16 hand:2,3,9,16 hat:1,2,5,18 helmet:5,11,13,19 hippo:1,7,9,20
horse:1,4,12,15 kangaroo:2,5,11,14 kite:4,6,10,15 leopard:1,7,16,20 licenseplate:6,12,13,15
lion:1,5,12,20 lizard:1,3,6,13 microphone:2,6,14,16 monkey:3,4,9,17 motorcycle:1,3,9,18
mouse:1,8,9,17 person:1,5,10,12 pig:2,10,13,18 pool:3,7,12,15 rabbit:10,13,17,19 racing:10,15,16,20
robot:1,5,8,19 rubicCube:1,6,14,19 sepia:6,8,13,16 shark:2,3,5,6 sheep:3,5,7,9 skateboard:3,8,16,19
spider:14,16,18,20 squirrel:8,11,13,19 surfboard:4,5,8,12 swing:10,14,17,20 tank:6,9,14,16
tiger:4,6,12,18 train:1,7,11,20 truck:3,6,7,16 turtle:5,8,9,16 umbrella:2,9,17,19
volleyball:1,13,18,19 yoyo:7,15,17,19 zebra:10,14,16,17
"""
_OFFICIAL_SPLITS = {
    f"{category}-{number}": "test" if str(number) in numbers.split(",") else "train"
    for category, numbers in (item.split(":") for item in _TEST_TABLE.split())
    for number in range(1, 21)
}


class LaSOTLayout(Layout):
    name = "lasot"
    origin = 1

    def matches(self, listing: Listing) -> bool:
        return not listing.files.isdisjoint(_FLAG_FILES)

    def create_entry(self, directory: Location) -> SequenceEntry:
        name = directory.name
        return SequenceEntry(
            name,
            self.name,
            directory,
            directory / ANNOTATION_FILE,
            category=name.rpartition("-")[0],
            official_split=_OFFICIAL_SPLITS.get(name),
        )

    def refine_entries(self, listing: Listing, entries: list[SequenceEntry]) -> list[SequenceEntry]:
        if _SPLIT_FILE not in listing.files:
            return entries
        file = listing.location / _SPLIT_FILE
        test_names = set(file.read_text().split())
        if missing := sorted(test_names - {entry.name for entry in entries}):
            print_warning(f"{file}: lists {format_truncated_list(missing)}, which are missing")
        return [
            replace(entry, split="test" if entry.name in test_names else "train")
            for entry in entries
        ]

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        files = (entry.directory / name for name in _FLAG_FILES)
        flags = [read_flags(file, len(sequence)) for file in files if file.is_file()]
        return replace(sequence, hidden=np.logical_or.reduce(flags))
