"""The CPU back end for a loaded tracker, which compiles each tensor function on its first call."""

import sys
import threading
from collections.abc import Mapping
from typing import Any

import torch

from updatenet.devices import DeviceConfig
from updatenet.engine.backends.cpu import CpuBackend, count_model_threads
from updatenet.engine.backends.export import ExportError, export_function
from updatenet.engine.backends.integer_stem import quantize_stem
from updatenet.engine.network import Network, build_eager_network
from updatenet.engine.planning import PlannedFunction, plan_program
from updatenet.rules.base import Rule
from updatenet.runtime import cache, clock, compiled
from updatenet.runtime.crops import crop_windows
from updatenet.runtime.program import Function, Program, State
from updatenet.trackers import SiameseTracker

_EXPORT_LOCK = threading.Lock()  # torch.export is not thread-safe


class CompilingCpuBackend(CpuBackend):
    def __init__(
        self, tracker: SiameseTracker, config: DeviceConfig, network_key: str, worker_count: int
    ) -> None:
        self._precision, self._network_key = config.precision, network_key
        self.worker_count = worker_count
        self._model_thread_count = count_model_threads(worker_count)
        self.thread_count = 1 if tracker.exportable else self._model_thread_count
        if tracker.exportable:  # OpenVINO lowers the precision of the other layers
            # A processor without bf16 may lack VNNI too, and its 8-bit products then saturate.
            is_bf16 = config.precision == "bf16" and compiled.has_native_bf16()
            reduced = quantize_stem(tracker) if is_bf16 else tracker.optimize_for_cpu()
            self._network = Network(tracker, reduced, torch.float32)
        else:
            self._network = build_eager_network(tracker, config.precision)
        self._functions: dict[str, Function] = {}
        self._has_printed_notice = False

    def get_program(self, rule: Rule, search_size: int) -> Program:
        plan = plan_program(
            self._network,
            self._network_key,
            rule.cpu(),
            search_size,
            splits_locate=self._precision != "fp32",
        )
        for key, planned in plan.functions.items():
            self._functions.setdefault(key, self._defer_compilation(key, planned))
        return Program(plan.layout, self._functions, crop_windows)

    def _defer_compilation(self, key: str, planned: PlannedFunction) -> Function:
        """Return a function that compiles on its first call, whose state gives the shapes."""

        def compile_and_call(state: Mapping[str, Any]) -> State:
            with clock.pause(), _EXPORT_LOCK:
                if self._functions[key] is compile_and_call:
                    self._functions[key] = self._compile(key, planned, state)
            return self._functions[key](state)

        return compile_and_call if planned.is_exportable else _wrap_eager(planned.function)

    def _compile(self, key: str, planned: PlannedFunction, state: Mapping[str, Any]) -> Function:
        thread_count = self._model_thread_count
        if planned.is_cacheable and (function := compiled.load_function(key, thread_count)):
            return function
        precision = "fp32" if planned.is_precise else self._precision
        try:
            content = export_function(
                planned.function, _to_tensors(state), precision, verifies=not planned.is_cacheable
            )
        except ExportError as error:
            if not self._has_printed_notice:
                print(
                    f"notice: using eager torch, since the export failed: {error}", file=sys.stderr
                )
            self._has_printed_notice = True
            return _wrap_eager(planned.function)
        if planned.is_cacheable:
            cache.write_entry(compiled.get_cache_key(key), content)
        return compiled.CompiledFunction(content, thread_count)


def _to_tensors(state: Mapping[str, Any]) -> State:
    return {key: torch.from_numpy(value) for key, value in state.items()}


def _wrap_eager(function: Function) -> Function:
    # Calibration takes gradients, which tensors from a caller's inference mode do not allow.
    @torch.inference_mode(False)
    @torch.no_grad()
    def call(state: Mapping[str, Any]) -> State:
        outputs = function(_to_tensors(state))
        return {
            key: (value.float() if value.is_floating_point() else value).numpy()
            for key, value in outputs.items()
        }

    return call
