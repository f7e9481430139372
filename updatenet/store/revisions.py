"""A store's files at a git revision, read from DVC's cache or a remote without a checkout."""

import json
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.index import DataIndexDirError
from scmrepo.exceptions import SCMError
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from updatenet.support.errors import UpdateNetError


class RevisionStore(Store):
    """A read-only Zarr store over DVC's file system.

    It derives from the abstract store, so it inherits no read method that could bypass `get`.
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, file_system: Any, root: str, source: str) -> None:
        super().__init__(read_only=True)
        self._file_system, self._root, self._source = file_system, root, source
        with file_system.open(f"{root}/zarr.json", "rb") as file:
            metadata = file.read()
        file_sizes = json.loads(metadata).get("attributes", {}).get("files", {})
        self._file_sizes: dict[str, int] = {"zarr.json": len(metadata), **file_sizes}

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key not in self._file_sizes:
            return None
        start, length = 0, -1
        if isinstance(byte_range, RangeByteRequest):
            start, length = byte_range.start, byte_range.end - byte_range.start
        elif isinstance(byte_range, OffsetByteRequest):
            start = byte_range.offset
        elif byte_range is not None:
            start = self._file_sizes[key] - byte_range.suffix
        try:
            with self._file_system.open(f"{self._root}/{key}", "rb") as file:
                actual_size, expected_size = file.seek(0, 2), self._file_sizes[key]
                file.seek(start)
                content = file.read(length)
        except (FileNotFoundError, DvcException) as error:
            raise UpdateNetError(f"{self._source}: {key} is in no cache or remote") from error
        if actual_size != expected_size:
            raise UpdateNetError(
                f"{self._source}: {key} has {actual_size} bytes in the cache or remote; expected "
                f"{expected_size}"
            )
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return key in self._file_sizes

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._file_sizes:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        prefix = f"{prefix.rstrip('/')}/".lstrip("/")
        keys = [key.removeprefix(prefix) async for key in self.list_prefix(prefix)]
        for name in dict.fromkeys(key.partition("/")[0] for key in keys):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


def open_revision(path: Path, revision: str, source: str) -> RevisionStore:
    """Open the files of the store at `path` as they were at `revision`. Errors name `source`."""
    path = path.absolute()
    try:
        root = Path(Repo.find_root(str(next(filter(Path.exists, path.parents)))))
        relative_path = path.resolve().relative_to(root.resolve()).as_posix()
        return RevisionStore(Repo(str(root), rev=revision).dvcfs, f"/{relative_path}", source)
    except (FileNotFoundError, DataIndexDirError) as error:
        raise UpdateNetError(f"{source}: not in that dvc.lock, or in no cache or remote") from error
    except (DvcException, SCMError, ValueError) as error:
        raise UpdateNetError(f"{source}: {' '.join(str(error).split())}") from error
