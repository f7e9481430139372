"""Checkpoint formats and wrappers load to the same tensors, and never run code."""

import argparse
import collections
import datetime
import enum
import os
import pickle
import struct
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import get_shared_path
from updatenet import UpdateNetError
from updatenet.support.checkpoints import extract_state_dict, hash_state_dict, read_checkpoint

STATE_DICT = collections.OrderedDict(
    {
        "features.0.weight": torch.nn.Parameter(torch.arange(12.0).reshape(3, 4).T),
        "features.0.bias": torch.arange(9.0).half()[2:5],
        "features.1.weight": torch.ones(2, dtype=torch.bfloat16),
        "features.1.num_batches_tracked": torch.tensor(7),
        "head.mask": torch.tensor([True, False]),
        "head.empty": torch.zeros(0, 3),
    }
)


class Mode(enum.Enum):
    TRAIN = 1


class Config(dict):
    pass


@pytest.fixture(params=["zip", "legacy"])
def save_checkpoint(request, tmp_path):
    def save(content, **options):
        path = tmp_path / "weights.pth"
        torch.save(content, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return path

    return save


def load_state_dict(path):
    return extract_state_dict(path, read_checkpoint(path))


def add_prefix(prefix):
    return {prefix + key: value for key, value in STATE_DICT.items()}


@pytest.mark.parametrize(
    "content",
    [
        STATE_DICT,
        {"state_dict": STATE_DICT, "model": "alexnet"},
        {"model": STATE_DICT, "loss": torch.tensor(0.5), "model_ema": {"a.b": torch.ones(1)}},
        {"net": STATE_DICT, "optimizer": {"state": {0: {"exp_avg": torch.ones(1)}}}},
        {"model_state_dict": add_prefix("module._orig_mod.")},
        {"checkpoint": {"tracker": add_prefix("_orig_mod.module.module.")}},
        {key.replace("features.", "features._orig_mod."): STATE_DICT[key] for key in STATE_DICT},
    ],
)
def test_wrappers_are_removed(save_checkpoint, content):
    torch.testing.assert_close(
        load_state_dict(save_checkpoint(content)), STATE_DICT, rtol=0, atol=0
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_metadata_does_not_prevent_loading(save_checkpoint, protocol):
    metadata = [
        argparse.Namespace(lr=0.01, output=Path("runs"), activation=torch.nn.functional.relu),
        types.SimpleNamespace(device=torch.device("cuda"), dtype=torch.float16, steps=range(3)),
        [np.arange(3), np.array([None]), np.str_("a"), np.random.default_rng(0)],
        [datetime.datetime(2020, 1, 1), collections.defaultdict(list), collections.deque([1, 2])],
        [{Mode.TRAIN: {1, 2}}, Config(a=1), b"\xff", torch.ones(1, dtype=torch.uint16)],
    ]
    values = [np.float32(0.5), np.int64(3), np.bool_(True), {1}, b"\xff", torch.Size([2])]
    content = {"model": STATE_DICT, "metadata": metadata, "values": values}
    path = save_checkpoint(content, pickle_protocol=protocol)
    assert hash_state_dict(load_state_dict(path)) == hash_state_dict(STATE_DICT)
    assert read_checkpoint(path)["values"] == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"student": STATE_DICT, "teacher": STATE_DICT}, r"several state dicts \(student, teacher"),
        (STATE_DICT | add_prefix("module."), "with and without"),
        (torch.nn.Linear(1, 1), "holds a Linear, not a state dict"),
        ({"a.weight": torch.tensor(np.nan)}, "a.weight holds NaN"),
        ({"a.weight": torch.zeros(1).expand(10**6, 10**6)}, "damaged"),
    ],
)
def test_unusable_content_is_refused(save_checkpoint, content, message):
    with pytest.raises(UpdateNetError, match=rf"weights\.pth: .*{message}"):
        load_state_dict(save_checkpoint(content))


def test_neither_functions_nor_constructors_run(save_checkpoint, tmp_path):
    class Call:
        def __init__(self, function, *arguments):
            self.reduction = function, arguments

        def __reduce__(self):
            return self.reduction

    marker = str(tmp_path / "marker")
    with pytest.raises(UpdateNetError, match="holds code"):
        read_checkpoint(save_checkpoint({"model": STATE_DICT, "x": Call(os.mkdir, marker)}))
    read_checkpoint(save_checkpoint({"x": Call(torch.PyTorchFileWriter, marker)}))
    assert not os.path.lexists(marker)


def test_every_truncation_is_refused(save_checkpoint):
    path = save_checkpoint(STATE_DICT)
    data = path.read_bytes()
    for length in range(0, len(data), 13):
        path.write_bytes(data[:length])
        with pytest.raises(UpdateNetError, match="damaged"):
            read_checkpoint(path)


def write_python2_checkpoint(path, declared_count):
    """Write `OrderedDict([["a.weight", tensor([2, 3])]])` as torch 0.3 did on a GPU."""

    def encode_string(text):
        return pickle.SHORT_BINSTRING + bytes([len(text)]) + text

    storage = b"(" + encode_string(b"storage") + b"ctorch.cuda\nFloatStorage\n"
    storage += encode_string(b"94") + encode_string(b"cuda:0") + b"L%dL\nNtQ" % declared_count
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01K\x02\x85K\x01\x85tR"
    items = b"]](" + encode_string(b"a.weight") + tensor + b"ea"
    header = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    path.write_bytes(
        b"".join(pickle.dumps(value, 2) for value in header)
        + (b"\x80\x02ccollections\nOrderedDict\n" + items + b"\x85R.")
        + (b"\x80\x02]" + encode_string(b"94") + b"a.")
        + struct.pack("<q3f", 3, 1, 2, 3)
    )
    return path


def test_python2_pickles_with_cuda_storages_load(tmp_path):
    path = write_python2_checkpoint(tmp_path / "SiamRPNBIG.model", 3)
    assert load_state_dict(path)["a.weight"].tolist() == [2, 3]


def test_a_storage_larger_than_the_file_is_not_allocated(tmp_path):
    with pytest.raises(UpdateNetError) as raised:
        read_checkpoint(write_python2_checkpoint(tmp_path / "weights.pth", 10**8))
    assert "more data than the file holds" in str(raised.value.__cause__)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FDSiamfc_15.pth", "bfde0e1bf2d748c5"),
        ("FDSiamfc_30.pth", "5971b460e634fe37"),
        ("nanotrackv2.pth", "d67acbe55b8ee3ba"),
        ("nanotrackv3.pth", "34604d5dcd89017e"),
        ("siamfc_alexnet.pth", "d084997becd1718b"),
        ("updatenet_dasiamrpn_vot2018.pth.tar", "9f0e873aad95e0b3"),
    ],
)
def test_published_weights_keep_their_hashes(name, expected):
    assert hash_state_dict(load_state_dict(get_shared_path(f"weights/{name}"))) == expected
