"""Formatting a run as the text of a result file, in the benchmark's coordinates."""

from collections.abc import Iterable

from updatenet.data.boxes import format_box
from updatenet.data.sequence import VideoSequence
from updatenet.data.trajectory import Status, Trajectory


def join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def format_boxes(sequence: VideoSequence, run: Trajectory) -> str:
    """Return a box for each frame of `run`."""
    return join_lines(map(format_box, (run.boxes + sequence.offset).tolist()))


def format_vot_rows(sequence: VideoSequence, run: Trajectory) -> str:
    """Return a box for each tracked frame of `run`, and VOT's status code for any other."""
    rows = zip(format_boxes(sequence, run).splitlines(), run.status.tolist(), strict=True)
    return join_lines(box if status == Status.TRACKED else str(status) for box, status in rows)
