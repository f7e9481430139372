"""One sequence's rows of a store, buffered in raw files until every sequence is complete."""

import uuid
import zlib
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from updatenet.store.format import RowType
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import remove_path

Columns = dict[str, NDArray[Any]]
DRAFT_DIRECTORY = "drafts"
_TABLE_FILE, _CHECKSUMS = "table.npz", "checksums"
_BLOCK_BYTES = 8 << 20


class SequenceBuffer:
    """Rows are appended in a draft directory, which `finish` renames to `directory`.

    Dask repeats the finished tasks of a lost worker, which must not modify a complete buffer.
    Checksums detect data lost in a power failure, so extraction never waits for an fsync.

    Args:
        directory: the location of the complete buffer.
        row_types: by array name.
    """

    def __init__(self, directory: Path, row_types: dict[str, RowType]) -> None:
        self.directory, self.row_types = directory, row_types
        self._draft: Path | None = None
        self._files: dict[str, IO[bytes]] = {}
        self._checksums: dict[str, int] = {}

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """Append (N, ...) `rows` to the array `name`."""
        if self._draft is None:
            self._draft = self.directory.parent / DRAFT_DIRECTORY / uuid.uuid4().hex
            self._draft.mkdir(parents=True)
            self._files = {key: (self._draft / key).open("wb") for key in self.row_types}
            self._checksums = dict.fromkeys(self.row_types, 0)
        rows = np.ascontiguousarray(rows, self.row_types[name].dtype)
        if rows.dtype == np.float16 and not _is_finite_half(rows):
            raise UpdateNetError(
                f"the array {name} exceeds the range of float16: the rule diverges; "
                "lower the learning rates"
            )
        self._files[name].write(rows.data)
        self._checksums[name] = zlib.crc32(rows.data, self._checksums[name])

    def finish(self, table: Columns) -> None:
        """Write the columns of `table`, and publish the buffer."""
        assert self._draft is not None
        self.close()
        arrays: dict[str, Any] = {**table, _CHECKSUMS: list(self._checksums.values())}
        np.savez(self._draft / _TABLE_FILE, allow_pickle=False, **arrays)
        if not self.is_complete():
            remove_path(self.directory)
            self._draft.rename(self.directory)
        remove_path(self._draft)
        self._draft = None

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def is_complete(self) -> bool:
        """Return whether the buffer is published, and every file matches its checksum."""
        try:
            with (self.directory / _TABLE_FILE).open("rb") as file, np.load(file) as arrays:
                expected = dict(arrays)[_CHECKSUMS].tolist()
            return expected == [_compute_checksum(self.directory / key) for key in self.row_types]
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return False

    def read_table(self) -> Columns:
        with np.load(self.directory / _TABLE_FILE) as arrays:
            return {name: arrays[name] for name in arrays if name != _CHECKSUMS}

    def count_rows(self, name: str) -> int:
        return (self.directory / name).stat().st_size // self.row_types[name].byte_count

    def read_rows(self, name: str, first_row: int, output: NDArray[Any]) -> None:
        """Fill the contiguous `output` with the rows of the array `name` from `first_row` on."""
        with (path := self.directory / name).open("rb") as file:
            file.seek(first_row * self.row_types[name].byte_count)
            if file.readinto(output.data) != output.nbytes:
                raise OSError(f"{path} is truncated")


def _is_finite_half(values: NDArray[np.float16]) -> bool:
    """Compare the bits of each sign with those of infinity: NumPy's float16 is not vectorized."""
    return bool(values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00)


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
