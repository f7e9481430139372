"""Parameter groups, and the optimizer for hidden layers' matrices."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# Of the Newton-Schulz iteration, from Jordan et al., "Muon", 2024.
COEFFICIENTS, ITERATION_COUNT = (3.4445, -4.775, 2.0315), 5
UPDATE_RMS = 0.2  # about that of Adam's updates, so that the learning rates are comparable


class ParameterGroup(NamedTuple):
    """Parameters that Muon or AdamW trains, whichever optimizer trains the others."""

    parameters: list[nn.Parameter]
    optimizer: type[torch.optim.Optimizer]
    rate_factor: float
    weight_decay: float


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose updates are orthogonalized, with decoupled weight decay.

    `torch.optim.Muon` refuses convolution kernels, and computes in bfloat16, which is slow on many
    CPUs. The arguments are those of `torch.optim.AdamW`; only the first of `betas` is read.
    """

    def __init__(self, parameters: list[nn.Parameter], **options: Any) -> None:
        super().__init__(parameters, options)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["betas"][0]
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                if not (state := self.state[parameter]):
                    state["average"] = torch.zeros_like(parameter)
                average = state["average"].lerp_(gradient, 1 - momentum)
                update = orthogonalize_matrix(gradient.lerp(average, momentum).flatten(1))
                update = update.view_as(parameter) * (UPDATE_RMS * max(update.shape) ** 0.5)
                parameter.sub_(update.add_(parameter, alpha=group["weight_decay"]) * rate)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return a matrix with the singular vectors of `matrix`, and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    first, third, fifth = COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATION_COUNT):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
