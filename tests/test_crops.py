import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from updatenet.engine.backends.crop_operator import crop_frames
from updatenet.runtime.crops import crop_windows


def assert_batched_crops_match_opencv(crop, device):
    """On frames of different sizes, with windows partly or wholly outside, and an inactive row."""
    rng = np.random.default_rng(1)
    frames = [rng.integers(0, 255, (*rng.integers(20, 90, 2), 3), np.uint8) for _ in range(8)]
    windows = rng.integers([-60, -60, 1], [80, 80, 200], (9, 3, 3)).astype(np.float32)
    fills = rng.integers(0, 255, (9, 3)).astype(np.float32)
    expected = [crop_windows(frame, windows[[i]], fills[[i]], 31) for i, frame in enumerate(frames)]
    tensors = [torch.tensor(frame, device=device) for frame in frames]
    table = [[frame.data_ptr(), frame.shape[1], frame.shape[0]] for frame in tensors] + [[0, 0, 0]]
    arguments = (torch.tensor(values, device=device) for values in (table, windows, fills))
    actual = crop(*arguments, 31).cpu().numpy().astype(int)
    errors = np.abs(actual[:-1] - np.concatenate(expected))
    assert errors.max() <= 1 and errors.mean() < 0.05
    assert np.abs(actual[-1] - fills[-1]).max() <= 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_crop_operator_matches_opencv(device):
    assert_batched_crops_match_opencv(crop_frames, device)


def test_the_gpu_kernel_matches_opencv_in_tritons_interpreter():
    pytest.importorskip("triton")
    script = """
import torch
from tests.test_crops import assert_batched_crops_match_opencv
from updatenet.engine.backends.crop_kernel import launch_crop_kernel

output = torch.zeros(9, 3, 31, 31, 3, dtype=torch.uint8)
assert_batched_crops_match_opencv(lambda *inputs: launch_crop_kernel(*inputs[:3], output), "cpu")
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=environment, check=True
    )


@pytest.mark.parametrize(("left", "top"), [(-800, -800), (130, -1800)])
def test_a_huge_window_is_sampled_like_a_padded_copy(left, top):
    rng = np.random.default_rng(0)
    frame = cv2.resize(rng.integers(0, 255, (30, 40, 3), np.uint8), (400, 300))
    padded = np.pad(frame, ((2000, 2000), (2000, 2000), (0, 0)), constant_values=10)
    expected = cv2.resize(padded[2000 + top :, 2000 + left :][:2000, :2000], (100, 100))
    actual = crop_windows(frame, np.array([[[left, top, 2000]]]), np.full((1, 3), 10), 100)
    assert np.abs(actual[0, 0].astype(int) - expected).max() <= 1
