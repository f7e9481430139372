"""Sequences that are a range of a directory's numbered images."""

import re
from dataclasses import replace

from updatenet.data.frames import ImageDirectory, StoredFrames
from updatenet.support.errors import UpdateNetError

_IMAGE_NUMBER = re.compile(r"(\d+)\.\w+$")


def select_frame_range(frames: StoredFrames, first: int, last: int) -> ImageDirectory:
    """Return the images of `frames` whose names have the numbers `first` to `last`, inclusive."""
    if isinstance(frames, ImageDirectory):
        matches = filter(None, map(_IMAGE_NUMBER.search, frames.names))
        names = tuple(match.string for match in matches if first <= int(match[1]) <= last)
        if names and len(names) == last - first + 1:
            return replace(frames, names=names)
    raise UpdateNetError(f"{frames}: expected one image for each number from {first} to {last}")
