"""Writing frames to a video file."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from updatenet.data.images import Frame
from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.files import is_stream, write_atomically

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}

# FFmpeg's warnings name no file; a failure is reported here with its path.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


@contextmanager
def open_video_writer(
    path: Path, size: tuple[int, int], rate: float, trailer: bytes = b""
) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame. The file is created only once it is complete.

    Args:
        path: The output file. Its suffix selects the codec.
        size: The video's (width, height). Frames of another size are resized.
        rate: Frames per second.
        trailer: Bytes to append after the end of the video.
    """
    codec = CODECS[validate_choice(f"video format for {path}", path.suffix.lower(), CODECS)]
    with write_atomically(path) as partial, _provide_opencv_path(partial) as name:
        writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), rate, size)
        if not writer.isOpened():
            raise UpdateNetError(f"{path}: cannot be written")
        frame_count = 0

        def write_frame(frame: Frame) -> None:
            nonlocal frame_count
            writer.write(frame if frame.shape[1::-1] == size else cv2.resize(frame, size))
            frame_count += 1

        try:
            yield write_frame
        finally:
            writer.release()
        # OpenCV reports no write errors, so only the frame count reveals a full disk.
        if cv2.VideoCapture(name).get(cv2.CAP_PROP_FRAME_COUNT) != frame_count:
            raise OSError(f"{path}: the video is incomplete; is the disk full?")
        with Path(name).open("ab") as file:
            file.write(trailer)


@contextmanager
def _provide_opencv_path(path: Path) -> Iterator[str]:
    """Yield a file name whose content reaches `path`.

    OpenCV needs a seekable file, and crashes on a path that is not valid UTF-8.
    """
    name = str(path.absolute())
    if name.isprintable() and not is_stream(path):
        yield name
        return
    with tempfile.TemporaryDirectory() as directory:
        yield str(temporary := Path(directory, f"video{path.suffix}"))
        with temporary.open("rb") as source, path.open("wb") as output:
            shutil.copyfileobj(source, output)


def draw_box(frame: Frame, box: Iterable[float], color: tuple[int, int, int], label: str) -> None:
    """Draw the outline of `box` (x, y, w, h) and `label` into `frame`, in the BGR `color`."""
    x, y, width, height = box
    thickness = max(2, len(frame) // 300)
    corners = (round(x), round(y)), (round(x + width), round(y + height))
    cv2.rectangle(frame, *corners, color, thickness)
    font = cv2.FONT_HERSHEY_SIMPLEX, thickness / 4
    (text_width, text_height), _ = cv2.getTextSize(label, *font, thickness // 2)
    # Above the box, but inside the frame.
    left = max(min(round(x), frame.shape[1] - text_width), 0)
    bottom = min(max(round(y) - 2 * thickness, text_height), len(frame) - 1)
    cv2.putText(frame, label, (left, bottom), *font, color, thickness // 2, cv2.LINE_AA)
