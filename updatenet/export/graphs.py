"""Converting a program's operations to ONNX, one graph each."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from updatenet.engine.backends.export import (
    ExportError,
    TracedFunction,
    trace_function,
    verify_outputs,
)
from updatenet.engine.planning import Plan, PlannedFunction, call_in_order
from updatenet.export.onnx_runtime import INPUT_PREFIX, OUTPUT_PREFIX, OnnxFunction
from updatenet.runtime import cache
from updatenet.runtime.crops import crop_windows
from updatenet.runtime.program import Function, Program, State
from updatenet.runtime.session import Session
from updatenet.support import fingerprints

OPSET_VERSION = 20
# Not on whole pixels, where a rounding error would move a window.
_EXAMPLE_BOX = np.array([130.3, 95.2, 61.7, 48.4])


class GraphWriter:
    """Writes each operation of a program when it first runs, since the state gives its shapes.

    Attributes:
        signatures: the type and shape of each input and output, by file name.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._functions: dict[str, Function] = {}
        self.signatures: dict[str, dict[str, Any]] = {}

    def write_program(self, plan: Plan, suffix: str) -> Program:
        """Write `OPERATION{suffix}.onnx` for each operation that a start and a step run."""
        operations = {key: [f"{key}{suffix}.onnx"] for key in plan.layout.operations}
        for operation, (name,) in operations.items():
            functions = {key: plan.functions[key] for key in plan.layout.operations[operation]}
            self._functions[name] = partial(self._write_and_call, name, functions)
        layout = replace(plan.layout, operations=operations)
        session = Session([Program(layout, self._functions, crop_windows)], None)
        frame = _generate_frame()
        session.step(frame, [session.start(frame, _EXAMPLE_BOX)])
        written = {key: names for key, names in operations.items() if names[0] in self.signatures}
        return Program(replace(layout, operations=written), self._functions, crop_windows)

    def _write_and_call(
        self, name: str, functions: dict[str, PlannedFunction], state: Mapping[str, Any]
    ) -> State:
        path = self._directory / name
        is_cacheable = all(planned.is_cacheable for planned in functions.values())
        shapes = {key: value.shape for key, value in state.items()}
        cache_key = f"{fingerprints.hash_json(list(functions), shapes)}.onnx"
        if is_cacheable and (content := cache.read_entry(cache_key)):
            path.write_bytes(content)
        else:
            try:
                _write_graph(path, list(functions.values()), state, verifies=not is_cacheable)
            except ExportError as error:
                raise ExportError(f"{name}: {error}") from error
            if is_cacheable:
                cache.write_entry(cache_key, path.read_bytes())
        self._functions[name] = function = OnnxFunction(path, 1)
        outputs = function(state)
        self.signatures[name] = {
            "inputs": _describe_arrays(INPUT_PREFIX, {k: state[k] for k in function.input_keys}),
            "outputs": _describe_arrays(OUTPUT_PREFIX, outputs),
        }
        return outputs


def _write_graph(
    path: Path, functions: list[PlannedFunction], state: Mapping[str, Any], verifies: bool
) -> None:
    """Write `functions`, applied in order, as one graph for the shapes in `state`."""

    def compute_outputs(inputs: Mapping[str, Any]) -> State:
        # An ONNX value has one name, so no output may be an input or another output.
        return {key: value.clone() for key, value in call_in_order(functions, inputs).items()}

    examples = {key: torch.from_numpy(value) for key, value in state.items()}
    with trace_function(compute_outputs, examples) as traced:
        content = _convert_to_onnx(traced)
    path.write_bytes(content)
    if verifies:
        verify_outputs(OnnxFunction(path, 1), traced, "fp32", "ONNX Runtime")


def _convert_to_onnx(traced: TracedFunction) -> bytes:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass  # slow to import

    _unify_clamp_bounds(traced.program.graph_module)
    try:
        converted = torch.onnx.export(
            traced.program,
            input_names=[INPUT_PREFIX + key for key in traced.inputs],
            output_names=[OUTPUT_PREFIX + key for key in traced.outputs],
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:  # its own message names only the failed step
        raise ExportError(str(error.__cause__ or error)) from error
    assert converted is not None
    ClearMetadataAndDocStringPass()(converted.model)  # stack traces, with this machine's paths
    return converted.model_proto.SerializeToString(deterministic=True)


def _unify_clamp_bounds(module: torch.fx.GraphModule) -> None:
    """torch.onnx fails on `clamp(0, 2.0)`, whose bounds are an integer and a float."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if {type(bound) for bound in node.args[1:]} == {int, float}:
            node.args = node.args[0], *map(float, node.args[1:])
    module.recompile()


def _describe_arrays(prefix: str, arrays: State) -> dict[str, Any]:
    return {
        prefix + key: {"dtype": str(array.dtype), "shape": list(array.shape)}
        for key, array in arrays.items()
    }


def _generate_frame() -> Any:
    """Return a smooth texture, on which any tracker gives finite values."""
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    return cv2.resize(noise, (320, 240), interpolation=cv2.INTER_CUBIC)
