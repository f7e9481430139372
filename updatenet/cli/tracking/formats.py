"""The outputs of `track`: its text formats and its drawn frames."""

from collections.abc import Callable
from typing import NamedTuple

from updatenet.cli.tracking.targets import TrackedBox
from updatenet.data.boxes import format_box
from updatenet.data.images import Frame
from updatenet.data.video_writer import draw_box
from updatenet.support.errors import UpdateNetError, validate_choice

# BGR
_TARGET_COLORS = ((0, 160, 255), (255, 180, 0), (0, 220, 0), (255, 0, 220), (0, 240, 240))
_LOST_COLOR = (0, 0, 255)


class TextFormat(NamedTuple):
    header: str
    format_frame: Callable[[int, list[TrackedBox]], str]  # from a frame's number and its boxes


def _format_boxes(_number: int, rows: list[TrackedBox]) -> str:
    return f"{format_box(rows[0].box) if rows else 'nan,nan,nan,nan'}\n"


def _format_csv(number: int, rows: list[TrackedBox], suffix: str = "") -> str:
    return "".join(
        f"{number},{row.target_id},{format_box((*row.box, row.presence))}{suffix}\n" for row in rows
    )


FORMATS = {
    "boxes": TextFormat("", _format_boxes),
    "mot": TextFormat("", lambda number, rows: _format_csv(number, rows, ",-1,-1,-1")),
    "csv": TextFormat("frame,id,x,y,w,h,presence\n", _format_csv),
}


def resolve_format(name: str, target_count: int) -> TextFormat:
    """Return the format for the value of `--format`."""
    if validate_choice("--format", name, ["auto", *FORMATS]) == "auto":
        name = "boxes" if target_count == 1 else "csv"
    if name == "boxes" and target_count > 1:  # two boxes on a line would be read as a polygon
        raise UpdateNetError(f"--format boxes holds one target, not {target_count}; use csv or mot")
    return FORMATS[name]


def draw_targets(frame: Frame, rows: list[TrackedBox]) -> Frame:
    """Return a copy of `frame` with each target's box and id. A lost target is red."""
    drawn = frame.copy()
    for row in rows:
        if row.is_lost:
            draw_box(drawn, row.box, _LOST_COLOR, f"{row.target_id} lost")
        else:
            color = _TARGET_COLORS[(row.target_id - 1) % len(_TARGET_COLORS)]
            draw_box(drawn, row.box, color, str(row.target_id))
    return drawn
