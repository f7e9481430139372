"""What the layouts of annotation tools share: each object of each video is a sequence."""

from abc import ABC, abstractmethod

import numpy as np

from updatenet.data.boxes import compute_iou
from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.exports import ExportedObject, ExportedVideo, sanitize_name
from updatenet.data.frames import StoredFrames
from updatenet.data.location import Location
from updatenet.data.sequence import VideoSequence
from updatenet.data.video_matching import list_videos
from updatenet.support.errors import UpdateNetError, format_truncated_list, print_warning


class ExportLayout(Layout, ABC):
    has_box_file = False

    @abstractmethod
    def read_videos(self, listing: Listing, files: list[Location]) -> list[ExportedVideo]:
        """Parse `files`, the result of `list_exports(listing)`."""

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        return []

    def read_exports(self, listing: Listing) -> list[SequenceEntry]:
        files = self.list_exports(listing)
        videos = self.read_videos(listing, files) if files else []
        used_videos = {video.video_file for video in videos}
        if any(used_videos) and not listing.location.zip:
            unused = [
                item.name for item in list_videos(listing.location) if item not in used_videos
            ]
            if unused:
                names = format_truncated_list(unused)
                print_warning(f"{listing.location}: skipped {names} (no export annotates it)")
        return [entry for video in videos for entry in self._create_entries(listing, video)]

    def _create_entries(self, listing: Listing, video: ExportedVideo) -> list[SequenceEntry]:
        entries, skipped_names = [], []
        for track in video.tracks:
            parts = video.name, track.label, track.identifier
            name = "-".join(filter(None, map(sanitize_name, parts)))
            if not self.is_trackable(ExportedObject(video, track)):
                skipped_names.append(name)
                continue
            entries.append(
                SequenceEntry(
                    name,
                    self.name,
                    listing.location,
                    video.file,
                    category=track.label,
                    official_split=video.split,
                    video_name=video.name,
                    exported_object=ExportedObject(video, track),
                )
            )
        if skipped_names or not entries:
            names = format_truncated_list(skipped_names or [video.name])
            print_warning(f"{video.file}: skipped {names} (a box on fewer than 2 frames)")
        return entries

    def is_trackable(self, exported_object: ExportedObject) -> bool:
        """Return whether the object has a box on a frame besides its first."""
        return bool((exported_object.track.values[:, 2:4] > 0).all(axis=1).sum() > 1)

    def read_annotation(self, entry: SequenceEntry) -> VideoSequence:
        assert entry.exported_object
        video, track = entry.exported_object
        boxes, unlabeled, occluded = video.expand_track(track)
        if video.declared_size:
            frame = np.array([video.origin, video.origin, *video.declared_size], np.float64)
            boxes[compute_iou(boxes, frame) == 0] = np.nan
        if np.isnan(boxes).all():
            raise UpdateNetError(f"{video.file}: every box of {entry.name} is outside the frame")
        return VideoSequence(
            entry.name,
            str(video.file),
            boxes,
            origin=video.origin,
            layout=self.name,
            declared_size=video.declared_size,
            tags={"occluded": occluded} if occluded is not None and occluded.any() else {},
            unlabeled=unlabeled if unlabeled is not None and unlabeled.any() else None,
        )

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        assert entry.exported_object
        return entry.exported_object.video.frames
