"""Opening a store, after validating that it is complete."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StoreLike

from updatenet.store import format
from updatenet.support.errors import UpdateNetError, format_truncated_list

if TYPE_CHECKING:
    import pandas as pd

_REPAIR = "restore it with `dvc checkout --force` or recreate it with `dvc repro`"


@dataclass(frozen=True)
class LazyArray:
    """A Zarr array that reads only the indexed rows."""

    array: Any
    source: str

    def __len__(self) -> int:
        return int(self.array.shape[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        try:
            return np.asarray(self.array.oindex[rows])
        except ValueError as error:  # a checksum mismatch or a missing chunk
            raise UpdateNetError(f"{self.source}: the data is damaged; {_REPAIR}") from error


@dataclass(frozen=True)
class Store:
    group: zarr.Group
    source: str

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return dict(self.group.attrs)

    def __len__(self) -> int:
        return int(self.attributes["rows"])

    def __getitem__(self, name: str) -> LazyArray:
        array: Any = self.group[name]
        # By default, Zarr reads a missing chunk as zeros.
        return LazyArray(array.with_config({"read_missing_chunks": False}), f"{self.source}/{name}")

    def require_origin(self, attributes: dict[str, Any]) -> None:
        if any(self.attributes[key] != attributes[key] for key in ("tracker", "data")):
            raise UpdateNetError(f"{self.source}: made from other weights or data; run `dvc repro`")

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: self[name][:] for name in self.attributes["columns"]}

    @property
    def table(self) -> "pd.DataFrame":
        """The per-row columns, aligned with the rows of the template arrays."""
        import pandas as pd

        columns: dict[str, Any] = dict(self.columns)
        names = self.attributes["sequences"]
        columns["sequence"] = pd.Categorical.from_codes(columns["sequence"], names)
        for name in [name for name in columns if name.endswith("box")]:
            keys = [name.removesuffix("box") + letter for letter in "xywh"]
            columns |= zip(keys, columns.pop(name).T, strict=True)
        return pd.DataFrame(columns)


def open_store(path: Path | str, revision: str | None = None) -> Store:
    """Open a template store for reading.

    Args:
        path: The store's directory, such as `stores/s1.zarr`.
        revision: A git revision, at which the store is read from DVC's cache or remote.
    """
    root = Path(path)
    if revision is not None:
        from updatenet.store.revisions import open_revision

        source = f"{root} at {revision}"
        return _open_group(open_revision(root, revision, source), source)
    if not (root / "zarr.json").is_file():
        raise UpdateNetError(
            f"{root}: not a store; `dvc repro` creates stores and `dvc pull` fetches them"
        )
    # Absolute, since a Dask worker that receives an array has another working directory.
    store = _open_group(root.absolute(), str(root))
    actual_sizes, expected_sizes = format.list_data_files(root), store.attributes["files"]
    if damaged := [name for name, size in expected_sizes.items() if actual_sizes.get(name) != size]:
        raise UpdateNetError(
            f"{root}: {format_truncated_list(damaged)} missing or cut short; {_REPAIR}"
        )
    return store


def _open_group(files: StoreLike, source: str) -> Store:
    try:
        store = Store(zarr.open_group(files, mode="r", zarr_format=3), source)
    except ValueError as error:
        raise UpdateNetError(f"{source}: not a store, or a damaged one; {_REPAIR}") from error
    if store.attributes.get("format") != format.FORMAT:
        raise UpdateNetError(f"{source}: a Zarr group, but not a template store")
    if store.attributes["version"] > format.VERSION:
        raise UpdateNetError(f"{source}: written by a later updatenet; upgrade to open it")
    return store
