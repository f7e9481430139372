"""Training a small SiamFC from annotated video."""

import math
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from updatenet.data.sequence import VideoSequence
from updatenet.devices import DeviceConfig
from updatenet.runtime.crops import crop_windows
from updatenet.support.errors import UpdateNetError
from updatenet.support.progress import show_progress
from updatenet.trackers import siamfc
from updatenet.trackers.base import EXEMPLAR_SIZE, context_side
from updatenet.trackers.layers import correlate

WIDTHS = (16, 32, 48, 48, 32)
BATCH_SIZE = 8
LEARNING_RATE = 3e-3
MAX_CROPS = 4000  # 0.8 GB
MAX_GAP = 40  # frames between a pair
MAX_SHIFT = 3  # response cells by which the target may be off center
POSITIVE_RADIUS = 1.5
SEARCH_SIZE = siamfc.SEARCH_SIZE - 2 * MAX_SHIFT * siamfc.STRIDE


class _Crops(NamedTuple):
    frames: np.ndarray
    pixels: Tensor  # (N, 3, 255, 255) RGB, centered on the target


def pretrain(
    sequences: list[VideoSequence], steps: int, seed: int, device_config: DeviceConfig
) -> dict[str, Tensor]:
    """Return a state dict that `load_tracker` reads as SiamFC, after `steps` optimizer steps."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    eligible = [sequence for sequence in sequences if sequence.present.sum() > 1]
    if not eligible:
        raise UpdateNetError("pretraining needs a sequence with the target in two or more frames")
    eligible = [eligible[index] for index in rng.permutation(len(eligible))[: MAX_CROPS // 8]]
    clips = []
    with show_progress("crop", len(eligible)) as advance:
        for sequence in eligible:
            clips.append(_crop_sequence(sequence, MAX_CROPS // len(eligible)))
            advance(1)

    backbone = _build_backbone().to(device_config.device)
    bias = torch.zeros((), device=device_config.device, requires_grad=True)
    optimizer = torch.optim.AdamW([*backbone.parameters(), bias], LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with show_progress("pretrain", steps) as advance:
        for _ in range(steps):
            pairs = [_sample_pair(clips[rng.integers(len(clips))], rng) for _ in range(BATCH_SIZE)]
            exemplars, searches, labels = (
                torch.stack(part).to(device_config.device).float()
                for part in zip(*pairs, strict=True)
            )
            templates, features = (
                backbone(crops.contiguous(memory_format=torch.channels_last))
                for crops in (exemplars, searches)
            )
            response = correlate(features[:, None], templates[:, None])[:, 0, 0]
            positive = labels.mean()
            loss = functional.binary_cross_entropy_with_logits(
                response * siamfc.RESPONSE_GAIN + bias, labels, pos_weight=(1 - positive) / positive
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            advance(1)
    return {f"backbone.{key}": value.cpu() for key, value in backbone.state_dict().items()}


def _build_backbone() -> nn.Sequential:
    blocks: OrderedDict[str, nn.Module] = OrderedDict()
    for index, layer in enumerate(siamfc.LAYERS):
        inputs, outputs = (3, *WIDTHS)[index : index + 2]
        block = nn.Sequential(
            nn.Conv2d(inputs, outputs, layer.kernel, layer.stride, groups=layer.groups)
        )
        if index < len(WIDTHS) - 1:
            block.extend([nn.BatchNorm2d(outputs, siamfc.NORM_EPS), nn.ReLU()])
        if layer.is_pooled:
            block.append(nn.MaxPool2d(3, 2))
        blocks[f"conv{index + 1}"] = block
    return nn.Sequential(blocks)


def _crop_sequence(sequence: VideoSequence, max_count: int) -> _Crops:
    present = np.flatnonzero(sequence.present)
    frames = present[:: math.ceil(len(present) / max_count)]
    crops = []
    for index, frame in zip(frames, sequence.frames.read(frames.tolist()), strict=True):
        box = torch.tensor(sequence.boxes[index])
        side = context_side(box[2:3], box[3:]) * siamfc.SEARCH_SIZE / EXEMPLAR_SIZE
        window = torch.cat([box[:2] + (box[2:] - side) / 2, side]).round().numpy()
        fill = np.asarray(frame)[::8, ::8].mean(axis=(0, 1))
        crops.append(crop_windows(frame, window[None, None], fill[None], siamfc.SEARCH_SIZE)[0, 0])
    return _Crops(frames, torch.from_numpy(np.stack(crops)).flip(-1).movedim(-1, 1))


def _sample_pair(clip: _Crops, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Return an exemplar, a search crop from a nearby frame, and its response map's labels."""
    first = rng.integers(len(clip.frames))
    second = rng.choice(np.flatnonzero(np.abs(clip.frames - clip.frames[first]) <= MAX_GAP))
    margin = (siamfc.SEARCH_SIZE - EXEMPLAR_SIZE) // 2
    exemplar = clip.pixels[first, :, margin:-margin, margin:-margin]
    top, left = rng.integers(0, 2 * MAX_SHIFT * siamfc.STRIDE + 1, 2).tolist()
    search = clip.pixels[second, :, top : top + SEARCH_SIZE, left : left + SEARCH_SIZE]
    cells = torch.arange(siamfc.RESPONSE_SIDE - 2 * MAX_SHIFT) - margin / siamfc.STRIDE
    distance = torch.hypot(cells[:, None] + top / siamfc.STRIDE, cells + left / siamfc.STRIDE)
    return exemplar, search, distance <= POSITIVE_RADIUS
