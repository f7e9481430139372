"""Validating every sequence of a dataset, without stopping at the first error."""

import threading
from multiprocessing.pool import ThreadPool
from pathlib import Path

from updatenet.data.boxes import validate_start_box
from updatenet.data.discovery import SequenceEntry, discover_sequences
from updatenet.data.frames import FrameSource
from updatenet.data.layouts import load_sequence
from updatenet.data.sequence import VideoSequence
from updatenet.support.errors import UpdateNetError
from updatenet.support.progress import show_progress


def check_dataset(
    path: Path, decode: bool
) -> tuple[list[tuple[SequenceEntry, VideoSequence]], list[str]]:
    """Return the valid sequences, and an error message for each of the others.

    Args:
        path: The dataset's directory or zip.
        decode: Whether to decode every frame, or only the first of each sequence.
    """
    cancelled, checked_frames = threading.Event(), set[FrameSource]()

    def check_sequence(entry: SequenceEntry) -> VideoSequence | str:
        try:
            sequence = load_sequence(entry)
            first_box = sequence.boxes[sequence.present.argmax()]
            validate_start_box(first_box, sequence.size, f"{sequence.source}: {sequence.name}")
            if sequence.frames in checked_frames:  # for another object of this video
                return sequence
            checked_frames.add(sequence.frames)
            for _ in sequence.frames.read_lazily(range(len(sequence) if decode else 1)):
                if cancelled.is_set():
                    break
        except (UpdateNetError, OSError) as error:
            return str(error)
        return sequence

    entries, valid, errors = discover_sequences(path), [], []
    # Unlike ThreadPoolExecutor, ThreadPool does not wait for running tasks after Ctrl-C.
    with show_progress("check", len(entries)) as advance, ThreadPool() as pool:
        try:
            for entry, result in zip(entries, pool.imap(check_sequence, entries), strict=True):
                if isinstance(result, str):
                    errors.append(result)
                else:
                    valid.append((entry, result))
                advance(1)
        finally:
            cancelled.set()
    return valid, list(dict.fromkeys(errors))  # the objects of one video share its errors
