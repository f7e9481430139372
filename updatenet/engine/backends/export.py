"""Exporting a tensor function with torch.export, and compiling it with OpenVINO."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from updatenet.runtime import compiled
from updatenet.runtime.program import Function, State

aten = torch.ops.aten
_RELATIVE_TOLERANCES = {"fp32": 1e-3, "bf16": 0.1}


class ExportError(Exception):
    """The function runs in eager torch, but cannot be compiled."""


class TracedFunction(NamedTuple):
    program: torch.export.ExportedProgram
    inputs: State  # the examples that it reads, in the order of its arguments
    outputs: State  # eager torch's results for them, in the order of its own


@contextlib.contextmanager
def trace_function(function: Function, examples: State) -> Iterator[TracedFunction]:
    """Yield `function` as a graph. Any failure of the trace or of the body is an `ExportError`.

    Args:
        function: tensor code.
        examples: a state with every entry that `function` reads, which fixes their shapes.
    """
    with torch.inference_mode(False), torch.no_grad():
        names, tensors = list(examples), [value.clone() for value in examples.values()]
        outputs = function(dict(zip(names, tensors, strict=True)))

        def call(*inputs: Tensor) -> tuple[Tensor, ...]:
            return tuple(function(dict(zip(names, inputs, strict=True))).values())

        try:
            with _suppress_output():
                graph, used = _trace(call, tensors)
                inputs = {names[index]: tensors[index] for index in used}
                program = torch.export.export(graph, tuple(inputs.values()))
                yield TracedFunction(program, inputs, outputs)
        except Exception as error:  # torch and the converters raise many types
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            unsupported = [line for line in lines if "No conversion rule" in line]
            raise ExportError([*unsupported, *lines, repr(error)][0][:200]) from error


def export_function(function: Function, examples: State, precision: str, verifies: bool) -> bytes:
    """Return the `content` of a `CompiledFunction`.

    Args:
        function: tensor code.
        examples: a state with every entry that `function` reads, which fixes their shapes.
        precision: "fp32" or "bf16".
        verifies: whether to compare the compiled outputs with eager torch's. OpenVINO miscompiles
            some graphs without an error, and no test has covered a user's code.
    """
    with trace_function(function, examples) as traced:
        shapes = [list(tensor.shape) for tensor in traced.inputs.values()]
        model = compiled.openvino.convert_model(traced.program, input=shapes)
        content = compiled.compile_model(
            model, list(traced.inputs), list(traced.outputs), precision
        )
        if verifies:
            verify_outputs(compiled.CompiledFunction(content, 1), traced, precision, "OpenVINO")
        return content


def verify_outputs(function: Function, traced: TracedFunction, precision: str, owner: str) -> None:
    """Raise ExportError unless `function`, which `owner` compiled, reproduces `traced.outputs`."""
    actual = function({name: tensor.numpy() for name, tensor in traced.inputs.items()})
    for name, tensor in traced.outputs.items():
        reference = tensor.float()
        error = (torch.from_numpy(actual[name]).float() - reference).norm()
        if not error <= _RELATIVE_TOLERANCES[precision] * reference.norm() + 1e-6:
            raise ExportError(f"{owner}'s {name!r} differs from torch's")


def _trace(call: Any, tensors: list[Tensor]) -> tuple[torch.fx.GraphModule, list[int]]:
    """Return a graph of operators, gradients included, and the indices of its used inputs."""
    graph = make_fx(call, _build_decompositions(), "fake", _allow_non_fake_inputs=True)(*tensors)
    graph.graph.eliminate_dead_code()
    placeholders = graph.graph.find_nodes(op="placeholder")
    used = [index for index, node in enumerate(placeholders) if node.users]
    for node in placeholders:
        if not node.users:
            graph.graph.erase_node(node)
    graph.graph.set_codegen(torch.fx.graph.CodeGen())
    graph.recompile()
    return graph, used


def _build_decompositions() -> dict[Any, Any]:
    """OpenVINO has no backward operators."""
    table = torch.export.default_decompositions()
    backward = {operator: table[operator] for operator in table if "backward" in operator.name()}
    return backward | {
        aten.convolution_backward.default: _compute_input_gradient,
        aten.native_layer_norm.default: _compute_layer_norm,
        aten.sgn.default: torch.sign,
    }


def _compute_input_gradient(gradient: Tensor, _input: Tensor, weight: Tensor, *options: Any) -> Any:
    """Express a convolution's backward pass, for its input only, as a convolution."""
    _, stride, padding, dilation, is_transposed, _, groups, output_mask = options
    if is_transposed or any(output_mask[1:]) or {*stride, *dilation} != {1}:
        return NotImplemented
    flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    margins = [weight.shape[2] - 1 - padding[0], weight.shape[3] - 1 - padding[-1]]
    return torch.conv2d(gradient, flipped, None, 1, margins, 1, groups), None, None


def _compute_layer_norm(
    input: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the statistics too, which the backward pass reads and OpenVINO's operator omits."""
    axes = list(range(input.ndim - len(shape), input.ndim))
    mean = input.mean(axes, keepdim=True)
    centered = input - mean
    deviation = (centered.pow(2).mean(axes, keepdim=True) + eps).sqrt()
    output = centered / deviation if weight is None else centered / deviation * weight
    return output if bias is None else output + bias, mean, 1 / deviation


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """On a failure torch prints and logs the partial graph."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
