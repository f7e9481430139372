"""Packing small tensors into one, since a compiled graph pays for each input and output."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

Shapes = dict[str, tuple[int, ...]]  # by the name of a field, without the batch axis


def pack_tensors(fields: NamedTuple, shapes: Shapes) -> Tensor:
    return torch.cat([getattr(fields, name).flatten(1) for name in shapes], 1)


def unpack_tensors(packed: Tensor, shapes: Shapes) -> dict[str, Tensor]:
    parts = packed.split([math.prod(shape) for shape in shapes.values()], 1)
    return {name: part.reshape(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}
