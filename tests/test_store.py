import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import zarr

from examples.custom import Pixels
from tests.helpers import collect, extract_stores
from updatenet import UpdateNetError, open_store
from updatenet.engine import Engine, Run, resolve_device_config
from updatenet.rules import Linear, NoUpdate
from updatenet.store import format
from updatenet.store.buffers import SequenceBuffer
from updatenet.store.format import ArraySelection, RowType
from updatenet.support.fingerprints import hash_path


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(format, "CHUNK_BYTES", 5000)
        yield


@pytest.fixture(scope="module")
def original_directory(engine, sequences, tmp_path_factory, small_shards):
    directory = tmp_path_factory.mktemp("store")
    extract_stores(engine, sequences, Linear(rate=0.1), directory)
    return directory


@pytest.fixture
def directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "copy")


def test_plain_zarr_reads_a_store(directory, engine):
    group, store = zarr.open(directory / "s.zarr", mode="r"), open_store(directory / "s.zarr")
    array = group["current"]
    assert (array.shape, array.dtype, array.shards[0]) == ((180, 32, 6, 6), np.float16, 64)
    assert array.metadata.dimension_names == ("row", "channel", "y", "x")
    assert group.attrs["tracker"] == engine.tracker.fingerprint
    assert (array[100:110] == store["current"][100:110]).all()
    assert store.table.groupby("sequence", observed=True).size().tolist() == [60, 60, 60]


def test_resuming_repeats_only_unfinished_sequences_and_gives_the_same_bytes(
    directory, engine, sequences
):
    (directory / "buffers/1/table.npz").unlink()
    with (directory / "buffers/2/current").open("r+b") as file:
        file.write(bytes(4096))  # as after a power failure
    with (directory / "truth-buffers/1/truth").open("r+b") as file:
        file.truncate(1000)
    modified_time = (directory / "buffers/0/current").stat().st_mtime_ns
    before = hash_path(directory / "s.zarr")
    extract_stores(engine, sequences, Linear(rate=0.1), directory)
    assert hash_path(directory / "s.zarr") == before
    assert (directory / "buffers/0/current").stat().st_mtime_ns == modified_time


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_a_damaged_shard_is_never_read_as_zeros(directory, damage):
    shard = directory / "s.zarr/current/c/1/0/0/0"
    data = shard.read_bytes()
    shard.unlink()
    if damage != "delete":
        shard.write_bytes(data[:999] + (bytes([data[999] ^ 1]) + data[1000:]) * (damage == "flip"))
    with pytest.raises(UpdateNetError, match=r"current.*dvc repro"):
        open_store(directory / "s.zarr")["current"][:]


def test_other_directories_and_later_versions_are_rejected(directory):
    with pytest.raises(UpdateNetError, match="not a store"):
        open_store(directory)
    zarr.open_group(directory / "s.zarr").attrs["version"] = 99
    with pytest.raises(UpdateNetError, match="upgrade"):
        open_store(directory / "s.zarr")


def test_insufficient_disk_space_is_detected_before_tracking(
    engine, sequences, tmp_path, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    with pytest.raises(UpdateNetError, match=r"needs .* GB and .* is free"):
        extract_stores(engine, sequences, Linear(rate=0.1), tmp_path)
    assert not list(tmp_path.glob("*/*"))


def test_the_table_holds_each_templates_distance_to_the_truth(directory):
    store, truth = open_store(directory / "s.zarr"), open_store(directory / "truth.zarr")
    table = store.table.query("truth_row >= 0")
    true_templates = (
        truth["truth"][table.truth_row.to_numpy()].reshape(len(table), -1).astype(float)
    )
    for name in ("accumulated", "current"):
        difference = (
            store[name][table.index.to_numpy()].reshape(true_templates.shape) - true_templates
        )
        expected = np.linalg.norm(difference, axis=1) / np.linalg.norm(true_templates, axis=1)
        np.testing.assert_allclose(table[f"{name}_error"], expected, atol=1e-5)


def test_repeating_a_complete_buffer_does_not_modify_it(tmp_path):
    first, repeat = (SequenceBuffer(tmp_path / "0", {"truth": RowType((2,))}) for _ in range(2))
    first.append("truth", np.ones((3, 2)))
    assert not first.is_complete()
    first.finish({"frame": np.arange(3)})
    repeat.append("truth", np.zeros((1, 2)))
    assert first.is_complete()
    repeat.append("truth", np.zeros((2, 2)))
    repeat.finish({"frame": np.arange(3)})
    first.read_rows("truth", 0, rows := np.empty((3, 2), np.float16))
    assert rows.tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, -np.nan])
def test_a_template_outside_float16_is_an_error(tmp_path, value):
    buffer = SequenceBuffer(tmp_path / "0", {"current": RowType((2,))})
    buffer.append("current", np.array([[65504, -65504]], np.float16))
    with pytest.raises(UpdateNetError, match="current exceeds the range of float16"):
        buffer.append("current", np.array([[1, value]], np.float16))
    buffer.close()


def test_the_truth_store_has_a_row_for_a_box_outside_the_frame(engine, sequences, tmp_path):
    boxes = sequences[0].annotation.copy()
    boxes[20, :2] = -500
    sequence = replace(sequences[0], annotation=boxes)
    _, truth = extract_stores(engine, [sequence], Linear(rate=0.1), tmp_path)
    assert truth.table.frame.tolist() == np.flatnonzero(sequence.present).tolist()
    for frame in (0, 21, 59):
        expected = collect(engine, sequence, [Run(NoUpdate(), frame, frame)]).starts[0, frame]
        row = truth.table.frame.tolist().index(frame)
        np.testing.assert_array_equal(truth["truth"][row], expected.astype(np.float16))


def test_search_features_of_a_larger_search_size_are_cropped(sequences, tmp_path):
    tracker = Pixels({"filters": torch.eye(3)[..., None, None]})
    tracker.small_target_search = 1.0, tracker.search_size + 16
    engine, selection = (
        Engine(tracker, resolve_device_config("cpu")),
        ArraySelection(("search",), 8),
    )
    store, _ = extract_stores(engine, sequences[:1], NoUpdate(), tmp_path, False, selection)
    full = collect(engine, sequences[0], [Run(NoUpdate(), 0, 1)]).steps[0, 1]["search"]
    np.testing.assert_array_equal(store["search"][0], full[..., 2:-2, 2:-2].astype(np.float16))
