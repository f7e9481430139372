"""Finding the video that an annotation tool's export refers to."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from updatenet.data.frames import VIDEO_SUFFIXES
from updatenet.data.location import HIDDEN_PREFIXES, Location

_MAX_SEARCH_DEPTH = 3


def list_videos(directory: Location, depth: int = _MAX_SEARCH_DEPTH) -> list[Location]:
    """Return the videos in or below `directory`; for the root of a zip, those beside it too."""
    videos = []
    if directory.zip and not directory.zip.zip and directory == directory.zip.as_directory():
        path = Path(directory.zip.path)  # in a workspace, a link to the user's zip
        videos = list_videos(
            Location(path.resolve() if path.is_symlink() else path).parent, depth=0
        )
    for name, is_directory in sorted(directory.scan_directory().items()):
        if name.startswith(HIDDEN_PREFIXES):
            continue
        if is_directory and depth:
            videos += list_videos(directory / name, depth - 1)
        elif not is_directory and name.lower().endswith(VIDEO_SUFFIXES):
            videos.append(directory / name)
    return videos


def match_video(videos: list[Location], paths: Iterable[str]) -> Location | None:
    """Return the one of `videos` that the first matching of `paths` names; None if it is unclear.

    Tools replace a file name's spaces and drop its punctuation, and users convert its container,
    so stems are compared without those. Equal stems are told apart by directory and suffix.
    """

    def normalize_stem(path: PurePosixPath) -> str:
        stem = unicodedata.normalize("NFC", path.stem)
        return re.sub(r"[^\w.-]", "", stem.replace(" ", "_")).lower()

    for path in map(PurePosixPath, paths):
        scores = {}
        for video in videos:
            candidate = PurePosixPath(str(video))
            if normalize_stem(candidate) == normalize_stem(path):
                pairs = zip(candidate.parts[-2::-1], path.parts[-2::-1], strict=False)
                common_depth = [*(first == second for first, second in pairs), False].index(False)
                scores[video] = common_depth, candidate.name == path.name
        if scores:
            best = [video for video, score in scores.items() if score == max(scores.values())]
            return best[0] if len(best) == 1 else None
    return None
