"""The benchmarks' inputs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import torch
from torch import nn

from updatenet.devices import DeviceConfig
from updatenet.trackers import load_tracker

BIG, NANOTRACK, VITTRACK = "DaSiamRPN-BIG", "nanotrackv2", "VitTrack"
CLIP_COUNT = 20


@dataclass(frozen=True)
class Inputs:
    data: Path
    scratch: Path
    device_config: DeviceConfig

    def list_clips(self) -> list[Path]:
        """Return a fixed subset of the test clips: the last ones by name."""
        videos = sorted(self.data.glob("clips/test/*/video.mp4"))
        return [video.parent for video in videos[-CLIP_COUNT:]]

    def write_jpegs(self, frame_count: int) -> Path:
        """Return a dataset with the first frames of each clip as a directory of JPEGs."""
        root = self.scratch / f"jpegs-{frame_count}"

        def convert_clip(clip: Path) -> None:
            (root / clip.name).mkdir(parents=True)
            lines = (clip / "groundtruth.txt").read_text().splitlines(True)[:frame_count]
            (root / clip.name / "groundtruth.txt").write_text("".join(lines))
            video = cv2.VideoCapture(str(clip / "video.mp4"))
            for index in range(len(lines)):
                cv2.imwrite(str(root / clip.name / f"{index:08d}.jpg"), video.read()[1])

        if not root.exists():
            with ThreadPoolExecutor() as pool:
                list(pool.map(convert_clip, self.list_clips()))
        return root

    def get_weights(self, name: str) -> Path:
        if name == VITTRACK:
            return self.data / "weights/object_tracking_vittrack_2023sep.onnx"
        if name != BIG:
            return self.data / "weights" / f"{name}.pth"
        path = self.scratch / "big.pth"
        if not path.exists():
            torch.save(_build_random_dasiamrpn(), path)
        return path

    def write_updatenet(self, name: str) -> Path:
        """Return a random UpdateNet for a tracker, in the authors' format."""
        channels = 512 if name == BIG else load_tracker(self.get_weights(name)).spec.channels
        path, layers = self.scratch / f"updatenet-{channels}.pth", build_update_layers(channels)
        torch.save({"state_dict": layers.state_dict(prefix="update.")}, path)
        return path


def build_update_layers(channels: int) -> nn.Sequential:
    torch.manual_seed(0)
    hidden = 192 if channels == 512 else 96
    return nn.Sequential(
        nn.Conv2d(3 * channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1)
    )


def _build_random_dasiamrpn() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    layers: dict[str, nn.Module] = {"regress_adjust": nn.Conv2d(20, 20, 1)}
    widths = pairwise((3, 192, 512, 768, 768, 512))
    for index, kernel, (inputs, outputs) in zip(
        (0, 4, 8, 11, 14), (11, 5, 3, 3, 3), widths, strict=True
    ):
        layers[f"featureExtract.{index}"] = nn.Conv2d(inputs, outputs, kernel)
        layers[f"featureExtract.{index + 1}"] = nn.BatchNorm2d(outputs)
    for name, kernels in {"conv_r1": 20, "conv_cls1": 10, "conv_r2": 1, "conv_cls2": 1}.items():
        layers[name] = nn.Conv2d(512, 512 * kernels, 3)
    state = {
        f"{name}.{key}": value
        for name, layer in layers.items()
        for key, value in layer.state_dict().items()
    }
    state["regress_adjust.weight"] *= 1e-4  # keeps the boxes, and so the crops, at a usual size
    state["regress_adjust.bias"] *= 0
    return state
