"""`Tracker` and `MultiTracker`, and the model cache that they start from."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.helpers import generate_moving_square
from tests.stepping import DEVICES, record_runs
from updatenet import MultiTracker, Tracker, UpdateNetError
from updatenet.engine import Engine, Run, resolve_device_config
from updatenet.engine.session import EngineSession
from updatenet.rules import Discriminant, Linear, Rule, save_rule
from updatenet.runtime import cache
from updatenet.stream import BaseMultiTracker
from updatenet.trackers import DEMO_WEIGHTS, load_tracker


def track_frames(sequence, *arguments, device="cpu"):
    tracker = Tracker(*arguments, device=device, precision="fp32")
    first, *frames = sequence.frames.read(range(12))
    tracker.init(first, sequence.boxes[0])
    return np.array([tracker.update(frame) for frame in frames])


@pytest.mark.parametrize("device", DEVICES)
def test_a_name_and_an_instance_give_the_engines_boxes(sequences, device):
    engine = Engine(load_tracker(), resolve_device_config(device, "fp32"))
    for name, rule in {"linear:0.05": Linear(rate=0.05), "auto": Discriminant()}.items():
        expected = record_runs(engine, sequences[1], [Run(rule, 0, 11)]).tracks[0].boxes[1:]
        for update in (name, name, rule):  # the second comes from the cache
            actual = track_frames(sequences[1], None, update, device=device)
            np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_rule_may_take_no_arguments_and_keep_python_state(sequences, device):
    class Counting(Rule):
        def __init__(self):
            super().__init__()
            self.call_count = 0

        def forward(self, memory, evidence):
            self.call_count += evidence.confidence.item() > -100
            return memory

    rule = Counting()
    boxes = track_frames(sequences[1], None, rule, device=device)
    assert rule.call_count == 11
    assert np.array_equal(boxes, track_frames(sequences[1], device=device))


def test_a_cached_model_runs_without_torch_and_a_damaged_one_is_rebuilt(sequences, tmp_path):
    script = """
import sys
from updatenet.cli import main
try:
    main()
finally:
    print("torch" in sys.modules)
"""
    box = ",".join(map(str, sequences[0].boxes[0]))
    command = (
        "track",
        sequences[0].frames,
        "--box",
        box,
        "--update",
        "linear:0.1",
        "--device",
        "cpu",
    )

    def run_track():
        output = subprocess.check_output(
            [sys.executable, "-c", script, *map(str, command)],
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)},
            text=True,
        )
        *boxes, has_torch = output.splitlines()
        return boxes, has_torch

    boxes, _ = run_track()
    assert len(boxes) == 60 and run_track() == (boxes, "False")
    model = max(tmp_path.rglob("*.model"), key=lambda path: path.stat().st_size)
    model.write_bytes(model.read_bytes()[:-100] + bytes(100))
    assert run_track() == (boxes, "True")


def test_changed_weights_or_rules_under_one_name_are_not_served_from_the_cache(sequences, tmp_path):
    weights, rule = shutil.copy(DEMO_WEIGHTS, tmp_path), tmp_path / "rule.pt"
    fingerprint, results = load_tracker().fingerprint, []
    for rate in (0.05, 0.9):
        save_rule(rule, Linear(rate=rate), fingerprint)
        results.append(track_frames(sequences[1], weights, rule))
    assert not np.array_equal(*results)
    tensors = torch.load(weights, weights_only=True)
    tensors["backbone.conv5.0.bias"] += 1
    torch.save(tensors, weights)
    with pytest.raises(UpdateNetError, match="other tracker weights"):
        Tracker(weights, rule, device="cpu", precision="fp32")


def test_the_cache_evicts_its_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    for time, key in enumerate("ab"):
        cache.write_entry(key, key.encode() * 100)
        os.utime(tmp_path / key, (time, time))
    cache.read_entry("a")
    cache.write_entry("c", b"c" * 100)
    assert [cache.read_entry(key) for key in "abc"] == [b"a" * 100, None, b"c" * 100]


def test_the_stream_checks_its_input():
    tracker, (frames, boxes) = Tracker(), generate_moving_square()
    with pytest.raises(UpdateNetError, match="call init"):
        tracker.update(frames[0])
    for frame, box, cause in [
        (None, boxes[0], "uint8 array"),
        (frames[0] / 255, boxes[0], "uint8 array"),
        (frames[0], (1, 2, 3), "four numbers"),
        (frames[0], (10, 10, 0, 5), "10,10,0,5 is empty"),
        (frames[0], (200, 10, 5, 5), "outside the 96x72 frame"),
        (np.zeros((2, 9000, 3), np.uint8), boxes[0], "limit of 8192"),
    ]:
        with pytest.raises(UpdateNetError, match=cause):
            tracker.init(frame, box)
    tracker.init(frames[0][..., 0], (-5, -5, 20, 20))
    assert np.isfinite(tracker.update(frames[1][:, ::-1, ::-1])).all()


def test_presence_falls_while_the_target_is_absent(sequences):
    tracker = Tracker(device="cpu", precision="fp32")
    (frame,) = sequences[1].frames.read([0])
    tracker.init(frame, sequences[1].boxes[0])
    assert tracker.presence == 1
    tracker.update(frame)
    assert 0.5 < tracker.presence <= 1 and not tracker.is_lost
    tracker.update(np.full_like(frame, 90))
    assert 0 <= tracker.presence < 0.5 and tracker.is_lost


@pytest.mark.parametrize("device", [*DEVICES, "batched"])
def test_targets_that_are_added_and_removed_get_the_boxes_that_they_would_alone(sequences, device):
    if device == "batched":  # the GPU's back end
        config = resolve_device_config("cpu", "fp32", compiled=False)
        multi, device = BaseMultiTracker(EngineSession(None, "auto", "auto", config)), "cpu"
    else:
        multi = MultiTracker(None, "auto", device=device, precision="fp32")
    frames, boxes = list(sequences[1].frames.read(range(10))), sequences[1].boxes
    singles = {}
    for index, frame in enumerate(frames):
        actual = multi.update(frame)
        assert list(actual) == list(multi.presence) == list(singles)
        for target_id, single in singles.items():
            assert actual[target_id] == pytest.approx(single.update(frame), abs=0.01)
            assert multi.presence[target_id] == pytest.approx(single.presence, abs=0.01)
        if index in (0, 1, 6):  # so that their updates fall on different frames
            single = Tracker(None, "auto", device=device, precision="fp32")
            single.init(frame, boxes[index] + index)
            singles[multi.add(frame, boxes[index] + index)] = single
        if index == 4:
            multi.remove(1)
            del singles[1]
    assert list(singles) == [2, 3]
    with pytest.raises(UpdateNetError, match=r"id 1; the ids are \[2, 3\]"):
        multi.remove(1)
