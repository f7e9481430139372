"""UAV123: `anno/SET/NAME.txt`, and frame ranges of the videos in `data_seq/SET/`."""

import re
from pathlib import Path

from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.frames import StoredFrames, find_frames
from updatenet.data.layouts.ranges import select_frame_range
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError, print_warning

_VIDEO_DIRECTORIES = {"UAV123": "UAV123", "UAV123_10fps": "UAV123_10fps", "UAV20L": "UAV123"}
_CONFIG_FILE = "configSeqs.m"
# The official first frames that are not 1, for a copy of UAV123 without its configSeqs.m.
_FIRST_FRAME_TABLE = """
bird1_2:775 bird1_3:1573 car1_2:751 car1_3:1627 car6_2:487 car6_3:1807 car6_4:2953 car6_5:3925
car8_2:1357 car16_2:415 group1_2:1333 group1_3:2515 group1_4:3925 group2_2:907 group2_3:1771
group3_2:1567 group3_3:2827 group3_4:4369 person2_2:1189 person4_2:1501 person5_2:877 person7_2:1249
person8_2:1075 person12_2:601 person14_2:847 person14_3:1813 person17_2:1501 person19_2:1243
person19_3:2791 truck4_2:577 uav1_2:1555 uav1_3:2473
"""
_FIRST_FRAMES = dict(item.split(":") for item in _FIRST_FRAME_TABLE.split())


class UAV123Layout(Layout):
    name = "uav123"
    origin = 1

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        root = listing.location
        if listing.parent is None and not root.zip:
            path = Path(root.path).resolve()
            if path.name in _VIDEO_DIRECTORIES and path.parent.name == "anno":
                return self._create_entries(Location(path.parents[1]), path.name)
        names = (root / "anno").scan_directory() if "anno" in listing.directories else {}
        set_names = [name for name in _VIDEO_DIRECTORIES if names.get(name)]
        for name in set_names[1:]:
            print_warning(f"{root}: skipped anno/{name} (name that directory to read it)")
        return self._create_entries(root, set_names[0]) if set_names else []

    def _create_entries(self, root: Location, set_name: str) -> list[SequenceEntry]:
        directory = root / f"anno/{set_name}"
        names = [name[:-4] for name in directory.list_names() if name.endswith(".txt")]
        return [
            SequenceEntry(
                name,
                self.name,
                root,
                directory / f"{name}.txt",
                video_name=re.sub(r"_\d+$", "", name),
            )
            for name in names
        ]

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        set_name = entry.annotation_file.parent.name
        directory = entry.directory / f"data_seq/{_VIDEO_DIRECTORIES[set_name]}/{entry.video_name}"
        return select_frame_range(find_frames(directory), *self._get_frame_range(entry, set_name))

    def _get_frame_range(self, entry: SequenceEntry, set_name: str) -> tuple[int, int]:
        """Return the first and the last image number."""
        file = entry.directory / _CONFIG_FILE
        if file.is_file():
            text = re.sub(r"%.*", "", file.read_bytes().decode("latin-1"))
            table = re.search(rf"seq{set_name}\s*=\s*\{{([^}}]*)", text)
            for record in table[1].split("struct") if table else ():
                fields = dict(re.findall(r"'(\w+)'\s*,\s*'?([^',)]*)", record))
                first, last = (fields.get(key, "").strip() for key in ("startFrame", "endFrame"))
                if fields.get("name") == entry.name and first.isdecimal() and last.isdecimal():
                    return int(first), int(last)
        is_first_part = entry.name in (entry.video_name, f"{entry.video_name}_1")
        if not (is_first_part or (set_name == "UAV123" and entry.name in _FIRST_FRAMES)):
            raise UpdateNetError(
                f"{file}: missing, or seq{set_name} has no startFrame and endFrame for "
                f"{entry.name}; restore it from the dataset's download"
            )
        first_number = int(_FIRST_FRAMES.get(entry.name, 1))
        return first_number, first_number + len(self.read_annotation(entry)) - 1
