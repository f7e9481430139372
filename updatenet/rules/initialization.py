"""Initial weights with which a network leaves its input unchanged."""

from torch import nn


def zero_parameters(*layers: nn.Module) -> None:
    for layer in layers:
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
