"""Tensor functions that OpenVINO has compiled for one target.

One target fits the CPU's caches better than a batch, and gives the same bits whatever else runs.
"""

import functools
import io
import json
import platform
import sys
from collections.abc import Mapping
from typing import Any

import cv2

from updatenet.runtime import cache, clock
from updatenet.runtime.program import State
from updatenet.support import fingerprints

# OpenVINO reports its use over the network, unless this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

_CORE = openvino.Core()
# The first use of `Tensor.data` releases the GIL inside a C++ static initializer, which deadlocks
# if another thread then gets there too. So it happens here, before any worker starts.
_ = openvino.Tensor(openvino.Type.f32, [1]).data
_PRECISION_HINTS = {"fp32": "f32", "bf16": "bf16"}


def has_native_bf16() -> bool:
    return "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@functools.cache
def _describe_platform() -> list[str]:
    """Return what a compiled model is specific to."""
    processor = _CORE.get_property("CPU", "FULL_DEVICE_NAME")
    return [openvino.__version__, platform.machine(), processor, cv2.getCPUFeaturesLine()]


class CompiledFunction:
    """A thread-safe `Function` on NumPy arrays.

    Args:
        content: a JSON line with the input and output names, and then OpenVINO's blob.
        thread_count: the cores that each call uses.
    """

    def __init__(self, content: bytes, thread_count: int) -> None:
        header, _, self._blob = content.partition(b"\n")
        self._input_names, self._output_names = json.loads(header)
        self._config = {
            "INFERENCE_NUM_THREADS": thread_count,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        self._idle_requests: list[tuple[Any, list[Any], list[Any]]] = []

    def __call__(self, state: Mapping[str, Any]) -> State:
        try:
            entry = self._idle_requests.pop()
        except IndexError:
            entry = self._create_request()
        request, inputs, outputs = entry
        for name, buffer in inputs:
            buffer[...] = state[name]
        request.infer(share_outputs=True)
        results = {name: buffer.copy() for name, buffer in outputs}
        self._idle_requests.append(entry)
        return results

    def prepare_request(self) -> None:
        """Import the model now, instead of in the first call."""
        self._idle_requests.append(self._create_request())

    @clock.pause()
    def _create_request(self) -> tuple[Any, list[Any], list[Any]]:
        # A model per concurrent caller: requests that share one wait for each other.
        model = _CORE.import_model(io.BytesIO(self._blob), "CPU", self._config)
        request = model.create_infer_request()
        inputs, outputs = (
            [(name, tensor.data) for name, tensor in zip(names, tensors, strict=True)]
            for names, tensors in (
                (self._input_names, request.input_tensors),
                (self._output_names, request.output_tensors),
            )
        )
        return request, inputs, outputs


def compile_model(
    model: Any, input_names: list[str], output_names: list[str], precision: str
) -> bytes:
    """Compile an `openvino.Model`, and return the `content` of a `CompiledFunction`."""
    config = {"INFERENCE_PRECISION_HINT": _PRECISION_HINTS[precision]}
    blob = _CORE.compile_model(model, "CPU", config).export_model().getvalue()
    return json.dumps([input_names, output_names]).encode() + b"\n" + blob


def get_cache_key(function_key: str) -> str:
    return f"{fingerprints.hash_json(function_key, _describe_platform())}.model"


@clock.pause()
def load_function(function_key: str, thread_count: int) -> CompiledFunction | None:
    content = cache.read_entry(get_cache_key(function_key))
    return CompiledFunction(content, thread_count) if content else None
