"""Datasets with all annotations in `anno/NAME.txt`, such as pytracking's copy of NFS."""

from updatenet.data.entries import Layout, Listing, SequenceEntry
from updatenet.data.frames import StoredFrames, find_frames
from updatenet.support.errors import UpdateNetError, print_warning


class AnnoLayout(Layout):
    name = "anno"
    annotation_directories: tuple[str, ...] = ("anno",)  # the first that exists applies
    frame_directories: tuple[str, ...] = ("frames", "sequences", "zips")

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        parent = next(filter(listing.directories.__contains__, self.annotation_directories), None)
        if parent is None:
            return []
        directory = listing.location
        file_names = (directory / parent).list_names()
        names = [name.removesuffix(".txt") for name in file_names if name.endswith(".txt")]
        if not names or not self.matches_names(listing, names):
            return []
        self._report_unannotated(listing, names, parent)
        return [
            SequenceEntry(name, self.name, directory, directory / f"{parent}/{name}.txt")
            for name in names
        ]

    def matches_names(self, listing: Listing, names: list[str]) -> bool:
        """Return whether a directory with the annotated sequences `names` is of this layout."""
        return True

    def _report_unannotated(self, listing: Listing, names: list[str], directory_name: str) -> None:
        annotated = {video for name in names for video in _get_video_names(name)}
        for parent in sorted(listing.directories.intersection(self.frame_directories)):
            child = Listing.read(listing.location / parent)
            videos = (name.removesuffix(".zip") for name in child.get_subdirectory_names())
            if unannotated := [video for video in videos if video not in annotated]:
                print_warning(
                    f"{child.location}: skipped {', '.join(unannotated)} (not in {directory_name}/)"
                )

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        for video in _get_video_names(entry.name):
            for parent in self.frame_directories:
                location = entry.directory / f"{parent}/{video}"
                if location.scan_directory():
                    return find_frames(location)
                if (archive := entry.directory / f"{parent}/{video}.zip").is_file():
                    return find_frames(archive.as_directory())
        parents = ", ".join(f"{name}/" for name in self.frame_directories)
        raise UpdateNetError(
            f"{entry.directory}: no {entry.name}/ or {entry.name}.zip in {parents}"
        )


def _get_video_names(name: str) -> list[str]:
    """Return the possible names of a sequence's frames; pytracking prefixes NFS's annotations."""
    return list(dict.fromkeys((name, name.removeprefix("nfs_"))))
