"""Validating that the outputs of `track` overwrite no input or annotation."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path

from updatenet.data.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES, StoredFrames, VideoFile
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import is_stream

# Ends each video that `track` draws, to tell it from a sequence's own video. It is an MP4 `free`
# box; AVI and Matroska readers ignore bytes after the last element.
DRAWN_VIDEO_TRAILER = b"\0\0\0\x18freeupdatenet track\0"

_ANNOTATION_NAME = re.compile(
    r"(ground_?truth|annotation).*|.*\.(tag|label|value|xml)|sequence|(meta_|seq)info\.ini"
    r"|((.*_)?gt|attributes|unlabeled|labels|full_occlusion|out_of_view|nlp|list)\.txt"
    r"|(testing|training)_set\.txt|configseqs\.m",
    re.IGNORECASE,
)
_ANNOTATION_DIRECTORIES = ("anno", "annos", "annotations", "initialization")
_PROTECTED_SUFFIXES = (".pt", ".pth", ".tar", ".model", ".onnx", ".py", ".yaml", ".zip")


def validate_track_outputs(
    boxes_path: Path | None,
    video_path: Path | None,
    source: Path,
    frames: StoredFrames | None,
    model_paths: Iterable[Path],
) -> None:
    """Raise UpdateNetError if writing either output would destroy a file of another kind.

    Args:
        boxes_path: The value of `--out`.
        video_path: The value of `--video`.
        source: The video, directory or zip to track.
        frames: The frames found in `source`; None for a camera or a URL.
        model_paths: The weights and the rule's checkpoint. They need not exist.
    """
    outputs = {
        option: path
        for option, path in (("--out", boxes_path), ("--video", video_path))
        if path and not is_stream(path)
    }
    if len(outputs) == 2 and _is_same_file(*outputs.values()):
        raise UpdateNetError(f"{video_path}: is both --out and --video; give each its own file")
    input_paths = [source, *model_paths]
    for option, path in outputs.items():
        if path.is_dir():
            raise UpdateNetError(f"{path}: is a directory; give {option} a file name")
        if path.exists() and (reason := _find_conflict(option, path, source, frames, input_paths)):
            raise UpdateNetError(f"{path}: {reason}; give {option} another file")


def _find_conflict(
    option: str, path: Path, source: Path, frames: StoredFrames | None, input_paths: list[Path]
) -> str | None:
    """Return the reason why the existing file `path` must not be replaced, if there is one."""
    if any(_is_same_file(path, other) for other in (*input_paths, *_iter_frame_files(frames))):
        return "is the input"
    # A hard link has a name of its own, so compare with the files around the source too.
    names = [path, path.resolve()]
    names += [other for other in _iter_neighbors(source) if _is_same_file(path, other)]
    if any(map(_is_annotation, names)) or any(map(_is_json, names)):
        return "is an annotation"
    suffixes = IMAGE_SUFFIXES + _PROTECTED_SUFFIXES + (VIDEO_SUFFIXES if option == "--out" else ())
    if any(name.suffix.lower() in suffixes for name in names):
        return "is an existing image, video, model, archive or settings file"
    is_in_sequence = any(_is_same_file(name.parent, source) for name in names)
    if option == "--video" and is_in_sequence and not _is_drawn_video(path):
        return "belongs to the sequence"
    return None


def _iter_frame_files(frames: StoredFrames | None) -> Iterator[Path]:
    if isinstance(frames, VideoFile):
        yield frames.path
    elif frames is not None:
        location = frames.directory
        if location.zip is None:
            yield from (Path(location.path, name) for name in frames.names)
        yield Path(location.disk_path)


def _iter_neighbors(source: Path) -> Iterator[Path]:
    """Yield the entries in `source` and beside it."""
    yield from source.glob("*")
    yield from source.resolve().parent.glob("*")


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _is_annotation(path: Path) -> bool:
    has_annotation_name = _ANNOTATION_NAME.fullmatch(path.name) is not None
    return has_annotation_name or any(
        parent.name.lower() in _ANNOTATION_DIRECTORIES for parent in path.absolute().parents[:2]
    )


def _is_json(path: Path) -> bool:
    """Return whether `path` holds JSON, as Label Studio's exports do and no output format does."""
    prefix = Location(path).read_prefix(64) if path.suffix.lower() == ".json" else b""
    return prefix.lstrip(BOM_UTF8 + b" \r\n").startswith((b"[", b"{"))


def _is_drawn_video(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(DRAWN_VIDEO_TRAILER), 0))
        return file.read() == DRAWN_VIDEO_TRAILER
