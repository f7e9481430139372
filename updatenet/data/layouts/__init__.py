"""The registry of dataset layouts, and loading sequences through it."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from updatenet.data.boxes import Mask, format_box, has_area
from updatenet.data.entries import Layout, SequenceEntry
from updatenet.data.frames import StoredFrames
from updatenet.data.keyframes import infer_unlabeled_frames
from updatenet.data.layouts.anno import AnnoLayout
from updatenet.data.layouts.cvat import CVATLayout
from updatenet.data.layouts.got10k import GOT10kLayout
from updatenet.data.layouts.label_studio import LabelStudioLayout
from updatenet.data.layouts.lasot import LaSOTLayout
from updatenet.data.layouts.mot import MOTLayout
from updatenet.data.layouts.nfs import NFSLayout
from updatenet.data.layouts.otb import OTBLayout
from updatenet.data.layouts.plain import PlainLayout
from updatenet.data.layouts.tc128 import TC128Layout
from updatenet.data.layouts.trackingnet import TrackingNetLayout
from updatenet.data.layouts.uav123 import UAV123Layout
from updatenet.data.layouts.visdrone import VisDroneLayout
from updatenet.data.layouts.vot import VOTLayout
from updatenet.data.metadata_files import read_flags
from updatenet.data.scanning import scan_dataset
from updatenet.data.sequence import VideoSequence
from updatenet.data.splits import SPLITS, select_split
from updatenet.support.errors import UpdateNetError, validate_choice

# In order of precedence: the first layout that finds sequences in a directory applies.
LAYOUTS: dict[str, Layout] = {
    layout.name: layout
    for layout in (
        LaSOTLayout(),
        GOT10kLayout(),
        VOTLayout(),
        PlainLayout(),
        OTBLayout(),
        TrackingNetLayout(),
        UAV123Layout(),
        AnnoLayout(),
        TC128Layout(),
        NFSLayout(),
        VisDroneLayout(),
        CVATLayout(),
        LabelStudioLayout(),
        MOTLayout(),
    )
}


def load_dataset(path: Path, split: str = "test", *, frames: bool = True) -> list[VideoSequence]:
    """Load every sequence of a dataset.

    Args:
        path: a directory or zip archive, of a dataset or of one sequence.
        split: train, val or test, which applies if the dataset has splits.
        frames: whether to locate the frames and check their count against the annotation.
    """
    validate_choice("split", split, SPLITS)
    entries = select_split(path, scan_dataset(path, LAYOUTS.values()), split)
    return [load_sequence(entry, frames=frames) for entry in entries]


def load_sequence(entry: SequenceEntry, *, frames: bool = True) -> VideoSequence:
    """Load the sequence of `entry`. See `load_dataset` for `frames`."""
    layout = LAYOUTS[entry.layout]
    sequence = layout.read_annotation(entry)
    if len(sequence) == 0:
        raise UpdateNetError(f"{entry.annotation_file}: contains no boxes")
    video = layout.find_frames(entry) if frames else None
    sequence = replace(
        sequence,
        video=video,
        find_frames=None if frames else partial(layout.find_frames, entry),
    )
    sequence = _add_attributes(layout.apply_metadata(sequence, entry), entry)
    if not layout.has_box_file:
        return sequence
    sequence = _mark_unlabeled_frames(sequence, entry)
    if not sequence.present.any():
        raise UpdateNetError(
            f"{sequence.source}: the target of {entry.name} has no box with an area in any frame "
            f"(the first is {format_box(sequence.annotation[0])})"
        )
    return _match_frame_count(sequence, video) if video else sequence


def _add_attributes(sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
    """Add the whole-sequence attributes that an attributes.txt beside the annotation lists."""
    file = entry.directory / "attributes.txt"
    if not (entry.has_own_directory and file.is_file()):
        return sequence
    names = filter(None, map(str.strip, re.split(r"[,;\t\r\n]+", file.read_text())))
    tags = dict.fromkeys(names, np.ones(len(sequence), bool))
    return replace(sequence, tags={**sequence.tags, **tags})


def _mark_unlabeled_frames(sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
    """Apply the flags of an unlabeled.txt, or else treat NaN between keyframes as unlabeled."""
    file = entry.directory / "unlabeled.txt"
    if entry.has_own_directory and file.is_file():
        unlabeled: Mask | None = read_flags(file, len(sequence))
    else:
        unlabeled = infer_unlabeled_frames(~np.isnan(sequence.annotation[:, 0]))
    if unlabeled is None or not unlabeled.any():
        return sequence
    annotation = np.where(unlabeled[:, None], np.nan, sequence.annotation)
    return replace(sequence, annotation=annotation, unlabeled=unlabeled)


def _match_frame_count(sequence: VideoSequence, frames: StoredFrames) -> VideoSequence:
    """Check for one box per frame, or pad an annotation that has only the first box."""
    first_box = sequence.annotation[0]
    if not has_area(first_box) and first_box.any() and np.isfinite(first_box).all():
        raise UpdateNetError(
            f"{sequence.source}: the start box of {sequence.name}, {format_box(first_box)}, "
            "is empty"
        )
    frame_count = frames.count(expected=len(sequence))
    if frame_count == len(sequence):
        return sequence
    if len(sequence) > 1:
        raise UpdateNetError(
            f"{sequence.source}: {sequence.name} has {frame_count} frames but {len(sequence)} "
            "boxes; give one box per frame, with nan,nan,nan,nan where there is none"
        )
    annotation = np.full((frame_count, 4), np.nan)
    annotation[0] = first_box
    return replace(
        sequence, annotation=annotation, polygons=None, hidden=None, tags={}, first_box_only=True
    )
