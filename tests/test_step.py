"""What makes the step fast on a GPU, shown without one."""

import copy
import sys

import numpy as np
import pytest
import torch

from tests.helpers import get_shared_path
from updatenet.engine import Engine, resolve_device_config
from updatenet.engine.backends.base import Chunk, StartRequest
from updatenet.engine.backends.batches import start_batch, step_batch
from updatenet.engine.backends.crop_operator import crop_frames
from updatenet.engine.network import build_eager_network
from updatenet.engine.planning import plan_program
from updatenet.rules import Control, Discriminant, create_rule
from updatenet.rules.registry import RULES, instantiate_rule
from updatenet.runtime.program import Program, select_persistent
from updatenet.trackers import load_tracker

TRACKERS = {
    "siamfc": None,
    "dasiamrpn": "golden/dasiamrpn_random_narrow.pth",
    "nanotrack-v2": "weights/nanotrackv2.pth",
    "nanotrack-v3": "weights/nanotrackv3.pth",
    "vittrack": "weights/object_tracking_vittrack_2023sep.onnx",
}
BUILT_IN_RULES = [name for name, rule in RULES.items() if rule.__module__.startswith("updatenet.")]


def load_named_tracker(name):
    return load_tracker(TRACKERS[name] and get_shared_path(TRACKERS[name]))


def list_allowed_rules(tracker):
    rules = [instantiate_rule(RULES[name], tracker.spec) for name in BUILT_IN_RULES]
    allowed = [rule for rule in rules if not rule.get_unmet_requirement(tracker.spec)]
    return [*allowed, Control(create_rule("auto", tracker.spec))]


def start_program(tracker, rule, device, precision="fp32"):
    """Return a program, the inputs of a step of two rows, and their state after a start."""
    tracker, rule = (copy.deepcopy(module).to(device) for module in (tracker, rule))
    network = build_eager_network(tracker, precision)
    plan = plan_program(network, "", rule, tracker.search_size, splits_locate=False)
    functions = {key: planned.function for key, planned in plan.functions.items()}
    program = Program(plan.layout, functions, crop_frames)
    inputs = torch.tensor([[FRAME.data_ptr(), 160, 120, 1]] * 2).to(device)
    boxes = torch.tensor([[60.0, 50, 30, 40], [80, 70, 20, 20]]).to(device)
    state = start_batch(program, inputs[:, :3], boxes, torch.zeros(2, 3).to(device))
    return program, inputs, select_persistent(state)


FRAME = torch.randint(256, (120, 160, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.mark.parametrize("name", TRACKERS)
@torch.no_grad()
def test_the_start_and_the_step_read_nothing_on_the_host(name, monkeypatch):
    """Meta tensors have no values to read, and do not mix with tensors on the host."""
    monkeypatch.setattr("updatenet.engine.planning.identify_rule", id)  # it hashes the weights
    tracker = load_named_tracker(name)
    for rule in list_allowed_rules(tracker):
        program, inputs, state = start_program(tracker, rule, "meta", "fp16")
        outputs = step_batch(program, inputs, state, True, True)
        assert outputs["result"].shape == (2, 7) and outputs["result"].dtype == torch.float32
        assert all(outputs[key].shape == value.shape for key, value in state.items())


@torch.no_grad()
def assert_one_graph(tracker, rule):
    program, inputs, state = start_program(tracker, rule, "cpu")
    torch.compiler.reset()
    compiled = torch.compile(step_batch, fullgraph=True, backend="eager")
    arguments = program, inputs, state, True, True
    torch.testing.assert_close(compiled(*arguments), step_batch(*arguments))


@pytest.mark.parametrize("name", TRACKERS)
def test_each_trackers_step_compiles_as_one_graph(name):
    tracker = load_named_tracker(name)
    for rule in (
        list_allowed_rules(tracker) if name == "siamfc" else [create_rule("auto", tracker.spec)]
    ):
        assert_one_graph(tracker, rule)


@pytest.mark.long
@pytest.mark.parametrize("name", TRACKERS)
def test_each_trackers_step_compiles_as_one_graph_with_every_rule(name):
    tracker = load_named_tracker(name)
    for rule in list_allowed_rules(tracker):
        assert_one_graph(tracker, rule)


@torch.no_grad()
def test_the_python_calls_per_step_do_not_grow_with_the_batch():
    engine = Engine(load_tracker(), resolve_device_config("cpu", "fp32", compiled=False))
    backend, frames = engine.backend, engine.backend.upload_frame(FRAME.numpy())
    program = backend.get_program(Discriminant(every=1), 255)

    def count_calls(batch_size, step_count):
        starts = backend.start([StartRequest(program, frames[0], np.full(4, 40.0))] * batch_size)
        chunks = [Chunk(start.state, np.repeat(frames, step_count), 0) for start in starts]
        backend.step(program, chunks, ())
        calls, crop_depth = 0, 0

        def profile(frame, event, _):
            nonlocal calls, crop_depth
            if frame.f_code.co_name == "_crop_on_cpu":  # stands in for the GPU's one kernel
                crop_depth += {"call": 1, "return": -1}.get(event, 0)
            calls += event in ("call", "c_call") and not crop_depth

        sys.setprofile(profile)
        backend.step(program, chunks, ())
        sys.setprofile(None)
        return calls

    alone, batched = (count_calls(size, 2) - count_calls(size, 1) for size in (1, 12))
    assert 0 < batched <= alone
