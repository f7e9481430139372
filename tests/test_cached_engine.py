import json
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import run_cli
from updatenet.devices import resolve_device_config
from updatenet.engine import Engine
from updatenet.engine.cached_engine import CachedEngine
from updatenet.engine.loading import load_engine
from updatenet.evaluation import tracking
from updatenet.evaluation.evaluate import evaluate
from updatenet.evaluation.protocols import EvaluationProtocol
from updatenet.rules import Linear, NoUpdate, Rule, save_rule
from updatenet.runtime import cache

PROTOCOL = EvaluationProtocol("multi-start", starts=2, frames=9)


class UserRule(Rule):
    exportable = True

    def forward(self, memory, evidence):
        return memory


@pytest.fixture
def cache_directory(engine, sequences, tmp_path, monkeypatch):
    """A model cache with no manifest. Its models are links to those in the user's cache."""
    source_directory, directory = cache.get_cache_directory(), tmp_path / "compiled"
    rules = {"none": NoUpdate(), "linear": Linear(rate=0.1)}
    tracking.track_dataset(engine, sequences[:1], rules, PROTOCOL)
    directory.mkdir()
    for model in source_directory.glob("*.model"):
        (directory / model.name).symlink_to(model)
    monkeypatch.setattr(cache, "get_cache_directory", lambda: directory)
    return directory


def load_demo_engine(*updates):
    return load_engine(None, "auto", list(updates), resolve_device_config("cpu", "fp32"), 2)


def track_boxes(engine, rules, sequences, track_cache=None):
    tracks = tracking.track_dataset(engine, sequences, rules, PROTOCOL, track_cache)
    return np.array([[run.boxes for runs in rows for run in runs] for rows in tracks.values()])


def test_a_cached_engine_gives_the_same_results(cache_directory, sequences, tmp_path):
    engine_types, outputs = [], []
    for name in ("first", "second"):
        engine, rules = load_demo_engine("none", "linear:0.1")
        evaluate(engine, sequences[:2], rules, PROTOCOL, None, out=tmp_path / "results")
        engine_types.append(type(engine))
        boxes = track_boxes(engine, rules, sequences[:2], tmp_path / name)
        file_names = sorted(file.name for file in (tmp_path / name).iterdir())
        outputs.append((boxes.tolist(), file_names))
    assert engine_types == [Engine, CachedEngine]
    assert outputs[0] == outputs[1]
    assert outputs[0][0][0] != outputs[0][0][1]


def test_a_cached_engine_compiles_a_missing_model(cache_directory, sequences, monkeypatch):
    expected = track_boxes(*load_demo_engine("none"), sequences[:2])
    read_entry, keys = cache.read_entry, []

    def read_after_first_model(key):
        keys.append(key)
        first_model = next((key for key in keys if key.endswith(".model")), None)
        return None if key == first_model else read_entry(key)

    monkeypatch.setattr(cache, "read_entry", read_after_first_model)
    monkeypatch.setattr(cache, "write_entry", lambda key, content: keys.append("written"))
    engine, rules = load_demo_engine("none")
    assert isinstance(engine, CachedEngine)
    assert np.array_equal(track_boxes(engine, rules, sequences[:2]), expected)
    assert keys.count("written") == 1


def test_a_changed_checkpoint_or_a_users_rule_is_loaded_again(cache_directory, engine, tmp_path):
    path = tmp_path / "rule.pt"
    for rate in (0.1, 0.2):
        save_rule(path, Linear(rate=rate), engine.tracker.fingerprint)
        assert [type(load_demo_engine(str(path))[0]) for _ in range(2)] == [Engine, CachedEngine]
    for _ in range(2):
        assert type(load_demo_engine(str(path), f"{__name__}:UserRule")[0]) is Engine


def test_equal_rules_share_a_track_file_that_is_read_once(engine, sequences, tmp_path, monkeypatch):
    rules = {"none": NoUpdate(), "same": NoUpdate(), "linear": Linear(rate=0.1)}
    expected = track_boxes(engine, rules, sequences[:1])
    assert np.array_equal(track_boxes(engine, rules, sequences[:1], tmp_path), expected)
    assert len(list(tmp_path.iterdir())) == 2

    load, streams = np.load, []
    monkeypatch.setattr(np, "load", lambda stream: streams.append(stream) or load(stream))
    assert np.array_equal(track_boxes(engine, rules, sequences[:1], tmp_path), expected)
    assert len(streams) == 2


def test_the_evaluate_command_imports_no_torch_on_its_second_run(sequences, tmp_path):
    script = """
import sys
from updatenet.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""
    command = "evaluate", str(sequences[0].frames.path.parent), "--device", "cpu", "--json"
    expected = json.loads(run_cli(*command).out)
    arguments = [sys.executable, "-c", script, *command, "--out", str(tmp_path / "results")]
    actual = json.loads(subprocess.check_output(arguments))
    assert actual["none"]["mean_iou"] == expected["none"]["mean_iou"]
