"""The `track` command."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from updatenet.cli import options

# `file://` is left out: it would evade the check that no output overwrites the input.
_CAMERA_INDEX_OR_URL = re.compile(r"[0-9]{1,4}|(?!file:)[a-z][a-z0-9]+://.*")


def track(
    source: Annotated[
        str, Argument(help="A video, a directory of frames, a camera index or a stream URL.")
    ],
    box_arguments: Annotated[
        list[str],
        Option(
            "--box",
            help="A target in the first frame: 0-based X,Y,W,H. Repeats. X,Y,W,H@FIRST[-LAST] "
            "tracks it from frame FIRST, counted from 1.",
        ),
    ],
    weights: options.Weights = None,
    update: options.Update = "none",
    boxes_path: Annotated[
        Path | None, Option("--out", help="Write the boxes here, not to standard output.")
    ] = None,
    format_name: Annotated[
        str, Option("--format", help="auto (boxes for one target, else csv), boxes, mot or csv.")
    ] = "auto",
    video_path: Annotated[
        Path | None, Option("--video", help="Draw the boxes into this video.")
    ] = None,
    family: options.Family = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Track one or more targets, and print their boxes in each frame."""
    from updatenet.cli.tracking.formats import resolve_format
    from updatenet.cli.tracking.outputs import validate_track_outputs
    from updatenet.cli.tracking.run import TrackOutputs, track_capture, track_file
    from updatenet.cli.tracking.targets import parse_target
    from updatenet.data.frames import open_frames
    from updatenet.stream import MultiTracker

    targets = [parse_target(text) for text in box_arguments]
    outputs = TrackOutputs(resolve_format(format_name, len(targets)), boxes_path, video_path)
    is_capture = _CAMERA_INDEX_OR_URL.fullmatch(source) and not os.path.lexists(source)
    frames = None if is_capture else open_frames(Path(source))
    model_paths = [Path(update), Path(update.partition("=")[2]), *([weights] if weights else [])]
    validate_track_outputs(boxes_path, video_path, Path(source), frames, model_paths)
    tracker = MultiTracker(
        weights,
        update,
        tracker=family,
        device=device,
        precision=precision,
        max_concurrency=len(targets),
    )
    options.print_demo_notice(weights)
    if frames is None:
        track_capture(tracker, targets, source, outputs)
    else:
        track_file(tracker, targets, source, frames, outputs)
