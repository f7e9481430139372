"""Selecting the device and the precision. On a machine without a GPU this imports no torch."""

import ctypes
import os
import sys
from dataclasses import dataclass

from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.limits import MAX_BATCH_SIZE


@dataclass(frozen=True)
class DeviceConfig:
    device: str
    precision: str
    compiled: bool  # OpenVINO on a CPU and CUDA graphs on a GPU; otherwise batched eager torch
    max_batch_size: int  # the largest batch

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def decoder_count(self) -> int:
        """The threads that decode one stream. A GPU leaves the cores free, and outruns any one."""
        return 1 if self.is_cpu else min(4, count_cores())

    def describe(self) -> dict[str, str]:
        """Return what a result's last digits depend on."""
        backend = "openvino" if self.is_cpu else "cuda-graphs"
        return {
            "device": self.device.partition(":")[0],
            "precision": self.precision,
            "backend": backend if self.compiled else "torch",
        }


def resolve_device_config(
    device: str = "auto", precision: str = "auto", max_batch_size: int = 64, compiled: bool = True
) -> DeviceConfig:
    """Validate the arguments, and replace `auto` by the fastest choice on this machine."""
    if not 1 <= max_batch_size <= MAX_BATCH_SIZE:
        raise UpdateNetError(
            f"max_batch_size must be from 1 to {MAX_BATCH_SIZE}, not {max_batch_size}"
        )
    gpus = [] if device == "cpu" else [f"cuda:{index}" for index in range(count_gpus())]
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    elif device.startswith("cuda") and not gpus:
        raise UpdateNetError(f"device {device!r}: torch sees no GPU here; use cpu or auto")
    validate_choice("device", device, ["auto", "cpu", "cuda", *gpus])
    half = "bf16" if device == "cpu" else "fp16"
    validate_choice(f"precision on {device}", precision, ["auto", "fp32", half])
    if precision == "auto" and device == "cpu":
        from updatenet.runtime.compiled import has_native_bf16

        precision = "bf16" if has_native_bf16() else "fp32"  # emulated bf16 is slower than fp32
    return DeviceConfig(
        device, half if precision == "auto" else precision, compiled, max_batch_size
    )


def count_gpus() -> int:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:  # no driver
        return 0
    import torch

    return torch.cuda.device_count()


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
