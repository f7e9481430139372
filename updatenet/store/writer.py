"""Concatenating sequence buffers into a Zarr store."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from updatenet.devices import count_cores
from updatenet.store import format
from updatenet.store.buffers import SequenceBuffer

MAX_THREAD_COUNT = 8  # each holds a few copies of a shard
# Zarr would skip a chunk of zeros, which a reader could not distinguish from a lost one.
_ARRAY_CONFIG: Any = {"write_empty_chunks": True}
# The default pipeline encodes every shard on one thread, and copies it more often.
_PIPELINE_CONFIG = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
_DIMENSIONS = {
    **format.OUTPUT_DIMENSIONS,
    **format.PATCH_ARRAYS,
    format.SEARCHED_BOX: ("region", "xywh"),
}


def write_store(
    path: Path, kind: str, buffers: list[SequenceBuffer], attributes: dict[str, Any]
) -> None:
    """Write a store of `kind` "truth" or "tracked", with a complete buffer for each sequence."""
    if missing := [buffer.directory for buffer in buffers if not buffer.directory.exists()]:
        raise OSError(f"{missing[0]} was not written; do all workers share this storage?")
    group = zarr.open_group(path, mode="w", zarr_format=3)
    tables = [buffer.read_table() for buffer in buffers]
    row_counts = [len(table["frame"]) for table in tables]
    columns = {
        "sequence": np.repeat(np.arange(len(buffers), dtype=np.int32), row_counts),
        **{name: np.concatenate([table[name] for table in tables]) for name in tables[0]},
    }
    thread_count = min(count_cores(), MAX_THREAD_COUNT)
    with zarr.config.set(_PIPELINE_CONFIG), ThreadPoolExecutor(thread_count, "store") as pool:
        try:
            futures = [
                pool.submit(write_shard)
                for name in buffers[0].row_types
                for write_shard in _create_sharded_array(group, name, buffers)
            ]
            for name, values in columns.items():
                group.create_array(
                    name,
                    data=values,
                    chunks=values.shape,
                    compressors=[ZstdCodec(), Crc32cCodec()],
                    dimension_names=("row", "xywh")[: values.ndim],
                    config=_ARRAY_CONFIG,
                )
            for future in futures:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    header: dict[str, Any] = {
        "format": format.FORMAT,
        "version": format.VERSION,
        "kind": kind,
        "rows": sum(row_counts),
    }
    listing: dict[str, Any] = {"columns": list(columns), "files": format.list_data_files(path)}
    group.attrs.put({**header, **attributes, **listing})


def _create_sharded_array(
    group: zarr.Group, name: str, buffers: list[SequenceBuffer]
) -> list[Callable[[], None]]:
    """Create the array `name`, and return a function that writes each of its shards."""
    row_type = buffers[0].row_types[name]
    chunk_rows = row_type.count_rows(format.CHUNK_BYTES)
    shard_rows = chunk_rows * format.CHUNKS_PER_SHARD
    offsets = np.cumsum([0, *(buffer.count_rows(name) for buffer in buffers)]).tolist()
    dimensions = _DIMENSIONS.get(name, format.TEMPLATE_DIMENSIONS)
    array = group.create_array(
        name,
        shape=(offsets[-1], *row_type.shape),
        dtype=row_type.dtype,
        chunks=(chunk_rows, *row_type.shape),
        shards=(shard_rows, *row_type.shape),
        compressors=[Crc32cCodec()],  # features barely compress
        dimension_names=None if name.startswith(format.STATE_PREFIX) else dimensions,
        config=_ARRAY_CONFIG,
    )

    def write_shard(begin: int) -> None:
        """Write a shard in one call, since only then are its bytes deterministic."""
        end = min(begin + shard_rows, offsets[-1])
        shard = np.empty((end - begin, *row_type.shape), row_type.dtype)
        for buffer, offset, next_offset in zip(buffers, offsets, offsets[1:], strict=False):
            first, last = max(begin, offset), min(end, next_offset)
            if first < last:
                buffer.read_rows(name, first - offset, shard[first - begin : last - begin])
        array[begin:end] = shard

    return [partial(write_shard, begin) for begin in range(0, offsets[-1], shard_rows)]
