"""Finding the sequences that show the same video."""

from collections import defaultdict
from functools import cache

from updatenet.data.entries import SequenceEntry
from updatenet.data.frames import ImageDirectory, StoredFrames
from updatenet.data.layouts import LAYOUTS
from updatenet.data.location import Location
from updatenet.support.fingerprints import hash_bytes

_VIDEO_PREFIX_BYTES = 1 << 20


def group_by_video(entries: list[SequenceEntry]) -> list[list[SequenceEntry]]:
    """Partition `entries`; a group shares a video's name, or has copies of the same frames."""
    parents: dict[tuple[str, str], tuple[str, str]] = {}  # a disjoint-set forest
    hash_sample = cache(_hash_sample)

    def find_root(key: tuple[str, str]) -> tuple[str, str]:
        while (parent := parents.get(key, key)) != key:
            key = parent
        return key

    name_keys = [("name", entry.video_key) for entry in entries]
    for entry, name_key in zip(entries, name_keys, strict=True):
        content_key = "content", hash_sample(LAYOUTS[entry.layout].find_frames(entry))
        parents[find_root(name_key)] = find_root(content_key)
    groups = defaultdict(list)
    for entry, name_key in zip(entries, name_keys, strict=True):
        groups[find_root(name_key)].append(entry)
    return list(groups.values())


def _hash_sample(frames: StoredFrames) -> str:
    """Hash enough of `frames` to recognize a copy; all of a large dataset would take hours."""
    if isinstance(frames, ImageDirectory):
        names = (frames.names[index] for index in (0, len(frames.names) // 2, -1))
        return hash_bytes((frames.directory / name).read_bytes() for name in names)
    file = Location(frames.path)
    return hash_bytes([file.read_prefix(_VIDEO_PREFIX_BYTES), b"%d" % file.get_size()])
