"""Paths on disk or inside zip archives, which are read without unpacking."""

# ruff: noqa: PTH113, PTH114, PTH116, PTH119, PTH123

import io
import os
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath

from updatenet.support.errors import UpdateNetError
from updatenet.support.limits import MAX_ZIP_MEMBER_BYTES

HIDDEN_PREFIXES = (".", "__MACOSX")
_DIGITS = re.compile(r"(\d+)")


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts 2.jpg before 10.jpg."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))]


class Archive:
    """An open zip archive with an index of its directories."""

    def __init__(self, location: "Location") -> None:
        self._location = location
        source = io.BytesIO(location.read_bytes()) if location.zip else Path(location.path)
        try:
            self._file = zipfile.ZipFile(source)
        except zipfile.BadZipFile as error:
            raise UpdateNetError(f"{location}: damaged zip; download it again") from error
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.directories: dict[str, set[str]] = defaultdict(set)
        for member in self._file.infolist():
            path = "/".join(
                part for part in member.filename.replace("\\", "/").split("/") if part.strip(".")
            )
            if not member.is_dir():
                self.members[path] = member
            while path:
                path, _, name = path.rpartition("/")
                self.directories[path or "."].add(name)

    def read(self, member: PurePath | str, byte_count: int = -1) -> bytes:
        """Return the first `byte_count` bytes of `member`; all of them for -1."""
        try:
            info = self.members[str(member)]
            if info.file_size > MAX_ZIP_MEMBER_BYTES:
                raise UpdateNetError(f"{self._location}/{member}: over 2 GB; unpack the zip")
            with self._file.open(info) as file:
                return file.read(byte_count)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
            raise UpdateNetError(f"{self._location}/{member}: damaged in the zip") from error
        except RuntimeError as error:  # encryption, or an unsupported compression method
            raise UpdateNetError(
                f"{self._location}/{member}: unreadable; unpack the zip"
            ) from error


@lru_cache(maxsize=4)
def _open_archive(location: "Location", _modification_time: int) -> Archive:
    return Archive(location)


@dataclass(init=False, unsafe_hash=True, slots=True)
class Location:
    """An immutable path on disk or, if `zip` is set, inside that archive.

    The path is stored as a string, because `pathlib` takes longer than reading a small file.
    """

    _path: str
    zip: "Location | None"

    def __init__(self, path: PurePath | str, zip: "Location | None" = None) -> None:
        self._path, self.zip = str(path), zip

    def __str__(self) -> str:
        return str(PurePath(str(self.zip), self._path)) if self.zip else self._path

    def __truediv__(self, name: str) -> "Location":
        return Location(self._join(name), self.zip)

    def _join(self, name: str) -> str:
        return name if self._path == "." else f"{self._path.rstrip('/')}/{name}"

    @property
    def path(self) -> PurePath:
        return PurePosixPath(self._path) if self.zip else Path(self._path)

    @property
    def disk_path(self) -> str:
        """The path of the outermost archive that contains this location, or else its own."""
        return self.zip.disk_path if self.zip else self._path

    @property
    def name(self) -> str:
        name = os.path.basename(self._path)
        if name not in ("", ".", ".."):
            return name
        return self.zip.path.stem if self.zip else Path(self._path).resolve().name

    @property
    def parent(self) -> "Location":
        return Location(self.path.parent, self.zip)

    def open_archive(self) -> Archive | None:
        """Return the archive that contains this location, or None for a path on disk."""
        if self.zip is None:
            return None
        return _open_archive(self.zip, os.stat(self.disk_path).st_mtime_ns)

    def as_directory(self) -> "Location":
        """Return the root of a zip archive; any other location is unchanged."""
        is_archive = self._path.lower().endswith(".zip") and self.is_file()
        return Location(".", self) if is_archive else self

    def is_file(self) -> bool:
        archive = self.open_archive()
        return self._path in archive.members if archive else os.path.isfile(self._path)

    def is_symlink(self) -> bool:
        return self.zip is None and os.path.islink(self._path)

    def scan_directory(self) -> dict[str, bool]:
        """Map each entry, hidden ones too, to whether it is a directory; empty for a file.

        A broken symlink counts as a directory, so that dataset discovery reports it.
        """
        if archive := self.open_archive():
            names = archive.directories.get(self._path, ())
            return {name: self._join(name) not in archive.members for name in names}
        try:
            with os.scandir(self._path) as entries:
                return {entry.name: not entry.is_file() for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def list_names(self) -> list[str]:
        """Return the directory's visible entries in natural order; empty for a file."""
        names = (name for name in self.scan_directory() if not name.startswith(HIDDEN_PREFIXES))
        return sorted(names, key=get_natural_sort_key)

    def read_bytes(self) -> bytes:
        if archive := self.open_archive():
            return archive.read(self._path)
        with open(self._path, "rb", buffering=0) as file:
            return file.read()

    def read_prefix(self, byte_count: int) -> bytes:
        if archive := self.open_archive():
            return archive.read(self._path, byte_count)
        with open(self._path, "rb") as file:
            return file.read(byte_count)

    def read_text(self) -> str:
        return decode_text(self.read_bytes(), self)

    def get_size(self) -> int:
        """Return the file's size in bytes; in a zip, uncompressed."""
        archive = self.open_archive()
        return archive.members[self._path].file_size if archive else os.stat(self._path).st_size


def decode_text(data: bytes, file: Location) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UpdateNetError(f"{file}: not UTF-8 text; save it as UTF-8") from error
