"""The records of dataset discovery, and the interface that a dataset layout implements."""

from dataclasses import dataclass, field

from updatenet.data.boxfiles import BOX, POLYGON, read_rows
from updatenet.data.exports import ExportedObject
from updatenet.data.frames import StoredFrames, find_frames
from updatenet.data.location import HIDDEN_PREFIXES, Location, get_natural_sort_key
from updatenet.data.sequence import VideoSequence
from updatenet.data.vot_regions import RegionFile

ANNOTATION_FILE = "groundtruth.txt"


@dataclass(frozen=True)
class SequenceEntry:
    """A sequence that has been discovered but not read; a dataset may have tens of thousands.

    Args:
        name: the sequence's name.
        layout: the name of its layout.
        directory: the directory in which the layout found it.
        annotation_file: its boxes.
        category: the object class, or else the name of the directory above it.
        split: train, val or test, according to a directory name or a split file.
        official_split: its split in the public benchmark, according to its name. This applies
            only if `split` is None and the dataset has several splits.
        video_name: equal for the sequences that are cut from one video; empty if unknown.
        exported_object: its parsed rows, if `annotation_file` has several objects.
    """

    name: str
    layout: str
    directory: Location
    annotation_file: Location
    category: str = ""
    split: str | None = None
    official_split: str | None = None
    video_name: str = ""
    exported_object: ExportedObject | None = field(default=None, compare=False, repr=False)

    @property
    def video_key(self) -> str:
        """The name under which a split file lists the sequence's video."""
        return self.video_name or self.name

    @property
    def has_own_directory(self) -> bool:
        """Whether `directory` belongs to one video, rather than to a collection of them."""
        is_beside = self.annotation_file == self.directory / self.annotation_file.name
        return is_beside and not self.exported_object


@dataclass(frozen=True)
class Listing:
    """The entry names of one directory; `files` and `directories` exclude hidden ones."""

    location: Location
    files: frozenset[str]
    directories: frozenset[str]
    hidden_directories: frozenset[str]
    parent: "Listing | None"

    @classmethod
    def read(cls, location: Location, parent: "Listing | None" = None) -> "Listing":
        entries = location.scan_directory()
        directories = frozenset(name for name, is_directory in entries.items() if is_directory)
        hidden = {name for name in entries if name.startswith(HIDDEN_PREFIXES)}
        files = frozenset(entries.keys() - directories - hidden)
        return cls(location, files, directories - hidden, directories & hidden, parent)

    def get_file_names(self, suffix: str) -> list[str]:
        """Return the files whose lowercase names end with `suffix`, in natural order."""
        names = (name for name in self.files if name.lower().endswith(suffix))
        return sorted(names, key=get_natural_sort_key)

    def get_subdirectory_names(self) -> list[str]:
        """Return the directories and zip archives, in natural order."""
        archives = (name for name in self.files if name.lower().endswith(".zip"))
        return sorted((*self.directories, *archives), key=get_natural_sort_key)


class Layout:
    """The directory conventions of one family of datasets.

    The defaults describe a directory with a groundtruth.txt and its frames.
    """

    name: str
    origin = 0  # the coordinate of the first pixel
    has_box_file = True  # a row per frame, whose count is then checked against the frames
    row_widths: tuple[int, ...] = (BOX, POLYGON)

    def matches(self, listing: Listing) -> bool:
        """Return whether a directory that has a groundtruth.txt belongs to this layout."""
        return True

    def find_entries(self, listing: Listing) -> list[SequenceEntry]:
        """Return the sequences that the directory of `listing` itself defines."""
        if ANNOTATION_FILE not in listing.files or not self.matches(listing):
            return []
        return [self.create_entry(listing.location)]

    def create_entry(self, directory: Location) -> SequenceEntry:
        """Return the entry of a directory that `matches`."""
        return SequenceEntry(directory.name, self.name, directory, directory / ANNOTATION_FILE)

    def list_exports(self, listing: Listing) -> list[Location]:
        """Return the files in which an annotation tool exported several objects."""
        return []

    def read_exports(self, listing: Listing) -> list[SequenceEntry]:
        """Return the sequences of `list_exports`, for a directory that has no other sequences."""
        return []

    def refine_entries(self, listing: Listing, entries: list[SequenceEntry]) -> list[SequenceEntry]:
        """Apply a parent directory's index files to the `entries`, of any layout, below it."""
        return entries

    def find_frames(self, entry: SequenceEntry) -> StoredFrames:
        """Return the annotated frames of `entry`."""
        return find_frames(entry.directory)

    def read_annotation(self, entry: SequenceEntry) -> VideoSequence:
        """Return the sequence of `entry`, without its frames and metadata."""
        boxes, polygons = read_rows(RegionFile(entry.annotation_file), self.row_widths).to_regions()
        source = str(entry.annotation_file)
        return VideoSequence(
            entry.name, source, boxes, polygons=polygons, origin=self.origin, layout=self.name
        )

    def apply_metadata(self, sequence: VideoSequence, entry: SequenceEntry) -> VideoSequence:
        """Return `sequence` with the layout's absence flags, tags, frame size and frame range."""
        return sequence
