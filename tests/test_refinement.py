"""Patches, the refiner, and the recovery of a lost target."""

import cv2
import numpy as np
import pytest
import torch

from tests.stepping import DEVICES, Stepper
from updatenet.data.boxes import compute_iou
from updatenet.engine import Engine, resolve_device_config
from updatenet.rules import create_rule
from updatenet.rules.refinement import Observation, Refiner, RefinerConfig
from updatenet.rules.refinement.matcher import OFFSET_SCALE
from updatenet.rules.refinement.patches import (
    NETWORK_PATCH,
    apply_offsets,
    compute_offsets,
    sample_patches,
)
from updatenet.rules.refinement.presence import PRIOR_LOGIT
from updatenet.trackers import load_tracker


@pytest.fixture(scope="module")
def eager_engine():
    return Engine(load_tracker(), resolve_device_config("cpu", "fp32", compiled=False))


def track_frames(engine, rule, frames, box):
    stepper = Stepper(engine, rule, frames[0], box)
    return np.array([stepper.step(frame) for frame in frames[1:]])


def test_a_patch_has_its_box_in_the_center():
    image = torch.zeros(2, 200, 200, 3, dtype=torch.uint8)
    image[:, 40:136, 62:94] = 100
    image[:, 40:136, 94:126] = 200
    boxes = torch.tensor([[94.0, 88, 64, 96], [94, 88, -64, 96]])
    expected = torch.zeros(3, 48, 48)
    expected[:, 8:40, 8:24], expected[:, 8:40, 24:40] = 100, 200
    plain, mirrored = sample_patches(image, boxes, NETWORK_PATCH)
    assert torch.equal(plain, expected) and torch.equal(mirrored, expected.flip(2))
    assert sample_patches(image, boxes * torch.nan, NETWORK_PATCH).isfinite().all()


def test_offsets_invert():
    first, second = torch.rand(2, 50, 4, generator=torch.Generator().manual_seed(0)) * 90 + 10
    torch.testing.assert_close(apply_offsets(first, compute_offsets(first, second)), second)


@pytest.mark.parametrize("kind", ["calibrated", "discriminant"])
def test_an_untrained_learned_rule_tracks_as_the_designed_one(eager_engine, sequences, kind):
    rule = create_rule(f"learned-{kind}", eager_engine.spec, rate=0.1, every=3)
    designed = rule.get_untrained_equivalent()
    assert type(designed) is type(create_rule(kind, eager_engine.spec))
    frames, box = list(sequences[0].frames.read(range(9))), sequences[0].boxes[0]
    actual, expected = (track_frames(eager_engine, item, frames, box) for item in (rule, designed))
    np.testing.assert_array_equal(actual[:, :6], expected[:, :6])


def test_the_compiled_step_is_one_function_with_eager_torchs_results(
    engine, eager_engine, sequences
):
    rule = create_rule("learned-discriminant", engine.spec)
    generator = torch.Generator().manual_seed(0)
    for parameter in rule.refiner.parameters():
        parameter += 0.03 * torch.randn(parameter.shape, generator=generator)
    frames, box = list(sequences[0].frames.read(range(4))), sequences[0].boxes[0]
    actual, expected = (track_frames(item, rule, frames, box) for item in (engine, eager_engine))
    np.testing.assert_allclose(actual, expected, atol=5e-3)
    untrained = track_frames(eager_engine, rule.get_untrained_equivalent(), frames, box)
    assert np.abs(untrained - expected)[:, :4].max() > 0.1
    program = engine.backend.get_program(rule, engine.tracker.search_size)
    assert len(program.layout.operations["locate"]) == 1


def test_each_correction_moves_only_its_own_box(eager_engine, sequences):
    frames, box = list(sequences[0].frames.read(range(2))), sequences[0].boxes[0]

    def step(**config):
        weights = dict.fromkeys(("refine_output", "refine_template", "refine_search"), 0.0)
        rule = create_rule("learned-discriminant", eager_engine.spec, **weights | config)
        rule.refiner.matcher.output.bias[0] = 0.25 / OFFSET_SCALE
        rule.refiner.gain_output.bias[:] = rule.refiner.presence_head.layer.bias[:] = 20
        stepper = Stepper(eager_engine, rule, frames[0], box)
        return stepper.step(frames[1])[:4], *map(stepper.get_array, ("state.template", "target"))

    plain = step()
    for index, key in enumerate(("refine_output", "refine_template", "refine_search")):
        moved = step(**{key: 1.0})
        is_changed = [not np.array_equal(*pair) for pair in zip(plain, moved, strict=True)]
        assert is_changed == [index == other for other in range(3)]
        if key != "refine_template":
            assert moved[index][0] - plain[index][0] == pytest.approx(plain[0][2] / 4, abs=1e-3)


@pytest.mark.parametrize(("confidence", "average"), [(1.0, 0.05), (0.0, 0.0)])
def test_smoothing_pulls_a_box_toward_the_average_of_confident_sizes(confidence, average):
    refiner = Refiner(RefinerConfig(smooth_search=3)).eval().requires_grad_(False)
    refiner.smoothing_output.bias[:] = 0.25
    patches, start = torch.zeros(1, 3, 48, 48), torch.tensor([[50.0, 60, 20, 10]])
    state, grown = refiner.start(patches, start), start * torch.tensor([1, 1, 4, 4])
    observation = Observation(patches, start, grown, torch.tensor([confidence]), start[:, :2] * 9)
    state |= refiner(state, observation)[0]
    _, refinement = refiner(state, observation)
    for actual, share in (refinement.reported, 0.25), (refinement.tracked, 0.75):
        scale = 4 ** (1 - share + share * average)
        torch.testing.assert_close(actual, start * torch.tensor([1, 1, scale, scale]))


def test_a_jump_lowers_the_presence_long_after_its_frame():
    refiner = Refiner(RefinerConfig(recovery=False)).eval().requires_grad_(False)
    refiner.presence_head.layer.weight[0, -2] = -1  # of the shift's peak
    patches, start = torch.zeros(2, 3, 48, 48), torch.tensor([[50.0, 60, 20, 10]] * 2)
    state, previous, history = refiner.start(patches, start), start, []
    target = start + torch.tensor([[0, 0, 0, 0], [40, 0, 0, 0]])
    for _ in range(100):
        observation = Observation(patches, previous, target, torch.ones(2), start[:, :2] * 9)
        changed, refinement = refiner(state, observation)
        state, previous = state | changed, target
        history.append(refinement.presence)
    steady, jumped = torch.stack(history, 1)
    assert (steady == steady[0]).all() and (jumped.diff() > 0).all()
    assert jumped[0] < 0.5 and jumped[-1] < steady[0] - 0.05


def create_similarity_rule(spec, **config):
    """Return a rule whose presence is high where the pixels correlate with the start box's."""
    rule = create_rule("learned-discriminant", spec, **config)
    for head in (rule.refiner.presence_head, rule.refiner.probe_head):
        head.layer.weight[0, 1], head.layer.bias[0] = 10, -8 - PRIOR_LOGIT
    return rule


@pytest.mark.parametrize("device", DEVICES)
def test_a_target_that_returns_elsewhere_is_found_again(eager_engine, device):
    engine = eager_engine if device == "cpu" else Engine(load_tracker())
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (5, 5, 3), np.uint8), (40, 40))
    frames = np.full((80, 150, 320, 3), 100, np.uint8)
    frames[:6, 50:90, 30:70] = frames[16:, 70:110, 220:260] = texture
    start_box, final_box = np.array([[30.0, 50, 40, 40], [220, 70, 40, 40]])
    recovered, plain = (
        track_frames(engine, create_similarity_rule(engine.spec, recovery=value), frames, start_box)
        for value in (True, False)
    )
    assert (recovered[:5, 6] > 0.9).all() and (recovered[5:15, 6] < 0.1).all()
    assert compute_iou(recovered[-1, :4], final_box) > 0.7 and recovered[-1, 6] > 0.9
    assert compute_iou(plain[-1, :4], final_box) == 0


def test_a_lost_targets_template_is_frozen(eager_engine):
    rng = np.random.default_rng(0)
    first, other = (cv2.resize(rng.integers(0, 255, (12, 12, 3), np.uint8), (99, 99)) for _ in "12")
    changes = []
    for recovery, frame in (True, first), (True, other // 9), (False, other // 9):
        rule = create_similarity_rule(eager_engine.spec, recovery=recovery)
        rule.refiner.presence_head.layer.bias -= 6
        stepper = Stepper(eager_engine, rule, first, np.array([30.0, 30, 30, 30]))
        template = stepper.get_array("state.template")
        stepper.step(frame)
        changes.append(not np.array_equal(template, stepper.get_array("state.template")))
    assert changes == [True, False, True]
