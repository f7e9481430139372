"""Muon, against torch's implementation for matrices."""

import pytest
import torch
from torch import nn

from updatenet.training.optimizers import Muon


@pytest.mark.parametrize("shape", [(16, 3, 4, 4), (24, 8)])
def test_muon_steps_as_torchs_does_and_skips_a_parameter_without_a_gradient(shape):
    start, *gradients = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    actual, unused = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    expected = nn.Parameter(start.flatten(1).clone())
    options = {"lr": 0.1, "weight_decay": 0.1}
    optimizer = Muon([actual, unused], betas=(0.9, 0.999), **options)
    reference = torch.optim.Muon(
        [expected], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options
    )
    for gradient in gradients:
        actual.grad, expected.grad = gradient, gradient.flatten(1)
        optimizer.step()
        reference.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * (actual - start).norm()
    assert torch.equal(unused, start)
