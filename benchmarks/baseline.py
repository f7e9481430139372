"""The baseline: trackers written in their authors' manner.

One frame at a time, eager fp32 with BatchNorm unfolded, OpenCV crops, and the response decoded
in NumPy. It shares no arithmetic with the library; a test holds it to the reference outputs.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from updatenet.support.checkpoints import extract_state_dict, read_checkpoint


def _load_tensors(path: Path, device: str) -> dict[str, Tensor]:
    tensors = extract_state_dict(path, read_checkpoint(path))
    return {key: value.to(device) for key, value in tensors.items()}


def compute_context_side(width: Any, height: Any) -> Any:
    margin = (width + height) / 2
    return np.sqrt((width + margin) * (height + margin))


def build_hann_window(side: int) -> Any:
    return np.outer(np.hanning(side), np.hanning(side))


class Baseline(ABC):
    def __init__(self, weights: Path, updatenet: Path | None, device: str) -> None:
        self.device, self.state = device, _load_tensors(weights, device)
        self.updates = updatenet is not None
        if updatenet:
            self.state |= _load_tensors(updatenet, device)

    def convolve(
        self, name: str, x: Tensor, norm: str = "", eps: float = 1e-5, **options: int
    ) -> Tensor:
        x = torch.conv2d(x, self.state[f"{name}.weight"], self.state[f"{name}.bias"], **options)
        if not norm:
            return x
        parts = (
            self.state[f"{norm}.{part}"]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(x, *parts, eps=eps)

    def embed_crops(self, frame: Any, sides: list[float], size: int) -> Tensor:
        crops = []
        for side in map(round, sides):
            left, top = self.compute_corner(side)
            pad = max(0, -left, -top, left + side - frame.shape[1], top + side - frame.shape[0])
            padded = (
                cv2.copyMakeBorder(frame, *[pad] * 4, cv2.BORDER_CONSTANT, value=self.fill)
                if pad
                else frame
            )
            patch = padded[top + pad : top + pad + side, left + pad : left + pad + side]
            crops.append(cv2.resize(patch, (size, size)))
        return self.run_backbone(
            torch.from_numpy(np.stack(crops))
            .to(self.device)
            .permute(0, 3, 1, 2)
            .float()
            .contiguous()
        )

    def init(self, frame: Any, box: Any) -> None:
        self.size = np.array(box[2:])
        self.set_start(frame, np.array(box[:2]) + self.size / 2)
        self.initial = self.current = self.embed_crops(
            frame, [compute_context_side(*self.size)], 127
        )
        self.set_template(self.initial)

    def update(self, frame: Any) -> None:
        side = self.locate(frame)
        if self.updates:
            self.current = self.embed_crops(frame, [side], 127)
            inputs = torch.cat([self.initial, self.template, self.current], 1)
            self.set_template(
                self.initial + self.convolve("update.2", self.convolve("update.0", inputs).relu_())
            )

    def set_template(self, template: Tensor) -> None:
        self.template = template

    @abstractmethod
    def set_start(self, frame: Any, center: Any) -> None: ...
    @abstractmethod
    def compute_corner(self, side: int) -> Any: ...
    @abstractmethod
    def run_backbone(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def locate(self, frame: Any) -> float:
        """Move the target, and return the side at which to cut the current template."""


class SiamFC(Baseline):
    scales = 1.0375 ** np.array([-1.0, 0, 1])
    window = build_hann_window(272) / build_hann_window(272).sum()

    def set_start(self, frame: Any, center: Any) -> None:
        self.center, self.fill = center - 0.5, cv2.mean(frame)[:3]

    def compute_corner(self, side: int) -> Any:
        return np.round(self.center - (side - 1) / 2).astype(int)

    def run_backbone(self, x: Tensor) -> Tensor:
        x = x.flip(1)
        for number, (stride, groups) in enumerate([(2, 1), (1, 2), (1, 1), (1, 2)], start=1):
            name = f"backbone.conv{number}"
            x = self.convolve(
                f"{name}.0", x, f"{name}.1", 1e-6, stride=stride, groups=groups
            ).relu_()
            x = functional.max_pool2d(x, 3, 2) if number < 3 else x
        return self.convolve("backbone.conv5.0", x, groups=2)

    def locate(self, frame: Any) -> float:
        sides = compute_context_side(*self.size) * 255 / 127 * self.scales
        coarse = (
            torch.conv2d(self.embed_crops(frame, sides, 255), self.template)[:, 0].cpu().numpy()
        )
        fine = np.stack(
            [cv2.resize(each, (272, 272), interpolation=cv2.INTER_CUBIC) for each in coarse]
        )
        best = np.argmax(fine.max(axis=(1, 2)) * [0.9745, 1, 0.9745])
        response = fine[best] - fine[best].min()
        response = 0.824 * response / (response.sum() + 1e-16) + 0.176 * self.window
        peak = np.array(np.unravel_index(response.argmax(), response.shape))[::-1]
        self.center = self.center + (peak - 135.5) / 2 * sides[best] / 255
        self.size = self.size * (0.41 + 0.59 * self.scales[best])
        return compute_context_side(*self.size)


class DaSiamRPN(Baseline):
    def set_start(self, frame: Any, center: Any) -> None:
        self.center, self.fill = center, np.floor(cv2.mean(frame)[:3])
        self.search = 287 if self.size.prod() / frame[..., 0].size < 0.004 else 271
        cells = (self.search - 127) // 8 + 1
        steps = 8 * (np.arange(cells) - cells // 2)
        self.grid = np.tile(np.reshape(np.meshgrid(steps, steps), (2, -1)), 5)
        shapes = np.array([(104, 32), (88, 40), (64, 64), (40, 80), (32, 96)])
        self.anchors, self.window = (
            shapes.T.repeat(cells**2, 1),
            np.tile(build_hann_window(cells).ravel(), 5),
        )

    def compute_corner(self, side: int) -> Any:
        exact = self.center - (side + 1) / 2
        return np.trunc(exact + np.copysign(0.5, exact)).astype(int)

    def run_backbone(self, x: Tensor) -> Tensor:
        for index in (0, 4, 8, 11, 14):
            name, norm = f"featureExtract.{index}", f"featureExtract.{index + 1}"
            x = self.convolve(name, x, norm, stride=1 if index else 2)
            x = functional.max_pool2d(x, 3, 2) if index < 8 else x
            x = x.relu_() if index < 14 else x
        return x

    def set_template(self, template: Tensor) -> None:
        self.template = template
        self.box_kernel = self.convolve("conv_r1", template).reshape(20, -1, 4, 4)
        self.class_kernel = self.convolve("conv_cls1", template).reshape(10, -1, 4, 4)

    def locate(self, frame: Any) -> float:
        side = compute_context_side(*self.size)
        x = self.embed_crops(frame, [side * self.search / 127], self.search)
        offsets = self.convolve(
            "regress_adjust", torch.conv2d(self.convolve("conv_r2", x), self.box_kernel)
        )
        classes = torch.conv2d(self.convolve("conv_cls2", x), self.class_kernel)
        offsets, scores = (
            offsets.reshape(4, -1).cpu().numpy(),
            classes.reshape(2, -1).softmax(0)[1].cpu().numpy(),
        )
        shift, size = self.grid + offsets[:2] * self.anchors, np.exp(offsets[2:]) * self.anchors
        changes = np.array(
            [compute_context_side(*size) / 127, self.size[0] / self.size[1] / (size[0] / size[1])]
        )
        scores = scores * np.exp(-0.055 * (np.maximum(changes, 1 / changes).prod(0) - 1))
        best = np.argmax(0.58 * scores + 0.42 * self.window)
        rate, bounds = 0.295 * scores[best], frame.shape[1::-1]
        self.center = np.clip(self.center + shift[:, best] * side / 127, 0, bounds)
        self.size = np.clip((1 - rate) * self.size + rate * size[:, best] * side / 127, 10, bounds)
        return side
