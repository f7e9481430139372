"""Running `track`: from a source's frames to the outputs."""

import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from updatenet.cli.tracking.formats import TextFormat, draw_targets
from updatenet.cli.tracking.outputs import DRAWN_VIDEO_TRAILER
from updatenet.cli.tracking.targets import TargetSpec, TrackedBox, track_targets, warm_up
from updatenet.data.frames import StoredFrames
from updatenet.data.images import Frame, get_frame_size
from updatenet.data.video_writer import open_video_writer
from updatenet.stream import MultiTracker
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import write_atomically
from updatenet.support.prefetch import prefetch

Results = Iterable[tuple[int, Frame, list[TrackedBox]]]


@dataclass(frozen=True)
class TrackOutputs:
    text_format: TextFormat
    boxes_path: Path | None  # None for standard output
    video_path: Path | None


def track_file(
    tracker: MultiTracker,
    targets: list[TargetSpec],
    source: str,
    frames: StoredFrames,
    outputs: TrackOutputs,
) -> None:
    """Track every frame of a video or an image directory."""
    decoded = prefetch(frames.read(threads=tracker.device_config.decoder_count))
    results = track_targets(tracker, targets, enumerate(decoded, start=1), source)
    _, last_number = _write_results(results, outputs, lambda: frames.rate, frames.estimate_count)
    _require_started(targets, last_number, source)


def track_capture(
    tracker: MultiTracker, targets: list[TargetSpec], source: str, outputs: TrackOutputs
) -> None:
    """Track a camera or a URL. However a live source ends, the outputs so far are kept."""
    from updatenet.data.live import open_capture

    warm_up(tracker)
    capture = open_capture(source)
    end = max(target.last_frame for target in targets)
    required_numbers = {1, end, *(target.first_frame for target in targets)}

    def iter_frames() -> Generator[tuple[int, Frame]]:
        number = 0
        with closing(capture.read(required_numbers)) as frames:
            for number, frame in frames:
                yield number, frame
                if capture.is_live and number == end:
                    return
        if not number:
            raise capture.error or UpdateNetError(f"{capture.name}: sent no frames")

    with ExitStack() as stack:
        if capture.is_live:
            stack.enter_context(_handle_termination(capture.stop))
        frames = stack.enter_context(closing(iter_frames()))
        results = track_targets(tracker, targets, frames, capture.name)
        count, last_number = _write_results(results, outputs, lambda: capture.rate, lambda: None)
    if count < last_number:
        print(f"Dropped {last_number - count} late frames of {last_number}.", file=sys.stderr)
    if capture.error and last_number < end:
        raise capture.error
    _require_started(targets, last_number, capture.name)


def _write_results(
    results: Results,
    outputs: TrackOutputs,
    get_rate: Callable[[], float],
    estimate_count: Callable[[], int | None],
) -> tuple[int, int]:
    """Return the number of frames written, and the 1-based number of the last."""
    with ExitStack() as stack:
        output, advance, count, number = sys.stdout, None, 0, 0
        if outputs.boxes_path:
            path = stack.enter_context(write_atomically(outputs.boxes_path))
            output = stack.enter_context(path.open("w", newline="\n"))
        if sys.stderr.isatty() and not output.isatty():
            from updatenet.support.progress import show_progress  # slow to import

            advance = stack.enter_context(show_progress("track", estimate_count()))
        for count, (number, frame, rows) in enumerate(results, start=1):
            if outputs.video_path:
                if count == 1:
                    arguments = get_frame_size(frame), get_rate(), DRAWN_VIDEO_TRAILER
                    write_frame = stack.enter_context(
                        open_video_writer(outputs.video_path, *arguments)
                    )
                write_frame(draw_targets(frame, rows))
            header = outputs.text_format.header if count == 1 else ""
            output.write(header + outputs.text_format.format_frame(number, rows))
            output.flush()  # a pipe's reader gets each frame at once
            if advance:
                advance(1)
    return count, number


def _require_started(targets: list[TargetSpec], last_number: int, name: str) -> None:
    for target_id, target in enumerate(targets, start=1):
        if target.first_frame > last_number:
            raise UpdateNetError(
                f"{name}: ended at frame {last_number}, before target {target_id} starts at "
                f"frame {target.first_frame}; the outputs have only the other targets"
            )


@contextmanager
def _handle_termination(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on Ctrl-C or SIGTERM, which is how a live source normally ends."""
    handlers = {
        number: signal.signal(number, lambda *_: stop())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
