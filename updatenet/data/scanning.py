"""Walking a dataset's directory tree, and reporting whatever is not read as a sequence."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from updatenet.data.entries import ANNOTATION_FILE, Layout, Listing, SequenceEntry
from updatenet.data.frames import FRAME_DIRECTORIES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from updatenet.data.location import Location
from updatenet.data.splits import parse_split_name
from updatenet.support.errors import UpdateNetError, format_truncated_list, print_warning

MAX_DEPTH = 64
_ANNOTATION_LIKE = re.compile(r"(ground_?truth.*|gt)\.(txt|csv)", re.IGNORECASE)
_OTHER_ARCHIVE = re.compile(r"(.+?)\.(tar(\.\w+)?|tgz|7z|rar)", re.IGNORECASE)


def scan_dataset(path: Path, layouts: Collection[Layout]) -> list[SequenceEntry]:
    """Return all sequences under `path`, and name in warnings whatever is skipped.

    Args:
        path: a directory or a zip archive.
        layouts: tried in order on each directory; the first that finds sequences applies.
    """
    if not path.exists():
        raise UpdateNetError(f"{path}: no such dataset directory")
    if path.is_file() and path.suffix.lower() != ".zip":
        raise UpdateNetError(f"{path}: expected a directory or a zip; name the one that it is in")
    scanner = _Scanner(layouts)
    entries = scanner.scan(Listing.read(Location(path).as_directory()), ())
    if not entries:
        raise UpdateNetError(
            f"{path}: no sequences; each needs a directory with a {ANNOTATION_FILE} and its "
            "frames, or an export of CVAT, Label Studio or MOT"
        )
    entries = scanner.remove_zipped_copies(entries)
    for reason, locations in scanner.skipped.items():
        names = (str(location).removeprefix(f"{path}/") for location in dict.fromkeys(locations))
        print_warning(f"{path}: skipped {', '.join(names)} ({reason})")
    return entries


def _has_frames(listing: Listing) -> bool:
    names = [name.lower() for name in listing.files]
    return (
        not listing.directories.isdisjoint(FRAME_DIRECTORIES)
        or any(name.endswith(VIDEO_SUFFIXES) for name in names)
        or sum(name.endswith(IMAGE_SUFFIXES) and name[0].isdigit() for name in names) > 1
    )


def _apply_parent_name(entry: SequenceEntry, parent: Location) -> SequenceEntry:
    """Return `entry` with the split or category that a directory above it names."""
    is_own_directory = entry.directory == parent
    # LaSOT has a class "train".
    is_class_name = entry.category == parent.name and not entry.exported_object
    if is_class_name or (is_own_directory and entry.has_own_directory):
        return entry
    if split := parse_split_name(parent.name):
        return entry if entry.split else replace(entry, split=split)
    return entry if entry.category or is_own_directory else replace(entry, category=parent.name)


class _Scanner:
    def __init__(self, layouts: Collection[Layout]) -> None:
        self._layouts = layouts
        self.skipped: dict[str, list[Location]] = defaultdict(list)  # by reason

    def scan(self, listing: Listing, ancestors: tuple[Location, ...]) -> list[SequenceEntry]:
        if entries := self._find_entries(listing):
            self._report_nested_sequences(listing, entries)
            return entries
        if exports := self._list_exports(listing):
            # An export beside sequence directories is what they were converted from.
            names = listing.directories.difference(FRAME_DIRECTORIES)
            if not any(self._contains_sequences(listing, name) for name in names):
                for name in listing.get_file_names(".zip"):
                    self.skipped["a zip beside an export"].append(listing.location / name)
                return [entry for layout in self._layouts for entry in layout.read_exports(listing)]
            self.skipped["an export beside other sequences; move it"] += exports
        children = self._list_children(listing, ancestors)
        child_entries = {
            name: self.scan(child, (*ancestors, listing.location))
            for name, child in children.items()
        }
        # The frames directory of an unannotated video is reported under the video's name.
        is_video, unannotated = not any(child_entries.values()), []
        for name, found_entries in child_entries.items():
            child = children[name]
            entries += [_apply_parent_name(entry, child.location) for entry in found_entries]
            if (
                not found_entries
                and _has_frames(child)
                and not (is_video and name in FRAME_DIRECTORIES)
            ):
                unannotated.append(name)
        self._report_unannotated(listing, entries, unannotated)
        self._report_unread_files(listing, entries)
        for layout in self._layouts:
            entries = layout.refine_entries(listing, entries)
        return entries

    def _find_entries(self, listing: Listing) -> list[SequenceEntry]:
        return next(filter(None, (layout.find_entries(listing) for layout in self._layouts)), [])

    def _list_exports(self, listing: Listing) -> list[Location]:
        return [file for layout in self._layouts for file in layout.list_exports(listing)]

    def _list_children(
        self, listing: Listing, ancestors: tuple[Location, ...]
    ) -> dict[str, Listing]:
        if len(ancestors) > MAX_DEPTH:
            raise UpdateNetError(f"{listing.location}: nested over {MAX_DEPTH} levels deep")
        children = {}
        for name in listing.get_subdirectory_names():
            location = listing.location / name
            if location.is_symlink():
                if not (path := Path(location.path)).exists():
                    self.skipped["broken symlink"].append(location)
                    continue
                parents = (*ancestors, listing.location)
                if any(path.samefile(str(parent)) for parent in parents):
                    continue  # a cycle, whose sequences are read through the ancestor
            children[name] = Listing.read(location.as_directory(), listing)
        for name in sorted(listing.hidden_directories - {"__MACOSX"}):
            if self._contains_sequences(listing, name):
                self.skipped["hidden directory"].append(listing.location / name)
        return children

    def _contains_sequences(self, parent: Listing, name: str, depth: int = 2) -> bool:
        """Return whether a directory that is not scanned has a sequence within `depth` levels."""
        try:
            listing = Listing.read(parent.location / name, parent)
        except PermissionError:
            return False
        names = listing.directories.difference(FRAME_DIRECTORIES) if depth else ()
        return bool(self._find_entries(listing) or self._list_exports(listing)) or any(
            self._contains_sequences(listing, name, depth - 1) for name in names
        )

    def _report_nested_sequences(self, listing: Listing, entries: list[SequenceEntry]) -> None:
        """Report sequences below a directory that itself defines `entries`."""
        for name in sorted(listing.directories.difference(FRAME_DIRECTORIES)):
            if self._contains_sequences(listing, name):
                reason = f"inside the directory of {entries[0].name}"
                self.skipped[reason].append(listing.location / name)

    def _report_unannotated(
        self, listing: Listing, entries: list[SequenceEntry], names: list[str]
    ) -> None:
        """Report the children `names`, which have frames but no annotation."""
        directories = [name for name in names if name in listing.directories]
        if entries and directories:
            raise UpdateNetError(
                f"{listing.location}: frames but no {ANNOTATION_FILE} in "
                f"{format_truncated_list(directories)}; add it or move the directory away"
            )
        sequence_names = {entry.name for entry in entries} if names else set()
        for name in names:
            stem = name.rpartition(".")[0]
            if sequence_names.isdisjoint((stem, stem.rpartition("_")[0])):  # else it is unpacked
                self.skipped[f"frames but no {ANNOTATION_FILE}"].append(listing.location / name)

    def _report_unread_files(self, listing: Listing, entries: list[SequenceEntry]) -> None:
        used_videos = {
            item.exported_object.video.video_file for item in entries if item.exported_object
        }
        for name in sorted(listing.files):
            location, archive = listing.location / name, _OTHER_ARCHIVE.fullmatch(name)
            if _ANNOTATION_LIKE.fullmatch(name):
                self.skipped[f"empty, or not named {ANNOTATION_FILE}"].append(location)
            elif archive and archive[1] not in listing.directories:
                self.skipped["not a zip; unpack it"].append(location)
            elif entries and name.lower().endswith(VIDEO_SUFFIXES) and location not in used_videos:
                self.skipped["a video outside a sequence directory"].append(location)

    def remove_zipped_copies(self, entries: list[SequenceEntry]) -> list[SequenceEntry]:
        """Return `entries` without the zipped sequences that are also unpacked."""
        unpacked = defaultdict(list)
        for entry in entries:
            if not entry.annotation_file.zip:
                unpacked[entry.name].append(entry)

        @cache  # the objects of an export share its file
        def has_same_content(first: Location, second: Location) -> bool:
            return first.read_bytes() == second.read_bytes()

        def is_copy(entry: SequenceEntry) -> bool:
            for other in unpacked.get(entry.name, ()):
                if entry.split == other.split or None in (entry.split, other.split):
                    if not has_same_content(entry.annotation_file, other.annotation_file):
                        reason = "an unpacked sequence has the same name"
                        self.skipped[reason].append(entry.annotation_file)
                    return True
            return False

        return [entry for entry in entries if not (entry.annotation_file.zip and is_copy(entry))]
